// The Redis store on a real server whose TIME the test sets.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { Ledger } from '../../dist/limiter/shared/ledger.js'
import { checkRule } from '../../dist/limiter/shared/rule.js'
import { Kind } from '../../dist/limiter/shared/step.js'
import { random } from '../support/random.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'
import { open, openRelease11 } from './timed-store.js'

const test = suite("the limiters' Redis store", { timeoutMs: 120_000 })
const HOUR_MS = 3_600_000
const fixture = (format) => JSON.parse(readFileSync(new URL(`format-${format}.json`, import.meta.url), 'utf8'))
const NOW = fixture(1).now

test.before(async (context) => {
  context.redis = await startRedis()
  defer(() => context.redis.kill())
})
test.before.each(({ redis }) => redis.client.flushall())

test('it does what the ledger does for random steps, though every batch is sent twice', async ({ redis }) => {
  // Those with one name compete for the same key.
  const rules = [
    checkRule('window', { limit: 1000, per: '8s' }),
    checkRule('window', { limit: 1000, per: '3s' }),
    checkRule('window', { limit: 1000, resets: 'minute' }),
    checkRule('bucket', { limit: 70, per: '1s', burst: 1000 }),
    checkRule('bucket', { limit: 70, per: '1s', burst: 300 }),
  ]
  const { TAKE, GET, REFUND, LEASE, CHARGE, RETURN, RESET } = Kind
  const chance = random(1)
  const time = { now: NOW }
  const apply = open(redis, time, { sends: 2 })
  const ledger = new Ledger(Infinity, 'refuse')
  const pasts = new Map(rules.map((rule) => [rule, { leases: [], takes: [] }]))
  const seen = { renewals: 0, returns: 0 }
  let names = 0

  /** The step for Redis, and the same with the ledger's own ticket. */
  function randomStep() {
    const rule = chance.pick(rules)
    const { leases, takes } = pasts.get(rule)
    const kind =
      chance() < 0.02 ? RESET : chance.pick([TAKE, TAKE, TAKE, GET, REFUND, LEASE, LEASE, CHARGE, RETURN, RETURN])
    const limit = chance() < 0.9 ? rule.limit : chance.pick([0, 30, 5000, Infinity])
    const step = { kind, rule, id: 'a', limit, units: 1 + chance.int(150) }
    const isFixed = !rule.resets && !rule.burst
    if (kind === RESET) return [{ ...step, units: isFixed ? chance.pick([0, 500, 20_000]) : 0 }]
    if (kind === RETURN) {
      const [take] = takes.splice(-1 - chance.int(5), 1)
      if (!take) return randomStep()
      const kept = chance.int(take.units)
      return take.tickets.map((ticket) => ({ ...step, units: take.units - kept, kept, ticket }))
    }
    if (rule.resets && kind !== REFUND) step.anchor = chance.pick([undefined, 7000, 7000, 7000, 41_000])
    if (isFixed && chance() < 0.2) step.perMs = 1 + chance.int(20_000)
    if (kind !== LEASE) return [step]
    const { name = 0, size = 0 } = (chance() < 0.7 && leases.pop()) || {}
    const keep = chance.int(size + 1)
    return [{ ...step, renewal: { oldName: name, newName: ++names, keep, giveBack: chance.int(size - keep + 1) } }]
  }

  for (let batch = 0; batch < 800; batch++) {
    time.now += chance.int(chance() < 0.05 ? 7000 : 300)
    const steps = Array.from({ length: 1 + chance.int(12) }, randomStep)
    for (const [index, outcome] of (await Promise.all(steps.map(([step]) => apply(step)))).entries()) {
      const step = steps[index].at(-1)
      const { rule, renewal, kind, units } = step
      const expected = ledger.apply(step, time.now)
      for (const field of ['ok', 'granted', 'free', 'leased', 'mark', ...(rule.burst ? [] : ['endsInMs'])]) {
        assert.ok(
          outcome[field] === expected[field] || Math.abs(outcome[field] - expected[field]) < 1e-6,
          `${field} in batch ${batch}: ${JSON.stringify([step, outcome, expected])}`,
        )
      }
      const { leases, takes } = pasts.get(rule)
      if (renewal) leases.push({ name: renewal.newName, size: outcome.granted + (outcome.ok ? renewal.keep : 0) })
      if (kind === TAKE && outcome.ok) takes.push({ units, tickets: [outcome, expected] })
      if (renewal && outcome.ok) seen.renewals++
      if (step.ticket?.window === expected.window) seen.returns++
    }
  }
  assert.ok(seen.renewals > 100 && seen.returns > 100, JSON.stringify(seen))
})

