// SEED=n replays one run, or tries a new one.
import assert from 'node:assert/strict'
import { random } from '../support/random.js'
import { onEachStore } from '../support/stores.js'

const SEEDS = process.env.SEED ? [Number(process.env.SEED)] : [1, 2]
const STEPS = 600
const HOUR = 3_600_000
const DAY = 24 * HOUR
const IDS = [0, 7, '7', 7n, -3, 2 ** 40, 'a', 'b', '{a}', 'a:b', '🔥', '007']
const EVERYTHING = { rollup: true, leaderboard: { windows: ['day'] } }
const DEFINITIONS = { plain: {}, ranked: EVERYTHING, sharded: { ...EVERYTHING, shards: 5 } }

/** A counter as plain maps. Counts without a time of their own are stamped `Infinity`. */
class Model {
  totals = new Map()
  counts = []
  events = new Set()

  get(id) {
    return this.totals.get(`${id}`) ?? 0
  }

  add(id, by, at = Infinity) {
    this.counts.push({ id: `${id}`, by, at })
    return this.totals.set(`${id}`, this.get(id) + by).get(`${id}`)
  }

  delete(id) {
    this.totals.delete(`${id}`)
    this.counts = this.counts.filter((count) => count.id !== `${id}`)
  }

  sum(id, from, to) {
    const within = this.counts.filter(
      (count) => count.id === `${id}` && count.at >= from && (count.at < to || to === Infinity),
    )
    return within.reduce((sum, { by }) => sum + by, 0)
  }

  board(countOf) {
    const entries = [...this.totals.keys()].map((id) => ({ id, count: countOf(id) })).filter(({ count }) => count !== 0)
    return entries.sort((a, b) => b.count - a.count || Buffer.compare(Buffer.from(a.id), Buffer.from(b.id)))
  }
}

/** Events fall in the three days from `first`, which ended a week ago. */
function operationsOn(counter, model, { shards, rollup }, next, first) {
  const amount = () => (next() < 0.05 ? next.pick([2 ** 31 - 1, -(2 ** 31), 2 ** 40]) : next.int(9) - 2)
  const someHour = () => first + next.int(72) * HOUR
  const always = {
    incr: (id, by = amount()) => (counter.incr(id, by), model.add(id, by)),
    bind: (id, by = amount()) => (counter.bind(id).incr(by), model.add(id, by)),
    incrMany(id) {
      const [ids, amounts] = [
        [id, next.pick(IDS), id],
        [amount(), amount(), amount()],
      ]
      counter.incrMany(ids, amounts)
      ids.forEach((each, i) => model.add(each, amounts[i]))
    },
    incrNow: async (id, by = amount()) => assert.equal(await counter.incrNow(id, by), model.add(id, by)),
    async record(id) {
      const event = { id, eventId: `e${next.int(6)}`, by: amount(), at: someHour() + next.int(HOUR) }
      const known = model.events.has(`${id} ${event.eventId}`)
      assert.equal(await counter.record(event, { backfill: true }), known ? 'duplicate' : 'counted')
      model.events.add(`${id} ${event.eventId}`)
      if (!known) model.add(id, event.by, event.at)
    },
    get: async (id) => assert.equal(await counter.get(id), model.get(id)),
    getMany: async () =>
      assert.deepEqual(
        await counter.getMany(IDS),
        IDS.map((id) => model.get(id)),
      ),
    async delete(id) {
      if (next() < 0.5) await counter.delete(id).then(() => model.delete(id))
    },
  }
  const unsharded = {
    async tryIncr(id, by = amount()) {
      const applied = !(by > 0 && model.get(id) + by > 10) && !(by < 0 && model.get(id) + by < 0)
      const value = applied ? model.add(id, by) : model.get(id)
      assert.deepEqual(await counter.tryIncr(id, by, { min: 0, max: 10 }), { applied, value })
    },
    async set(id, value = amount()) {
      // Whether a total of 0 has a key depends on whether its counts cancelled out before a flush.
      const ifAbsent = (model.get(id) !== 0 || !model.totals.has(`${id}`)) && next() < 0.5
      const written = !ifAbsent || !model.totals.has(`${id}`)
      assert.equal(await counter.set(id, value, { ifAbsent }), written)
      if (written) model.totals.set(`${id}`, value)
    },
  }
  const timed = {
    async sum(id, from = someHour()) {
      const to = from + next.int(72) * HOUR
      assert.equal(await counter.sum(id, { from, to }), model.sum(id, from, to))
      assert.equal(await counter.sum(id, { from, to: first + 20 * DAY }), model.sum(id, from, Infinity))
    },
    async series(
      id,
      [step, length] = next.pick([
        ['hour', HOUR],
        ['day', DAY],
      ]),
    ) {
      const points = await counter.series(id, { from: first, to: first + 3 * DAY, step })
      const starts = Array.from({ length: (3 * DAY) / length }, (_, i) => first + i * length)
      assert.deepEqual(
        points.map(({ start, count }) => [+start, count]),
        starts.map((start) => [start, model.sum(id, start, start + length)]),
      )
    },
    async top(_, limit = next.int(12)) {
      assert.deepEqual(await counter.top(limit), model.board((id) => model.get(id)).slice(0, limit))
    },
    async rank(id, at = first + next.int(3) * DAY) {
      const place = model.board((each) => model.sum(each, at, at + DAY)).findIndex((entry) => entry.id === `${id}`)
      assert.equal(await counter.rank(id, { window: 'day', at }), place < 0 ? null : place + 1)
    },
  }
  return Object.entries({ ...always, ...(!shards && unsharded), ...(rollup && timed) })
}

onEachStore('random operations agree with a model', (test) => {
  for (const seed of SEEDS) {
    test(`seed ${seed}`, async ({ open }) => {
      const next = random(seed)
      // Odd seeds race with flushes; even ones leave counts pending for long.
      const engine = open({ flushInterval: seed % 2 ? 2 : '1h' })
      const first = (Math.floor(Date.now() / DAY) - 10) * DAY
      const counters = Object.entries(DEFINITIONS).map(([name, options]) => [
        name,
        operationsOn(engine.counter(name, options), new Model(), options, next, first),
      ])
      for (let step = 0; step < STEPS; step++) {
        const [name, operations] = next.pick(counters)
        const [[method, operation], id] = [next.pick(operations), next.pick(IDS)]
        try {
          await operation(id)
        } catch (cause) {
          throw new Error(`step ${step}: ${name}.${method}(${id})`, { cause })
        }
        if (next() < 0.03) await engine.flush()
      }
      assert.deepEqual(engine.errors, [])
    })
  }
})
