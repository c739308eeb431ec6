import assert from 'node:assert/strict'
import { suite } from '../support/suite.js'
import { auditBucket, auditWindows } from './audit.js'
import { EPOCH_MS, Fleet } from './fleet.js'
import { measure, offer, SPREADS } from './simulation.js'

const test = suite('limits in a simulated fleet', { timeoutMs: 240_000 })
const SEEDS = [1, 2, 3, 4, 5, 6]

/** Pauses threads and whole processes, kills one, and loses steps. Resolves to the takes that were admitted. */
async function admittedUnderFaults(seed, options, prepare = () => {}) {
  const fleet = new Fleet(seed, { ...options, fallback: 'deny' }, { roundTripMs: [0.2, 2, 30][seed % 3] })
  const { chance, processes } = fleet
  prepare(fleet)
  fleet.harm(6000)
  const spread = chance.pick(Object.values(SPREADS))
  const costOf = () => (chance() < 0.9 ? 1 : 1 + chance.int(20))
  const takes = await offer(fleet, { spread, perMs: chance.pick([0.8, 2]), forMs: 6000, costOf })
  const local = processes.reduce((sum, { service }) => sum + service.stats().limiters.local, 0)
  assert.ok(local > 100, 'leases were hardly used')
  return takes.filter(({ allowed }) => allowed)
}

test('no window admits more than its limit, through pauses, kills, and lost and late steps', async () => {
  for (const seed of SEEDS) auditWindows(await admittedUnderFaults(seed, { limit: 1500, per: 700 }), 1500)
})

test('no span of a bucket admits more than its burst and its refill, through the same', async () => {
  for (const seed of SEEDS)
    auditBucket(await admittedUnderFaults(seed, { limit: 2400, per: 1000, burst: 2000 }), 2000, 2.4)
})

test('a bucket does not refill the room of units that are still on lease', async () => {
  const fleet = new Fleet(1, { limit: 10_000, per: '1s', burst: 10_000 }, { processes: 2, roundTripMs: 0.1 })
  const [holder, other] = fleet.processes.map(({ threads }) => threads[0].limiter)
  async function story() {
    for (let take = 0; take < 500; take++) await holder.take('id')
    await fleet.sleep(200)
    const { remaining } = await other.get('id')
    let leased = 0
    while (holder.takeLocal('id')) leased++
    assert.ok(leased > 50 && remaining + leased <= 10_000, `${remaining} and ${leased}`)
  }
  await fleet.until(story())
})

test("the audit catches threads that go by the service thread's last tick instead of the clock", async () => {
  function tick({ processes }) {
    for (const { clock, threads } of processes) {
      let ticked = 0
      clock.every(1, () => (ticked = clock.now()))
      for (const thread of threads) thread.clock.now = () => ticked
    }
  }
  const admitted = await admittedUnderFaults(1, { limit: 15_000, per: 700 }, tick)
  assert.throws(() => auditWindows(admitted, 15_000), /had ended/)
  assert.throws(() => auditBucket(admitted, 100, 0.1), /too many/)
})

for (const [name, spread] of Object.entries(SPREADS)) {
  const shape = { limit: 5000, perMs: 10_000, windows: 1, spread }

  test(`under overload 99% of the limit is admitted: ${name}`, async () => {
    for (const demand of [1.05, 3]) {
      const { worst, windows } = await measure(7, { ...shape, demand })
      assert.ok(windows > 0 && worst >= 0.99, `${worst} of the limit at a demand of ${demand}`)
    }
  })

  test(`at 80% of the limit nothing is denied: ${name}`, async () => {
    for (const perMs of [10_000, 1000]) assert.equal((await measure(8, { ...shape, perMs, demand: 0.8 })).denied, 0)
  })
}

