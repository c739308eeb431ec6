// Calls that are awaited, beside what one would write with ioredis or node-redis.
import assert from 'node:assert/strict'
import { createClient } from '@redis/client'
import { createEngine } from '../../dist/index.js'
import { startCluster } from '../../test/support/cluster.js'
import { zipf } from '../../test/support/random.js'
import { sumOfKeys } from './flush/measure.js'

const ids = Int32Array.from({ length: 65_536 }, zipf(10_000))
const CALLS_EACH = 16
/** V8 optimises code that runs once for each round trip only after thousands of them. */
const WARM_UP_ROUNDS = { 1: 600, 8: 200, 256: 20, 1000: 4 }
const IDLE_IDS = 500_000
const DEDUPE = `if redis.call('SET', KEYS[2], 1, 'NX', 'EX', 86400) then return redis.call('INCRBY', KEYS[1], ARGV[1]) end`

/** A process runs one case. This is its engine or client. */
let engine

const usedMemory = async ({ client }) => Number(/used_memory:(\d+)/.exec(await client.info('memory'))[1])

/** `open` resolves to a function of an id and a number that never repeats. */
const inFlight =
  (callers, open, totalAfter = (calls) => calls) =>
  async ({ time, redis }) => {
    const write = await open(redis)
    let calls = 0
    async function caller() {
      for (let i = 0; i < CALLS_EACH; i++) await write(ids[calls & 0xffff], calls++)
    }
    const round = () => Promise.all(Array.from({ length: callers }, caller))
    for (let i = 0; i < WARM_UP_ROUNDS[callers]; i++) await round()
    const verify = async () => assert.equal(await sumOfKeys(redis.nodes ?? [redis], 'likes:*'), totalAfter(calls))
    return time(round, { ops: callers * CALLS_EACH, verify }).finally(() => engine?.close())
  }

/** Each id's total is the id itself. */
function reading(open) {
  const known = [...new Set(ids)]
  async function checked(redis) {
    await redis.client.mset(known.flatMap((id) => [`likes:${id}`, id]))
    const read = await open(redis)
    return async (id) => assert.equal(Number(await read(id)), id)
  }
  return inFlight(1, checked, () => known.reduce((sum, id) => sum + id))
}

/** The engine has first counted `idleIds` others, whose cells stay in its arena. */
async function likesOn(redis, idleIds = 0) {
  engine = createEngine({ redis: redis.url })
  const views = engine.counter('views')
  for (let id = 0; id < idleIds; id++) views.incr(id)
  await engine.ready()
  await engine.flush()
  return engine.counter('likes')
}

const calling = (call, idleIds) => async (redis) => call.bind(null, await likesOn(redis, idleIds))
const incrNow = (likes, id) => likes.incrNow(id)
const tryIncr = (likes, id) => likes.tryIncr(id, 1, { max: 1e9 })
const get = (likes, id) => likes.get(id)
const record = (likes, id, n) => likes.record({ eventId: `event-${n}`, id })

async function nodeRedis({ url }) {
  const client = (engine = await createClient({ url }).connect())
  return (id) => client.incr(`likes:${id}`)
}

async function nodeRedisDedupe({ url }) {
  const client = (engine = await createClient({ url }).connect())
  const sha = await client.scriptLoad(DEDUPE)
  return (id, n) => client.evalSha(sha, { keys: [`likes:${id}`, `seen:${id}:event-${n}`], arguments: ['1'] })
}

const onCluster = (callers, open) => async (context) => {
  const cluster = await startCluster()
  const redis = { url: cluster.target, client: cluster.client, nodes: cluster.nodes }
  // A thread's first write to a slot takes two round trips.
  const warm = async (each) => {
    const write = await open(each)
    for (let round = 0; round < 2; round++) await Promise.all([...new Set(ids)].map((id) => write(id)))
    return write
  }
  const extra = 2 * new Set(ids).size
  return inFlight(callers, warm, (calls) => calls + extra)({ ...context, redis }).finally(() => cluster.stop())
}
const clusterIncr =
  ({ client }) =>
  (id) =>
    client.incr(`likes:${id}`)

