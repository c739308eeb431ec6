// What must hold under every runner's fake timers. CommonJS, so that Jest can load it as it is.
const assert = require('node:assert/strict')

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000]
const NOON = Date.parse('2031-03-01T12:00:00Z')
const countsOf = (points) => Array.from(points, ({ count }) => count)

/**
 * Each gets an engine whose clock stands at `noon`, and `pass`, which moves it and may be synchronous. An edge is
 * checked `slack` before and after: a millisecond, unless real time runs too.
 */
const ON_A_TEST_ENGINE = {
  async 'a total expires, counted from its flush'({ engine, pass, slack }) {
    const tries = engine.counter('tries', { expireAfter: '1h' })
    tries.incr('ada', 3)
    await pass(HOUR - slack)
    assert.equal(await tries.get('ada'), 3)
    await pass(1000 + 2 * slack)
    assert.equal(await tries.get('ada'), 0)
  },

  async 'counts on either side of midnight go to their own days'({ engine, pass, slack, noon }) {
    const plays = engine.counter('plays', { rollup: true, leaderboard: { windows: ['day'] } })
    await pass(12 * HOUR - slack)
    plays.incr('a', 2)
    await pass(slack)
    plays.incrMany(['a', 'b'], [1, 5])
    const from = noon - 12 * HOUR
    assert.deepEqual(countsOf(await plays.series('a', { from, to: from + 2 * DAY, step: 'day' })), [2, 1])
    assert.deepEqual(await plays.top(1, { window: 'day' }), [{ id: 'b', count: 5 }])
  },

  async 'a cached value is fresh, then served stale while it reloads, then gone'({ engine, pass, slack }) {
    const cache = engine.cache('c', { ttl: '1h', staleWhileRevalidate: '1h', beta: 0, local: { ttl: '1d' } })
    let loads = 0
    const read = () => cache.getOrSet('k', () => ++loads)
    assert.deepEqual([await read(), await read(), await read()], [1, 1, 1])
    await pass(HOUR - slack)
    assert.deepEqual([cache.peek('k'), await read(), loads], [1, 1, 1])
    await pass(slack)
    assert.equal(cache.peek('k'), undefined)
    assert.equal(await read(), 1)
    await engine.advance(0)
    assert.equal(await read(), 2)
    await pass(2 * HOUR)
    assert.equal(await read(), 3)
  },

  async 'a loader times out'({ engine, pass }) {
    const loading = engine.cache('c', { loadTimeout: '1h' }).getOrSet('k', () => new Promise(() => {}))
    const failing = assert.rejects(loading, { code: 'LOAD_TIMEOUT' })
    await engine.advance(0)
    await pass(HOUR)
    await failing
  },

  async 'a lock is renewed until maxHold, then lost, and goes to a waiter'({ engine, pass }) {
    const lock = await engine.locks.acquire('k', { ttl: '1m', maxHold: '1h' })
    const { signal } = lock
    const next = engine.locks.acquire('k', { wait: '2h', ttl: '1h' })
    await engine.advance(0)
    await pass(59 * MINUTE)
    assert.ok(!signal.aborted && lock.remaining() > 0)
    await pass(3 * MINUTE)
    assert.equal(signal.reason?.code, 'LOCK_LOST')
    assert.equal(lock.remaining(), 0)
    assert.ok((await next).fence > lock.fence)
  },

  async 'a permit goes to a waiter when its holder runs out'({ engine, pass }) {
    const take = (options) => engine.locks.acquire('k', { permits: 2, ...options })
    await Promise.all([take(), take({ ttl: '1m', renew: false })])
    const next = take({ wait: '1h' })
    await engine.advance(0)
    await pass(2 * MINUTE)
    assert.equal((await next).permit, 1)
  },

  async 'once remembers a success for a day'({ engine, pass }) {
    const ran = async () => (await engine.locks.once('k', () => {})).ran
    assert.equal(await ran(), true)
    await pass(DAY - MINUTE)
    assert.equal(await ran(), false)
    await pass(2 * MINUTE)
    assert.equal(await ran(), true)
  },

  async 'a window denies to its end, and then opens again'({ engine, pass, slack }) {
    const logins = engine.limiter('logins', { limit: 2, per: '1h' })
    const take = async () => (await logins.take('ada')).allowed
    assert.deepEqual([await take(), await take(), await take()], [true, true, false])
    await pass(HOUR - slack)
    assert.equal(await take(), false)
    await pass(slack)
    assert.equal(await take(), true)
  },

  async 'a take that waits goes on when its bucket has refilled'({ engine, pass, slack }) {
    const calls = engine.limiter('calls', { limit: 1, per: '1h', burst: 1 })
    await calls.take('a')
    const waiting = calls.take('a', { wait: '2h' })
    await engine.advance(0)
    await pass(HOUR + slack)
    assert.equal((await waiting).allowed, true)
  },

  async 'a leased limit admits exactly its units in each window'({ engine, pass }) {
    const api = engine.limiter('api', { limit: 1000, per: '1h' })
    for (let window = 0; window < 2; window++) {
      let allowed = 0
      for (let i = 0; i < 1100; i++) allowed += (api.takeLocal('a') ?? (await api.take('a'))).allowed
      assert.equal(allowed, 1000)
      await pass(HOUR)
    }
    assert.ok((await engine.stats()).limiters.local > 0)
  },
}

