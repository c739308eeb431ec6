// Delivery and the journal in a simulated world. `npm run simulate -- --seed S` shows what happened in one run.
import assert from 'node:assert/strict'
import { Receipt } from '../../dist/counter/service/receipts.js'
import { Restorer } from '../../dist/counter/service/restorer.js'
import { Writes } from '../../dist/counter/service/writes.js'
import { WriteLog } from '../../dist/counter/shared/write-log.js'
import { Chain } from '../../dist/delivery/chain.js'
import { CountTable } from '../../dist/delivery/count-table.js'
import { Journal } from '../../dist/delivery/journal/journal.js'
import { LogFile } from '../../dist/delivery/journal/log-file.js'
import { Lane } from '../../dist/delivery/lane.js'
import { Lookout } from '../../dist/delivery/lookout.js'
import { MovedCounts } from '../../dist/delivery/moved-counts.js'
import { Pending } from '../../dist/delivery/pending.js'
import { defer, suite } from '../support/suite.js'
import { FAULTS } from './faults.js'
import { Connection } from './network.js'
import { Partition, Store } from './store.js'
import { simulate } from './world.js'

const test = suite('the simulation', { timeoutMs: 300_000 })
const SEEDS = 300
const MAX_SEEDS_TO_CATCH = 1000
const EFFECTS = [
  'dropped',
  'doubled',
  'handed back',
  'cancelled',
  'moved away',
  'moved unseen',
  'half moved',
  'emptied',
  'no INFO',
  'replayed',
  'journaled',
  'adopted',
  'death of an adopter',
  'set aside as void',
  'COUNTS_LOST',
  'OUTCOME_UNKNOWN',
]

const RARE = { 'a jump of the date hides no loss': 2897, 'two first looks at a Cluster raise no alarm': 5730 }
for (const [title, seed] of Object.entries(RARE)) {
  test(title, async () => assert.equal((await simulate(seed)).failure, undefined))
}

test(`${SEEDS} seeds keep every promise, and between them meet every fault`, async () => {
  const met = new Set()
  for (let seed = 1; seed <= SEEDS; seed++) {
    const { failure, notes } = await simulate(seed)
    if (failure) throw new Error(`npm run simulate -- --seed ${seed}`, { cause: failure })
    for (const note of notes) met.add(note)
  }
  assert.deepEqual(
    [...Object.keys(FAULTS), ...EFFECTS].filter((name) => !met.has(name)),
    [],
  )
})

/** Each replaces a method, which `wrong` is given first, and must lead to a failure that `shows` it. Few seeds catch one that has `from`, so its search starts at one that does. */
const BUGS = {
  'apply if the marker is behind': { in: Partition, method: 'follows', wrong: () => true, shows: /^short/ },
  'forget what was handed back': {
    in: Pending,
    method: 'takeBack',
    wrong() {},
    shows: /^short/,
  },
  'leave handed-back counts in the replay copy': {
    in: Pending,
    method: 'takeBack',
    wrong(right, part, id, delta, ...rest) {
      part.deltas[part.ids.indexOf(id)] = delta
      right(part, id, delta, ...rest)
    },
    shows: /^over/,
  },
  'send before the journal is synced': {
    in: Journal,
    method: 'secured',
    async wrong(right) {
      if (this.mode === 'failed') await right()
    },
    shows: /^over/,
  },
  'send without the disk, and leave the stale log valid': {
    in: Connection,
    method: 'fateOf',
    wrong: async (right, writer, epoch, offer) => (offer === 'void' ? offer : right(writer, epoch, offer)),
    shows: /^over/,
  },
  'replay without proof': { in: Chain, method: 'inDoubt', wrong: () => [], shows: /^over/ },
  'trust a new connection': { in: Lane, method: 'reconnected', wrong() {}, shows: /^short/ },
  'let an awaited write overtake counts': { in: CountTable, method: 'takeId', wrong() {}, shows: /^order/ },
  "take a successor's marker for proof, whatever has moved": {
    in: Lookout,
    method: 'unproven',
    wrong: async () => [],
    shows: /^over/,
  },
  'say nothing of a failover that follows a move': { in: MovedCounts, method: 'update', wrong() {}, shows: /^short/ },
  'overlook a slot that is half moved': {
    in: Store,
    method: 'layout',
    wrong: (right, asked) => ({ ...right(asked), moving: false }),
    shows: /^short/,
  },
  'leave counts in the lane that their keys have left': { in: Pending, method: 'expel', wrong() {}, shows: /^order/ },
  'keep a log open that is about to be renamed': {
    in: LogFile,
    method: 'close',
    wrong() {},
    shows: /^locked/,
  },
  'apply a request whatever its receipt says': { in: Partition, method: 'admits', wrong: () => true, shows: /^over/ },
  "leave a thread's writes out of its log": { in: WriteLog, method: 'add', wrong: () => true, shows: /^short/ },
  'trust receipts on a new connection': { in: Writes, method: 'reconnected', from: 189, wrong() {}, shows: /^short/ },
  'overlook the requests that a receipt lacks': {
    in: Receipt,
    method: 'keptBeyond',
    wrong(right, seq) {
      while ((this.kept.last?.seq ?? 0) > seq) this.kept.pop()
      return right(seq)
    },
    shows: /^short/,
  },
  'send an unanswered request again without proof': {
    in: Restorer,
    method: 'examine',
    from: 228,
    wrong: (right, ...args) => right(...args).then(() => true),
    shows: /^over/,
  },
  'never try held counts again': { in: Pending, method: 'retry', wrong: () => true, shows: /^stuck/ },
}

for (const [name, bug] of Object.entries(BUGS)) {
  test(`it catches the bug '${name}', and the seed replays it exactly`, async () => {
    const { prototype } = bug.in
    const right = prototype[bug.method]
    prototype[bug.method] = function (...args) {
      return bug.wrong.call(this, right.bind(this), ...args)
    }
    const mend = () => void (prototype[bug.method] = right)
    defer(mend)
    for (let seed = bug.from ?? 1, tries = 0; tries < MAX_SEEDS_TO_CATCH; seed++, tries++) {
      const { failure, trace } = await simulate(seed)
      if (!bug.shows.test(failure?.message ?? '')) continue
      assert.deepEqual((await simulate(seed)).trace, trace)
      mend()
      return assert.equal((await simulate(seed)).failure, undefined)
    }
    assert.fail('no seed caught it')
  })
}

test.run()
