import assert from 'node:assert/strict'
import { eventually, rejects } from '../support/expect.js'
import { onEachStore } from '../support/stores.js'
import { allowedOf, heat, PATIENT, takeMany } from './scene.js'

const HOUR_MS = 3_600_000

onEachStore('a limiter', (test) => {
  test.before.each((context) => {
    context.engine = context.open(PATIENT)
    context.define = (options) => context.engine.limiter('api', options)
  })
  test.after.each(({ engine }) => assert.deepEqual(engine.errors, []))

  test('admits exactly its limit for each id, and says what remains and when to come back', async ({ define }) => {
    const limiter = define({ limit: 5, per: '1h' })
    const startedAt = Date.now()
    const decisions = await takeMany(limiter, 7, 7)
    const [{ resetAt }] = decisions
    assert.ok(resetAt >= startedAt + HOUR_MS && resetAt <= Date.now() + HOUR_MS)
    assert.deepEqual(decisions[0], { allowed: true, limit: 5, remaining: 4, retryAfterMs: 0, resetAt, degraded: false })
    assert.deepEqual(
      decisions.map(({ remaining }) => remaining),
      [4, 3, 2, 1, 0, 0, 0],
    )
    assert.equal(allowedOf(decisions), 5)
    const denial = await limiter.take('7')
    assert.deepEqual([denial.allowed, denial.resetAt], [false, resetAt])
    assert.ok(denial.retryAfterMs <= HOUR_MS && denial.retryAfterMs >= resetAt - Date.now() - 1)
    assert.equal((await limiter.take(8)).remaining, 4)
  })

  test('keeps names and ids apart, whatever they contain', async ({ engine }) => {
    const pairs = [
      ['a', 'b:c'],
      ['a:b', 'c'],
      ['a%3Ab', 'c'],
      ['a', '{b}'],
      ['a', '{}'],
      ['{a}', 'ü\r\n'],
      ['ab', ':c'],
    ]
    const take = ([name, id]) => engine.limiter(name, { limit: 1, per: '1h' }).take(id)
    assert.equal(allowedOf(await Promise.all(pairs.map(take))), pairs.length)
    assert.equal(allowedOf(await Promise.all(pairs.map(take))), 0)
  })

  test('takes a cost whole or not at all, and one that can never fit uses nothing', async ({ define }) => {
    const limiter = define({ limit: 10, per: '1h' })
    const never = await limiter.take('a', { cost: 11 })
    assert.deepEqual([never.allowed, never.retryAfterMs, never.remaining], [false, Infinity, 10])
    const decisions = await Promise.all([7, 4, 3].map((cost) => limiter.take('a', { cost })))
    assert.deepEqual(
      decisions.map(({ allowed, remaining }) => [allowed, remaining]),
      [
        [true, 3],
        [false, 3],
        [true, 0],
      ],
    )
    assert.equal((await limiter.take('b', { cost: 11, wait: '1h' })).retryAfterMs, Infinity)
  })

  test('denies everything under a limit of 0, in a bucket too', async ({ engine }) => {
    for (const burst of [undefined, 5]) {
      const { allowed, remaining, retryAfterMs } = await engine
        .limiter(`${burst}`, { limit: 0, per: '1h', burst })
        .take(1)
      assert.deepEqual([allowed, remaining, retryAfterMs], [false, 0, Infinity])
    }
  })

  test('counts to the largest limit without rounding', async ({ define }) => {
    const limiter = define({ limit: Number.MAX_SAFE_INTEGER, per: '1h' })
    assert.equal((await limiter.take(1, { cost: Number.MAX_SAFE_INTEGER - 2 })).remaining, 2)
    assert.equal(allowedOf(await takeMany(limiter, 1, 3)), 2)
  })

  test('still counts what was used when a limit is raised or lowered, though the id has a lease', async ({
    define,
  }) => {
    const limiter = define({ limit: 100_000, per: '1h' })
    const used = await heat(limiter, 'a')
    assert.equal(limiter.takeLocal('a', { limit: used }), undefined)
    assert.equal(allowedOf(await takeMany(limiter, 'a', 10, { limit: used + 3 })), 3)
    assert.equal((await limiter.take('a', { limit: 1 })).remaining, 0)
    assert.equal((await limiter.take('a', { limit: 200_000 })).remaining, 200_000 - used - 4)
  })

  test('opens a new window when the old one has ended, and a waiter gets into it', async ({ define }) => {
    const limiter = define({ limit: 1, per: 200 })
    const first = await limiter.take('a')
    const second = await limiter.take('a', { wait: '1m' })
    assert.ok(second.allowed && second.resetAt >= first.resetAt + 200)
  })

  test('ends a quota on the calendar of its zone', async ({ define }) => {
    const { resetAt } = await define({ limit: 1, resets: 'month', timeZone: 'Asia/Kathmandu' }).take('a')
    const local = new Date(resetAt).toLocaleString('sv', { timeZone: 'Asia/Kathmandu' })
    assert.match(local, /-01 00:00:00$/)
    assert.ok(resetAt - Date.now() <= 31 * 24 * HOUR_MS && resetAt > Date.now() - 60_000)
  })

  test('gives a bucket its burst at once, and then a unit at a time', async ({ define }) => {
    const limiter = define({ limit: 2, per: '2h', burst: 4 })
    const decisions = await takeMany(limiter, 'a', 6)
    assert.equal(allowedOf(decisions), 4)
    assert.ok(Math.abs(decisions[5].retryAfterMs - HOUR_MS) < 60_000)
    assert.ok(Math.abs(decisions[5].resetAt - Date.now() - 4 * HOUR_MS) < 60_000)
    assert.equal((await limiter.take('a', { cost: 5 })).retryAfterMs, Infinity)
    assert.equal((await limiter.take('a', { limit: 720_000, wait: '1m' })).allowed, true)
  })

  test('get takes nothing, refund returns no more than was taken, and reset starts afresh', async ({ define }) => {
    const limiter = define({ limit: 5, per: '1h' })
    const look = async (options) => limiter.get('a', options).then(({ allowed, remaining }) => [allowed, remaining])
    await limiter.refund('a')
    assert.deepEqual(
      [await look(), await look({ cost: 6 })],
      [
        [true, 5],
        [false, 5],
      ],
    )
    await limiter.take('a', { cost: 4 })
    await limiter.refund('a')
    assert.deepEqual(await look(), [true, 2])
    await limiter.refund('a', 100)
    assert.equal(allowedOf(await takeMany(limiter, 'a', 100)), 5)
    const [, after] = await Promise.all([limiter.reset('a'), limiter.take('a')])
    assert.equal(after.remaining, 4)
  })

  test('serves a hot id from memory, exactly to its limit, and then denies it from memory', async ({
    engine,
    define,
  }) => {
    const limiter = define({ limit: 20_000, per: '1h' })
    assert.equal(limiter.takeLocal('a'), undefined)
    for (let remaining = 19_999; remaining >= 0; remaining--) {
      const decision = limiter.takeLocal('a') ?? (await limiter.take('a'))
      assert.deepEqual([decision.allowed, decision.remaining], [true, remaining])
    }
    const { limiters } = await engine.stats()
    assert.deepEqual([limiters.allowed, limiters.denied], [20_000, 0])
    assert.ok(limiters.local > 10_000)
    assert.equal(await heat(limiter, 'a'), 0)
    assert.deepEqual(
      (await engine.hotKeys(1)).map(({ kind, name, id }) => [kind, name, id]),
      [['limiter', 'api', 'a']],
    )
    await eventually(async () => (await engine.stats()).limiters.leases === 0)
  })

  test('never decides from memory with lease: false', async ({ engine, define }) => {
    const limiter = define({ limit: 20_000, per: '1h', lease: false })
    for (let round = 0; round < 5; round++) await takeMany(limiter, 'a', 100)
    assert.deepEqual((await engine.stats()).limiters, { allowed: 500, denied: 0, degraded: 0, local: 0, leases: 0 })
  })

  test('ends a wait with a denial, with its signal or with the engine, having used nothing', async ({
    engine,
    define,
  }) => {
    const limiter = define({ limit: 2, per: '1h' })
    await limiter.take('a')
    assert.equal((await limiter.take('a', { cost: 2, wait: 20 })).allowed, false)
    const controller = new AbortController()
    const first = limiter.take('a', { cost: 2, wait: '1h', signal: controller.signal })
    const second = limiter.take('a', { wait: '1h' })
    controller.abort(new Error('enough'))
    await assert.rejects(first, /enough/)
    assert.equal((await second).remaining, 0)
    await assert.rejects(limiter.take('b', { signal: controller.signal }), /enough/)
    assert.equal((await limiter.get('b')).remaining, 2)

    await heat(limiter, 'a')
    const closed = [1, 2].map(() => rejects(limiter.take('a', { wait: '1h' }), 'CLOSED'))
    await engine.close()
    await Promise.all([
      ...closed,
      rejects(limiter.take('a'), 'CLOSED'),
      rejects(() => limiter.takeLocal('a'), 'CLOSED'),
    ])
  })
})
