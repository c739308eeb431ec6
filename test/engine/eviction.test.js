import assert from 'node:assert/strict'
import { eventually, rejects, throws } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('eviction', { timeoutMs: 120_000 })
const PATIENCE = { timeoutMs: 60_000 }
const USES = {
  counters: (engine) => engine.counter('plain').incrNow(1),
  'expiring totals': (engine) => engine.counter('brief', { expireAfter: '1h' }).incrNow(1),
  history: (engine) => engine.counter('past', { rollup: true }).incrNow(1),
  'leaderboard windows': (engine) => engine.counter('ranked', { leaderboard: { windows: ['day'] } }).incrNow(1),
  'recorded events': (engine) => engine.counter('events').record({ eventId: 'e', id: 1 }),
  'rate limits': (engine) => engine.limiter('api', { limit: 10, per: '1h' }).take(1),
  '`once`': (engine) => engine.locks.once('job', () => {}, { remember: '1h' }),
}

async function start(policy, maxmemory = '100mb') {
  const redis = await startRedis({ args: ['--maxmemory', maxmemory, '--maxmemory-policy', policy] })
  defer(() => redis.kill())
  let engines = 0
  const open = (options) =>
    openEngine({ redis: redis.url, prefix: `${++engines}:`, timeout: '60s', locks: { nodeTimeout: '60s' }, ...options })
  const use = async (what, options) => {
    const engine = open(options)
    await USES[what](engine)
    return engine
  }
  /** Makes the server evict some keys, and then gives it room again. */
  async function evict() {
    const evicted = async () => Number(/evicted_keys:(\d+)/.exec(await redis.client.info('stats'))[1])
    const before = await evicted()
    await redis.client.set('filler', 'x', 'EX', 3600)
    await redis.client.config('SET', 'maxmemory', 1)
    await eventually(async () => (await evicted()) > before, PATIENCE)
    await redis.client.config('SET', 'maxmemory', maxmemory)
  }
  return { redis, open, use, evict }
}

/** The last flush asks for INFO if the engine has counted, so after it no report is still to come. */
async function evictionsOf(engine) {
  await engine.close()
  return engine.errors.filter(({ message }) => message.includes('evict')).map(({ message }) => message)
}

test('where any key can be evicted, an engine with counters is not ready unless it is evictable', async () => {
  const { redis, open, use } = await start('allkeys-lru')
  const engine = await use('counters')
  await rejects(engine.ready(), 'INVALID_ARGUMENT', /allkeys-lru.*noeviction.*evictable/)
  assert.equal(await engine.counter('plain').incrNow(1), 2)
  await (await use('counters', { evictable: true })).ready()
  await (await use('rate limits')).ready()
  await open().ready()
  throws(() => open({ evictable: 'yes' }), 'INVALID_ARGUMENT', 'evictable')

  await redis.client.config('SET', 'maxmemory', 0)
  await engine.ready()
  await redis.client.config('SET', 'maxmemory', '100mb', 'maxmemory-policy', 'volatile-lru')
  await (await use('counters')).ready()
})

test('an engine is told once when evictions begin that can hit what it uses', async () => {
  const { redis, use, evict } = await start('volatile-lru')
  await evict()
  const untouched = await use('history')
  assert.deepEqual(await evictionsOf(untouched), [])

  const kinds = Object.keys(USES).filter((what) => what !== 'counters')
  const exposed = await Promise.all(kinds.map((what) => use(what)))
  const lockNode = await use('`once`', { redis: 'memory', locks: { nodes: [redis.url], nodeTimeout: '60s' } })
  const spared = await Promise.all([use('counters'), use('history', { evictable: true })])
  await evict()
  await eventually(() => [...exposed, lockNode].every(({ errors }) => errors.length > 0), PATIENCE)
  await evict()
  for (const [i, engine] of exposed.entries()) {
    const [message, ...more] = await evictionsOf(engine)
    assert.ok(message.includes('volatile-lru') && message.includes(kinds[i]), message)
    assert.deepEqual(more, [])
  }
  assert.match((await evictionsOf(lockNode)).join(), /`once`/)
  for (const engine of spared) assert.deepEqual(await evictionsOf(engine), [])
})

test('an engine that never calls ready hears that its totals are being evicted', async () => {
  const { use, evict } = await start('allkeys-lru')
  const engine = await use('counters')
  await evict()
  await eventually(() => engine.errors.some(({ message }) => message.includes('begun to evict')), PATIENCE)
  assert.match((await evictionsOf(engine)).join(), /begun to evict keys under allkeys-lru.*counters/)
})

test.run()