test('one process sees exactly what a plain count would, through leases, refunds, resets and changing limits', async () => {
  for (const seed of SEEDS) {
    const fleet = new Fleet(seed, { limit: 3000, per: '1h' }, { processes: 1 })
    const { chance, threads } = fleet
    let [used, limit] = [0, 3000]
    async function act() {
      const { limiter } = chance.pick(threads)
      const dice = chance()
      const cost = chance() < 0.9 ? 1 : 1 + chance.int(40)
      if (dice < 0.0004) return limiter.reset('id').then(() => (used = 0))
      if (dice < 0.003) return (limit = chance.pick([0, 500, 3000, 3000, 6000]))
      if (dice < 0.005) return fleet.sleep(chance() * 1000)
      if (dice < 0.06) return limiter.refund('id', cost).then(() => (used = Math.max(0, used - cost)))
      const { allowed, remaining } = await limiter[dice < 0.1 ? 'get' : 'take']('id', { cost, limit })
      assert.equal(allowed, used + cost <= limit)
      if (allowed && dice >= 0.1) used += cost
      return assert.equal(remaining, Math.max(0, limit - used))
    }
    await fleet.until(Array.from({ length: 5000 }).reduce((before) => before.then(act), Promise.resolve()))
    assert.ok(fleet.processes[0].service.stats().limiters.local > 1000)
  }
})

test('an idle lease is back within a second, and a killed process loses only its own', async () => {
  for (const killed of [false, true]) {
    const fleet = new Fleet(1, { limit: 10_000, per: '1h' }, { processes: 2 })
    const [first, second] = fleet.processes
    async function story() {
      for (let take = 0; take < 3000; take++) await first.threads[0].limiter.take('id')
      await fleet.sleep(5)
      const leased = 7000 - (await second.threads[0].limiter.get('id')).remaining
      assert.ok(leased > 0 && leased < 10_000 / 16)
      if (killed) first.clock.pausedUntil = Infinity
      let admitted = 0
      for (const until = fleet.now + 1000; fleet.now < until; await fleet.sleep(0.1)) {
        const takes = await Promise.all(Array.from({ length: 40 }, () => second.threads[0].limiter.take('id')))
        admitted += takes.filter(({ allowed }) => allowed).length
      }
      if (killed) assert.ok(admitted >= 7000 - 10_000 / 16 && admitted < 7000, `${admitted}`)
      else assert.equal(admitted, 7000)
    }
    await fleet.until(story())
  }
})

test('another process follows a reset within a second, though it has remembered its denial', async () => {
  const fleet = new Fleet(1, { limit: 5, per: '1h' }, { processes: 2 })
  const [flooded, other] = fleet.processes.map(({ threads }) => threads[0].limiter)
  async function story() {
    for (let take = 0; take < 100; take++) await flooded.take('id')
    assert.equal(flooded.takeLocal('id').allowed, false)
    await other.reset('id')
    const resetAt = fleet.now
    while (!(await flooded.take('id')).allowed) await fleet.sleep(1)
    assert.ok(fleet.now - resetAt < 1000)
  }
  await fleet.until(story())
})

test('waiters are served in order as a bucket refills, and a large cost is not starved by small ones', async () => {
  const fleet = new Fleet(1, { limit: 10, per: '1s', burst: 5 }, { processes: 1 })
  const { limiter } = fleet.threads[0]
  const served = []
  const waits = [5, 1, 4, 1, 1, 5].map(async (cost, index) => {
    const { allowed } = await limiter.take('id', { cost, wait: 1000 })
    served.push([index, allowed, Math.round(fleet.now / 100)])
  })
  await fleet.until(Promise.all(waits))
  const expected = [0, 1, 5, 6, 7, 10].map((tenths, index) => [index, index < 5, tenths])
  assert.deepEqual(served, expected)
})

test('a take at exactly retryAfterMs is allowed, and one just before is not', async () => {
  for (const options of [
    { limit: 3, per: 1000 },
    { limit: 7, per: 3000, burst: 3 },
  ]) {
    const fleet = new Fleet(1, options, { processes: 1, roundTripMs: 0 })
    const { limiter } = fleet.threads[0]
    async function story() {
      const { resetAt } = await limiter.take('id', { cost: 3 })
      assert.ok(Math.abs(resetAt - EPOCH_MS - (options.burst ? 9000 / 7 : 1000)) <= 1)
      const { retryAfterMs } = await limiter.take('id', { cost: 2 })
      await fleet.sleep(retryAfterMs - 2)
      assert.equal((await limiter.take('id', { cost: 2 })).allowed, false)
      await fleet.sleep(2)
      assert.equal((await limiter.take('id', { cost: 2 })).allowed, true)
    }
    await fleet.until(story())
  }
})

test.run()