/** These get `fakes` too, and never await between a jump of the clock and the next call. */
const WITH_FAKES_ONLY = {
  async 'adds between synchronous jumps keep their moments'({ engine, fakes, noon }) {
    const daily = engine.counter('daily', { rollup: true })
    const tries = engine.counter('tries', { expireAfter: '1h' })
    const bound = tries.bind('ada')
    for (const by of [1, 2, 3]) {
      daily.incr('a', by)
      bound.incr(by)
      if (by < 3) fakes.tick(DAY)
    }
    assert.throws(() => daily.incr('a', 0.5), { code: 'INVALID_ARGUMENT' })
    assert.throws(() => daily.incrMany(['a', 'b'], [1]), { code: 'INVALID_ARGUMENT' })
    assert.throws(() => daily.incr(''), { code: 'INVALID_ARGUMENT' })
    const from = noon - 12 * HOUR
    assert.deepEqual(countsOf(await daily.series('a', { from, to: from + 3 * DAY, step: 'day' })), [1, 2, 3])
    assert.equal(await tries.get('ada'), 3)
  },

  async 'a date that is set, with no timer fired, renews one lock and ends another'({ engine, fakes, noon }) {
    const renewed = await engine.locks.acquire('a', { ttl: '1s' })
    const plain = await engine.locks.acquire('b', { ttl: '1s', renew: false })
    fakes.setDate(noon + MINUTE)
    assert.ok(renewed.remaining() > 0)
    assert.equal(plain.remaining(), 0)
  },

  async 'a date that goes back dates counts, and gives no deadline more time'({ engine, fakes, noon }) {
    const daily = engine.counter('daily', { rollup: true })
    const lock = await engine.locks.acquire('a', { renew: false })
    const left = lock.remaining()
    daily.incr('a', 1)
    fakes.setDate(noon - DAY)
    daily.incr('a', 2)
    assert.equal(lock.remaining(), left)
    fakes.setDate(noon)
    const from = noon - 36 * HOUR
    assert.deepEqual(countsOf(await daily.series('a', { from, to: from + 2 * DAY, step: 'day' })), [2, 1])
  },

  async 'running all timers comes to an end'({ engine, fakes }) {
    engine.counter('likes').incr(1)
    await engine.cache('c').getOrSet(1, () => 1)
    await engine.locks.run('k', () => {})
    fakes.runAll()
    assert.equal(await engine.counter('likes').get(1), 1)
  },
}

/** Nothing moves the fake clock, which is years from the real one. */
async function useOrdinaryEngine(engine, realNoon) {
  const likes = engine.counter('likes', { rollup: true })
  likes.incr(1, 2)
  await engine.flush()
  assert.equal(await likes.incrNow(1), 3)
  assert.equal(await likes.sum(1, { from: realNoon - 36 * HOUR, to: realNoon + 36 * HOUR }), 3)

  const cache = engine.cache('c', { ttl: 50, loadTimeout: '20s' })
  await cache.set(1, 'old')
  while ((await cache.getOrSet(1, () => 'new')) === 'old') await engine.stats()
  const hanging = engine.cache('slow', { loadTimeout: 50 }).getOrSet(1, () => new Promise(() => {}))
  await assert.rejects(hanging, { code: 'LOAD_TIMEOUT' })

  const limiter = engine.limiter('l', { limit: 1, per: 100 })
  for (let i = 0; i < 3; i++) assert.ok((await limiter.take(1, { wait: '20s' })).allowed)
  await engine.locks.run('k', (lock) => assert.ok(lock.remaining() > 0 && lock.remaining() <= 10_000))
}

/**
 * Declares the tests with a runner's `test`. `fakes` has `install(date)`, `remove()`, `tick(ms)`, `setDate(date)` and
 * `runAll()`. With FAKE_FIRST=true, hotlane is first loaded under the fakes.
 */
function declareWithFakes(test, fakes) {
  const load = () => ({ ...require('hotlane'), ...require('hotlane/testing') })
  const realNoon = Math.floor(Date.now() / DAY) * DAY + 12 * HOUR
  const faked = (title, body) =>
    test(title, async () => {
      if (process.env.FAKE_FIRST !== 'true') load()
      fakes.install(NOON)
      try {
        await body(load())
      } finally {
        fakes.remove()
      }
    })
  const using = (engine, body) => {
    const errors = []
    engine.on('error', (error) => errors.push(error))
    return body(engine)
      .finally(() => engine.close())
      .then(() => assert.deepEqual(errors, []))
  }

  faked('the ordinary engine answers, and keeps real time', ({ createEngine }) =>
    using(createEngine(), (engine) => useOrdinaryEngine(engine, realNoon)),
  )
  const context = { fakes, noon: NOON, slack: 1 }
  for (const [title, body] of Object.entries({ ...ON_A_TEST_ENGINE, ...WITH_FAKES_ONLY })) {
    faked(title, ({ createTestEngine }) =>
      using(createTestEngine(), (engine) => body({ ...context, engine, pass: fakes.tick })),
    )
  }
  for (const [title, body] of Object.entries(ON_A_TEST_ENGINE)) {
    faked(`${title}, by advance`, ({ createTestEngine }) =>
      using(createTestEngine(), (engine) => body({ ...context, engine, pass: (ms) => engine.advance(ms) })),
    )
  }
  test('an engine outlives fakes that come and go', async () => {
    const engine = load().createTestEngine()
    await engine.locks.acquire('for ever', { maxHold: Infinity })
    fakes.install(0)
    try {
      await engine.cache('c').set(1, 'kept')
      assert.equal(await engine.cache('c').get(1), 'kept')
    } finally {
      fakes.remove()
    }
    assert.equal(await engine.cache('c').get(1), undefined)
    await engine.close()
  })
}

module.exports = { ON_A_TEST_ENGINE, declareWithFakes }
