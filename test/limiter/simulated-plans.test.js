// takeAll, settle and changes of rule in the simulated fleet. SEEDS=1000 runs more seeds.
import assert from 'node:assert/strict'
import { suite } from '../support/suite.js'
import { auditBucket, auditSettledWindows, withoutOverrun } from './audit.js'
import { Fleet } from './fleet.js'

const SEEDS = Array.from({ length: Number(process.env.SEEDS ?? 6) }, (_, index) => index + 1)
const test = suite('plans in a simulated fleet', { timeoutMs: 40_000 * SEEDS.length })

const RUN_MS = 7000
const BUCKET = { limit: 2500, per: 1000, burst: 3000, fallback: 'deny' }
const windowOf = (limit, per) => ({ limit, per, fallback: 'deny' })
const fleetOf = (seed, options) => new Fleet(seed, options, { roundTripMs: [0.2, 2, 30][seed % 3] })

/**
 * Requests arrive at random. Each takes an estimate from the fleet's limiter and from a bucket, in either order, and
 * settles both after up to half a second. Resolves to the admitted takes of each.
 */
async function serve(fleet, { bucket = BUCKET, settle = (limiter, ...args) => limiter.settle(...args) } = {}) {
  const { chance } = fleet
  const admitted = { window: [], bucket: [] }

  async function request({ clock, client, limiter, options }) {
    const [from, cost] = [clock.date(), 2 + chance.int(12)]
    const used = chance.int(chance() < 0.2 ? 3 * cost : cost)
    const limiters = Object.entries({ window: limiter, bucket: client.limiter('bucket', bucket) })
    if (chance() < 0.5) limiters.reverse()
    const { allowed, decisions } = await client.takeAll(limiters.map(([, each]) => ({ limiter: each, id: 'id', cost })))
    if (!allowed) return
    const takes = decisions.map(({ resetAt }) => ({ from, to: clock.date(), cost, used, resetAt, options }))
    for (const [index, [name]] of limiters.entries()) admitted[name].push(takes[index])
    await clock.sleep(chance() ** 2 * 500)
    for (const [index, [, each]] of limiters.entries()) {
      const began = clock.date()
      await settle(each, decisions[index], used, cost).then(
        () => (takes[index].settled = { from: began, to: clock.date() }),
        (error) => assert.equal(error.code, 'OUTCOME_UNKNOWN'),
      )
    }
  }

  for (let at = 0; at < RUN_MS; at -= 2 * Math.log(1 - chance())) {
    fleet.at(at, () => {
      const thread = chance.pick(fleet.threads)
      if (fleet.now >= thread.clock.pausedUntil) void request(thread)
    })
  }
  await fleet.until(fleet.sleep(RUN_MS + 2500))
  return admitted
}

async function serveUnderFaults(seed, options, setup) {
  const fleet = fleetOf(seed, options)
  fleet.harm(RUN_MS)
  return serve(fleet, setup)
}

const auditUseOfBucket = (takes) => auditBucket(takes.map(withoutOverrun), BUCKET.burst, BUCKET.limit / BUCKET.per)

test('real use passes no limit but by overruns that were charged, through pauses, kills and lost steps', async () => {
  let fullest = 0
  for (const seed of SEEDS) {
    const [limit, per] = seed % 2 ? [1200, 700] : [7000, 3400]
    const { window, bucket } = await serveUnderFaults(seed, windowOf(limit, per))
    fullest = Math.max(fullest, Math.max(...auditSettledWindows(window, limit, per).values()) / limit)
    auditUseOfBucket(bucket)
  }
  assert.ok(fullest > 0.6, `no window admitted more than ${fullest} of its limit`)
})

test('the same holds for a bucket that is the tighter limit', async () => {
  const bucket = { ...BUCKET, limit: 1000, burst: 1500 }
  for (const seed of SEEDS) {
    const takes = (await serveUnderFaults(seed, windowOf(1e6, 700), { bucket })).bucket.map(withoutOverrun)
    auditBucket(takes, 1500, 1)
    assert.throws(() => auditBucket(takes, 750, 0.5), /too many/)
  }
})

test('a process that was paused cannot spend its old lease once another has overdrawn the id', async () => {
  const fleet = new Fleet(1, windowOf(10_000, '1h'), { processes: 2 })
  const [paused, other] = fleet.processes
  const [holder, spender] = [paused, other].map(({ threads }) => threads[0].limiter)
  async function story() {
    for (let take = 0; take < 500; take++) await holder.take('id')
    paused.clock.pausedUntil = fleet.now + 900
    await spender.settle(await spender.take('id'), 20_000)
    await fleet.sleep(920)
    assert.equal((await holder.take('id')).allowed, false)
  }
  await fleet.until(story())
})

test('the audit catches a refund in place of settle, and an overrun that is not charged', async () => {
  const refund = async (limiter, _, used, cost) => used < cost && limiter.refund('id', cost - used)
  const forgive = (limiter, decision, used, cost) => limiter.settle(decision, Math.min(used, cost))
  const refunded = await serve(fleetOf(1, windowOf(1200, 700)), { settle: refund })
  assert.throws(() => auditSettledWindows(refunded.window, 1200, 700), /admitted \d+ of 1200$/)
  const forgiven = await serve(fleetOf(1, windowOf(8000, 6000)), { settle: forgive })
  assert.throws(() => auditSettledWindows(forgiven.window, 8000, 6000), /beside overruns/)
})

test('without faults the store ends with exactly the true costs, and nothing of the calls that were denied', async () => {
  for (const seed of SEEDS.slice(0, Math.ceil(SEEDS.length / 2))) {
    const fleet = fleetOf(seed, windowOf(1e6, '1h'))
    const { window } = await serve(fleet, { bucket: { ...BUCKET, limit: 1000 } })
    const { remaining } = await fleet.until(fleet.threads[0].limiter.get('id'))
    assert.equal(
      1e6 - remaining,
      window.reduce((sum, { used }) => sum + used, 0),
      `seed ${seed}`,
    )
    assert.ok(fleet.processes.every(({ service }) => service.stats().byLimiter.bucket.denied > 0))
  }
})

test('while a deploy changes the rule, each rule keeps its own limit, and the new one holds at once', async () => {
  for (const seed of SEEDS) {
    const [old, rule] = [windowOf(2000, seed % 2 ? 30 * 86_400_000 : 1500), windowOf(400, 500)]
    const fleet = fleetOf(seed, old)
    fleet.harm(RUN_MS)
    for (const index of fleet.processes.keys()) fleet.at(2000 + 1000 * index, () => fleet.redeploy(index, rule))
    const { window, bucket } = await serve(fleet)
    const [, windows] = [old, rule].map((each) =>
      auditSettledWindows(
        window.filter(({ options }) => options === each),
        each.limit,
        each.per,
      ),
    )
    assert.ok(windows.size >= 8, `seed ${seed}: the new rule admitted takes in ${windows.size} windows`)
    auditUseOfBucket(bucket)
  }
})

test.run()
