// Writes that are awaited: incrNow and record, beside what one would write with ioredis.
import assert from 'node:assert/strict'
import { createEngine } from '../../dist/index.js'
import { zipf } from '../../test/support/random.js'
import { sumOfKeys } from './flush/measure.js'

const ids = Int32Array.from({ length: 65_536 }, zipf(10_000))
const CALLS_EACH = 16
const DEDUPE = `if redis.call('SET', KEYS[2], 1, 'NX', 'EX', 86400) then return redis.call('INCRBY', KEYS[1], ARGV[1]) end`

const usedMemory = async ({ client }) => Number(/used_memory:(\d+)/.exec(await client.info('memory'))[1])

/** `open` resolves to a function of an id and a number that never repeats. */
const inFlight =
  (callers, open) =>
  async ({ time, redis }) => {
    const write = await open(redis)
    let calls = 0
    async function caller() {
      for (let i = 0; i < CALLS_EACH; i++) await write(ids[calls & 0xffff], calls++)
    }
    const verify = async (ops) => assert.equal(await sumOfKeys([redis], 'likes:*'), ops)
    return time(() => Promise.all(Array.from({ length: callers }, caller)), { ops: callers * CALLS_EACH, verify })
  }

async function likesOn(redis) {
  const engine = createEngine({ redis: redis.url })
  await engine.ready()
  return engine.counter('likes')
}

async function incrNow(redis) {
  const likes = await likesOn(redis)
  return (id) => likes.incrNow(id)
}

function incr(redis) {
  const client = redis.connect({ enableAutoPipelining: true })
  return (id) => client.incr(`likes:${id}`)
}

async function record(redis) {
  const likes = await likesOn(redis)
  return (id, n) => likes.record({ eventId: `event-${n}`, id })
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
  'incrNow, 256 in flight': inFlight(256, incrNow),
  'INCR, auto-pipelined, 256 in flight': inFlight(256, incr),
  'incrNow, one at a time': inFlight(1, incrNow),
  'INCR, one at a time': inFlight(1, (redis) => (id) => redis.client.incr(`likes:${id}`)),
  'record, 1,000 in flight': inFlight(1000, record),
  'dedupe script, 1,000 in flight': inFlight(1000, dedupeScript),
  'memory of record': memoryPerEvent(record),
  'memory of a key per event': memoryPerEvent(dedupeScript),
}

export const targets = [
  { case: 'incrNow, 256 in flight', versus: 'INCR, auto-pipelined, 256 in flight', atLeast: 1 },
  { case: 'incrNow, one at a time', versus: 'INCR, one at a time' },
  { case: 'record, 1,000 in flight', versus: 'dedupe script, 1,000 in flight', atLeast: 2 },
  { case: 'memory of record', figure: 'bytesPerEvent', atMost: 60 },
]