function incr(redis) {
  const client = redis.connect({ enableAutoPipelining: true })
  return (id) => client.incr(`likes:${id}`)
}

function dedupeScript(redis) {
  const client = redis.connect({ enableAutoPipelining: true, scripts: { countOnce: { lua: DEDUPE, numberOfKeys: 2 } } })
  return (id, n) => client.countOnce(`likes:${id}`, `seen:${id}:event-${n}`, 1)
}

/** The worst of several sizes, since a hash table's share swings as it doubles. */
const memoryPerEvent =
  (open) =>
  async ({ redis }) => {
    const write = await open(redis)
    await write(1, -1)
    const before = await usedMemory(redis)
    const perEvent = []
    for (let n = 0; n < 300_000;) {
      await Promise.all(Array.from({ length: 1000 }, () => write(1, n++)))
      if (n >= 150_000 && n % 25_000 === 0) perEvent.push(((await usedMemory(redis)) - before) / n)
    }
    return { bytesPerEvent: Math.max(...perEvent) }
  }

export const cases = {
  'incrNow, 256 in flight': inFlight(256, calling(incrNow)),
  'INCR, auto-pipelined, 256 in flight': inFlight(256, incr),
  'INCR, node-redis, 256 in flight': inFlight(256, nodeRedis),
  'incrNow, 8 in flight': inFlight(8, calling(incrNow)),
  'INCR, 8 in flight': inFlight(8, (redis) => (id) => redis.client.incr(`likes:${id}`)),
  'incrNow, one at a time': inFlight(1, calling(incrNow)),
  'incrNow, one at a time, 500,000 idle ids': inFlight(1, calling(incrNow, IDLE_IDS)),
  'tryIncr, one at a time': inFlight(1, calling(tryIncr)),
  'INCR, one at a time': inFlight(1, (redis) => (id) => redis.client.incr(`likes:${id}`)),
  'get, one at a time': reading(calling(get)),
  'GET, one at a time': reading((redis) => (id) => redis.client.get(`likes:${id}`)),
  'record, 1,000 in flight': inFlight(1000, calling(record)),
  'dedupe script, 1,000 in flight': inFlight(1000, dedupeScript),
  'dedupe script, node-redis, 1,000 in flight': inFlight(1000, nodeRedisDedupe),
  'Cluster: incrNow, one at a time': onCluster(1, calling(incrNow)),
  'Cluster: INCR, one at a time': onCluster(1, clusterIncr),
  'Cluster: incrNow, 256 in flight': onCluster(256, calling(incrNow)),
  'Cluster: INCR, 256 in flight': onCluster(256, clusterIncr),
  'memory of record': memoryPerEvent(calling(record)),
  'memory of a key per event': memoryPerEvent(dedupeScript),
}

export const targets = [
  { case: 'incrNow, 256 in flight', versus: 'INCR, auto-pipelined, 256 in flight', atLeast: 1.2 },
  { case: 'incrNow, 256 in flight', versus: 'INCR, node-redis, 256 in flight', atLeast: 1.2 },
  { case: 'incrNow, 8 in flight', versus: 'INCR, 8 in flight', atLeast: 0.6 },
  { case: 'incrNow, one at a time', versus: 'INCR, one at a time', atLeast: 0.8 },
  { case: 'tryIncr, one at a time', versus: 'INCR, one at a time', atLeast: 0.8 },
  { case: 'get, one at a time', versus: 'GET, one at a time', atLeast: 0.8 },
  { case: 'incrNow, one at a time, 500,000 idle ids', versus: 'incrNow, one at a time', atLeast: 0.9 },
  { case: 'record, 1,000 in flight', versus: 'dedupe script, 1,000 in flight', atLeast: 2 },
  { case: 'record, 1,000 in flight', versus: 'dedupe script, node-redis, 1,000 in flight', atLeast: 2 },
  { case: 'Cluster: incrNow, one at a time', versus: 'Cluster: INCR, one at a time' },
  { case: 'Cluster: incrNow, 256 in flight', versus: 'Cluster: INCR, 256 in flight' },
  { case: 'memory of record', figure: 'bytesPerEvent', atMost: 60 },
]
