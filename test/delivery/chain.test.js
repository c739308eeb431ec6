// The batch chain against a model of the store, over a network that loses, repeats and reorders.
import * as assert from 'uvu/assert'
import { Chain } from '../../dist/delivery/chain.js'
import { random } from '../support/random.js'
import { suite } from '../support/suite.js'

const test = suite('the batch chain, simulated')
const SEEDS = 400
const STEPS = 300

const amountOf = ({ parts }) => parts[0].deltas[0]
const sum = (batches) => batches.reduce((total, batch) => total + amountOf(batch), 0)

class World {
  /** What the store has applied, in order. Forgetting cuts it short. */
  applied = []
  numbered = []
  lost = 0
  replays = 0
  #network = []
  #writers = 0
  #chain = new Chain('0', 0)
  /** Whether the store has changed since the chain was last compared with it. */
  #suspect = false
  #incarnation = 0

  constructor(seed) {
    this.chance = random(seed)
    this.verify()
  }

  count() {
    const part = { shard: 0, ids: [1], deltas: [1 + this.chance.int(1000)] }
    this.numbered.push(this.#chain.append({ parts: [part], since: 0 }))
  }

  send() {
    const batch = this.chance.pick([...this.#chain.open])
    if (batch && !this.#suspect) this.#post(batch)
  }

  #post(batch) {
    batch.doubts++
    this.#network.push({ ...batch, sender: batch })
  }

  /** Some request arrives. It may stay in the network, and its reply may be lost. */
  deliver() {
    const at = this.chance.int(this.#network.length)
    const [request] = this.chance() < 0.2 ? this.#network.slice(at) : this.#network.splice(at, 1)
    if (!request) return
    const applied = this.#apply(request)
    if (this.chance() < 0.3 || ![...this.#chain.open].includes(request.sender)) return
    request.sender.outcome = applied
    while (this.#chain.open.at(0)?.outcome) this.#chain.advance()
    if (!applied) this.verify()
  }

  verify() {
    const marker = { ...this.#markerOf(this.#chain.writer), incarnation: String(this.#incarnation) }
    const repair = this.#chain.reconcile(marker, this.#chain.inDoubt(marker, false).at(-1)?.seq ?? 0)
    for (const batch of this.#chain.open) batch.outcome = undefined
    this.lost += repair?.lost ?? 0
    this.replays += repair?.replayed.length ?? 0
    this.#suspect = false
  }

  /** What is read, with what the chain says it lacks, is all that was counted. */
  read() {
    if (this.#suspect) return
    assert.is(sum(this.applied) + sum(this.#chain.beyond(this.#markerOf('0').seq)) + this.lost, sum(this.numbered))
  }

  failOver() {
    this.applied.length = Math.max(0, this.applied.length - this.chance.int(8))
    this.#network = []
    this.#suspect = true
  }

  flushAll() {
    if (this.#suspect) this.verify()
    const { acknowledged } = this.#chain
    this.applied = []
    this.#incarnation++
    this.verify()
    assert.not.ok(
      [...this.#chain.open].some(({ seq }) => seq <= acknowledged),
      'a flushed batch is due again',
    )
  }

  dropKept() {
    const batch = this.#chain.kept.at(0)
    if (batch && !this.#suspect) this.#chain.drop(batch)
  }

  /** Its requests stay in the network. The adopter may not have heard of the last acknowledgements. */
  crash() {
    const { kept, open } = this.#chain
    this.#chain = new Chain(String(++this.#writers), 0)
    for (const batch of [...[...kept].slice(this.chance.int(kept.length + 1)), ...open])
      this.#chain.resume(batch, batch.parts, 0)
    this.verify()
  }

  run(actions) {
    for (let step = 0; step < STEPS; step++) this[this.chance.pick(actions)]()
    for (let step = 0; this.#suspect || this.#chain.open.length > 0; step++) {
      assert.ok(step < 10_000, 'the chain is stuck')
      this.verify()
      const [first] = this.#chain.open
      if (first) this.#post(first)
      this.deliver()
      this.deliver()
    }
    assert.is(new Set(this.applied.map(({ parts }) => parts)).size, this.applied.length, 'a batch was applied twice')
    return this
  }

  #markerOf(writer) {
    return this.applied.findLast((batch) => batch.writer === writer) ?? { seq: 0, counted: 0 }
  }

  /** The rule of apply.lua. */
  #apply(request) {
    const { seq } = this.#markerOf(request.writer)
    const follows = seq === request.after && request.incarnation === String(this.#incarnation)
    if (follows) this.applied.push(request)
    return follows || seq >= request.seq
  }
}

const TRAFFIC = ['count', 'verify', ...Array(4).fill(['send', 'deliver']).flat()]

/** Returns how many runs lost something, and how many replayed. */
function simulate(faults) {
  const runs = { losing: 0, replaying: 0 }
  for (let seed = 0; seed < SEEDS; seed++) {
    const { applied, numbered, lost, replays } = new World(seed).run([...TRAFFIC, ...TRAFFIC, ...faults])
    assert.is(sum(applied) + lost, sum(numbered), `seed ${seed}`)
    runs.losing += Math.sign(lost)
    runs.replaying += Math.sign(replays)
  }
  return runs
}

test('lost, repeated and reordered requests count each batch once', () => {
  assert.equal(simulate(['read', 'dropKept']), { losing: 0, replaying: 0 })
})

test('so do adopters that race the requests of the dead', () => {
  assert.equal(simulate(['crash', 'dropKept']), { losing: 0, replaying: 0 })
})

test('a failover loses nothing that is kept', () => {
  const { losing, replaying } = simulate(['read', 'failOver'])
  assert.ok(losing === 0 && replaying > SEEDS / 2)
})

test('what failovers and FLUSHALL do lose is reported, to the count', () => {
  assert.ok(simulate(['read', 'failOver', 'dropKept']).losing > SEEDS / 2)
  assert.ok(simulate(['read', 'failOver', 'dropKept', 'flushAll']).losing > SEEDS / 2)
})

test.run()