const CHANGES = [
  [
    { limit: 10_000, per: '1h' },
    { limit: 200, per: '1s' },
  ],
  [
    { limit: 300, per: '30d' },
    { limit: 200, per: '1s' },
  ],
  [
    { limit: 300, resets: 'month' },
    { limit: 200, resets: 'minute' },
  ],
  [
    { limit: 300, resets: 'day' },
    { limit: 200, per: '1s' },
  ],
  [
    { limit: 300, per: '1d' },
    { limit: 200, resets: 'minute' },
  ],
  [
    { limit: 300, resets: 'day' },
    { limit: 200, resets: 'day', timeZone: 'Asia/Tokyo' },
  ],
  [
    { limit: 1, per: '1h', burst: 1000 },
    { limit: 1, per: '1h', burst: 200 },
  ],
]

for (const [release, openOld] of [
  ['this release', open],
  ['release 1.1', openRelease11],
]) {
  test(`a new rule holds at once, and spares the count of an old one that ${release} runs`, async ({ redis }) => {
    const time = { now: NOW }
    const [applyOld, apply] = [openOld(redis, time), open(redis, time)]
    for (const [index, options] of CHANGES.entries()) {
      const [old, rule] = options.map((each) => checkRule(`${index}`, each))
      const { free } = await applyOld({ rule: old, units: 300 })
      const first = await apply({ rule, units: 200 })
      assert.deepEqual([first.ok, first.free], [true, 0], JSON.stringify(options))
      if (rule.perMs === 1000) assert.equal(first.endsInMs, 1000)
      assert.equal((await apply({ rule })).ok, false)
      assert.equal((await applyOld({ rule: old, kind: Kind.GET })).free, free)
    }
  })

  test(`beside a rule that ${release} runs, both together admit no more than their limits`, async ({ redis }) => {
    const [short, long] = [checkRule('a', { limit: 2, per: '1s' }), checkRule('a', { limit: 5, per: '20s' })]
    for (const [id, rules] of Object.entries({ lengthened: [short, long], shortened: [long, short] })) {
      const time = { now: NOW }
      const sides = [openOld(redis, time), open(redis, time)]
      const admitted = [0, 0]
      for (; time.now < NOW + 60_000; time.now += 500) {
        for (const side of [0, 1, 1, 1]) if ((await sides[side]({ rule: rules[side], id })).ok) admitted[side]++
      }
      const [ofShort, ofLong] = rules[0] === short ? admitted : admitted.toReversed()
      assert.ok(ofShort <= 120 && ofShort >= 100, `${id}: ${ofShort}`)
      // One window of 1.1's may pass for the end of a long one.
      assert.ok(ofLong >= 15 && ofLong <= (openOld === open ? 15 : 20), `${id}: ${ofLong}`)
    }
  })
}

test('under an unchanged rule, it shares one count with release 1.1 through leases, refunds and resets', async ({
  redis,
}) => {
  const chance = random(2)
  const time = { now: NOW }
  const sides = [open(redis, time), openRelease11(redis, time)]
  const ledger = new Ledger(Infinity, 'refuse')
  const rules = [
    checkRule('window', { limit: 1000, per: '8s' }),
    checkRule('bucket', { limit: 70, per: '1s', burst: 1000 }),
    checkRule('calendar', { limit: 1000, resets: 'minute' }),
  ]
  for (let turn = 1; turn <= 1000; turn++) {
    time.now += chance.int(400)
    const rule = chance.pick(rules)
    const kind = chance() < 0.03 ? Kind.RESET : chance.pick([Kind.TAKE, Kind.TAKE, Kind.GET, Kind.REFUND, Kind.LEASE])
    const step = { kind, rule, id: 'a', limit: rule.limit, units: kind === Kind.RESET ? 0 : 1 + chance.int(250) }
    if (kind === Kind.LEASE) step.renewal = { oldName: 0, newName: turn, keep: 0, giveBack: 0 }
    const [outcome, expected] = [await chance.pick(sides)(step), ledger.apply(step, time.now)]
    assert.equal(outcome.ok, expected.ok)
    assert.ok(
      Math.abs(outcome.free - expected.free) < 1e-6,
      `turn ${turn}: ${JSON.stringify([step, outcome, expected])}`,
    )
  }
})

test('units go back to their window, and to no later one, though release 1.1 has written to it', async ({ redis }) => {
  const rule = checkRule('a', { limit: 100, per: '1s' })
  const time = { now: NOW }
  const [apply, applyOld] = [open(redis, time), openRelease11(redis, time)]
  const tickets = [await apply({ rule, units: 10 }), await apply({ rule, units: 10 })]
  const giveBack = async (ticket) => (await apply({ rule, kind: Kind.RETURN, units: 10, kept: 0, ticket })).free
  await applyOld({ rule })
  assert.equal(await giveBack(tickets[0]), 89)
  time.now += 1000
  await applyOld({ rule, units: 50 })
  assert.equal(await giveBack(tickets[1]), 50)
})

test("a quota turns on the local edge by the store's clock, as the clocks change and whatever this process's says", async ({
  redis,
}) => {
  const edges = [
    ['day', '2100-03-28T00:00+01:00', '2100-03-29T00:00+02:00'],
    ['day', '2100-10-31T00:00+02:00', '2100-11-01T00:00+01:00'],
    ['month', '2104-02-01T00:00+01:00', '2104-03-01T00:00+01:00'],
  ]
  for (const skewMs of [0, HOUR_MS, -HOUR_MS, -40 * 24 * HOUR_MS]) {
    for (const [resets, ...instants] of edges) {
      const [from, to] = instants.map(Date.parse)
      const rule = checkRule(`${skewMs} ${from}`, { limit: 1, resets, timeZone: 'Europe/Berlin' })
      const time = {}
      async function takeAt(now) {
        time.now = now
        const { ok, date, endsInMs } = await open(redis, time, { skewMs })({ rule })
        assert.equal(date, now + skewMs)
        return [ok, now + endsInMs]
      }
      assert.deepEqual(await takeAt(from - 1), [true, from])
      assert.deepEqual(await takeAt(from), [true, to])
      assert.deepEqual(await takeAt(to - 1), [false, to])
      assert.equal((await takeAt(to))[0], true)
    }
  }
})

test('a foreign value or type under its key is replaced', async ({ redis }) => {
  const rule = checkRule('a', { limit: 2, per: '1h' })
  await redis.client.hset('p:hl:r1:window:a:hash', 'a', 1)
  await redis.client.set('p:hl:r1:window:a:text', 'text')
  const apply = open(redis, { now: NOW })
  for (const id of ['hash', 'text']) for (const free of [1, 0]) assert.equal((await apply({ rule, id })).free, free)
})

const FIXTURE_RULES = [
  checkRule('a:b', { limit: 1000, per: '1m' }),
  checkRule('a:b', { limit: 10, per: '1s', burst: 1000 }),
]

const LEASE_OF_20 = { kind: Kind.LEASE, units: 20, renewal: { oldName: 0, newName: 1.5, keep: 0, giveBack: 0 } }
/** The last finds its key taken by the first. */
const FORMAT_2_RULES = [...FIXTURE_RULES, checkRule('a:b', { limit: 1000, resets: 'day', timeZone: 'Europe/Berlin' })]

test('it writes format 2', async ({ redis }) => {
  const apply = open(redis, { now: NOW }, { random: () => 0.25 })
  for (const rule of FORMAT_2_RULES) {
    await apply({ rule, units: 100 })
    await apply({ rule, ...LEASE_OF_20 })
  }
  const [receipt, ...others] = await redis.client.keys('*receipt*')
  assert.match(receipt, /^p:hl:r1:\{\w+\}:receipt:[\da-f]{18}:1$/)
  assert.ok(others.length === 0 && (await redis.client.pttl(receipt)) > 0)
  const stored = {}
  for (const key of await redis.client.keys('*:a')) {
    stored[key] = {
      hex: (await redis.client.getBuffer(key)).toString('hex'),
      expiresAt: await redis.client.pexpiretime(key),
    }
  }
  assert.deepEqual(stored, fixture(2).keys)
})

for (const [format, rules] of Object.entries({ 1: FIXTURE_RULES, 2: FORMAT_2_RULES })) {
  test(`it reads format ${format}`, async ({ redis }) => {
    for (const [key, { hex }] of Object.entries(fixture(format).keys))
      await redis.client.set(key, Buffer.from(hex, 'hex'))
    const apply = open(redis, { now: NOW + 1000 })
    const renewal = { oldName: 1.5, newName: 0, keep: 0, giveBack: 15 }
    const outcomes = await Promise.all(rules.map((rule) => apply({ rule, kind: Kind.LEASE, units: 0, renewal })))
    assert.deepEqual(
      outcomes.map(({ free }) => free),
      [895, 905, 895].slice(0, rules.length),
    )
    assert.equal(outcomes[0].endsInMs, 59_000)
  })
}

test.run()
