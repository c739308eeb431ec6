// Unique visitors: adding members, and getting them into Redis. Every count is checked against a plain PFCOUNT.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { createClient } from '@redis/client'
import { createEngine } from '../../dist/index.js'
import { addAll, plainCount } from '../../test/distinct/oracle.js'
import { medianOf, redisCpuUs } from './flush/measure.js'

const MILLION = 1_000_000
const IN_FLIGHT = 256
const LIST = 1000
const PIPELINE = 2000
const [COLD_IDS, MEMBERS_EACH] = [100_000, 10]

/** Flat strings, as from a parsed request. V8 keeps what `randomUUID` returns in pieces. */
const uuids = (count) => Array.from({ length: count }, () => Buffer.from(randomUUID()).toString('latin1'))

async function openVisitors(redis) {
  const engine = createEngine({ redis: redis.url })
  const visitors = engine.distinct('visitors')
  await engine.ready()
  const sent = async () => (await engine.stats()).byDistinct.visitors.sentMembers
  return { engine, visitors, sent }
}

async function assertCount(redis, id, members) {
  assert.equal(await redis.client.pfcount(`visitors:${id}`), await plainCount(redis.client, members))
}

/** Times `add`, which takes the next members of a million, in turn. */
async function timeAdds({ time, redis }, ops, add, finish) {
  const members = uuids(MILLION)
  let next = 0
  const loop = () => add(members, next, (next = (next + ops) % MILLION) || MILLION)
  async function verify(done) {
    await finish?.()
    await assertCount(redis, 'home', members.slice(0, done))
  }
  return time(loop, { ops, verify })
}

/** As many callers as a busy server has, each of which awaits its PFADD. */
const oneByOne = (pfadd) => (members, next, end) =>
  Promise.all(
    Array.from({ length: IN_FLIGHT }, async () => {
      while (next < end) await pfadd('visitors:home', members[next++])
    }),
  )

/** The rate of a round from its first add until Redis has all, with the CPU time of an add here and in Redis. */
async function timeRound(redis, adds, round) {
  globalThis.gc()
  const [redisUs, own, started] = [await redisCpuUs([redis]), process.cpuUsage(), performance.now()]
  await round()
  const perSecond = (adds * 1000) / (performance.now() - started)
  const { user, system } = process.cpuUsage(own)
  return { perSecond, cpuUs: (user + system) / adds, redisUs: ((await redisCpuUs([redis])) - redisUs) / adds }
}

/** Each round gives a new id a million members. They are new strings too, since a `Set` leaves its hash in a string. */
async function bursts(redis, burst) {
  const text = JSON.stringify(uuids(MILLION))
  const expected = await plainCount(redis.client, JSON.parse(text))
  return medianOf(6, async (id) => {
    const members = JSON.parse(text)
    let more
    const figures = await timeRound(redis, MILLION, async () => (more = await burst(id, members)))
    assert.equal(await redis.client.pfcount(`visitors:${id}`), expected)
    return { ...figures, ...(await more?.()) }
  })
}

/** Each round has new ids. Their adds are interleaved, as requests are, so no two neighbours share an id. */
async function coldIds(redis, rounds, store) {
  const members = uuids(COLD_IDS * MEMBERS_EACH)
  return medianOf(rounds, async (round) => {
    const idOf = (i) => round * COLD_IDS + (i % COLD_IDS)
    const figures = await timeRound(redis, members.length, () => store(members, idOf))
    assert.equal((await redis.client.keys('visitors:*')).length, COLD_IDS)
    for (let first = 0; first < COLD_IDS; first += 499) {
      const own = Array.from({ length: MEMBERS_EACH }, (_, n) => members[first + n * COLD_IDS])
      await assertCount(redis, idOf(first), own)
    }
    await redis.client.eval(
      `for i = ARGV[1], ARGV[2] do redis.call('DEL', 'visitors:' .. i) end`,
      0,
      idOf(0),
      idOf(COLD_IDS - 1),
    )
    return figures
  })
}

/** Sends a PFADD for each `[key, members]`, with two pipelines in flight so that Redis never waits for the client. */
function pipelined(client, lists, size) {
  async function sender() {
    for (let more = true; more;) {
      const pipeline = client.pipeline()
      for (let next; pipeline.length < size && (more = !(next = lists.next()).done);) pipeline.pfadd(...next.value)
      await pipeline.exec()
    }
  }
  return Promise.all([sender(), sender()])
}

function* listsOf(sets) {
  for (const [id, set] of sets) {
    const members = [...set]
    for (let first = 0; first < members.length; first += LIST)
      yield [`visitors:${id}`, members.slice(first, first + LIST)]
  }
}

function inSets(members, idOf) {
  const sets = new Map()
  for (let i = 0; i < members.length; i++) {
    const id = idOf(i)
    const set = sets.get(id)
    if (set) set.add(members[i])
    else sets.set(id, new Set([members[i]]))
  }
  return sets
}

export const cases = {
  async 'hotlane, an add to a hot id'(bench) {
    const { engine, visitors } = await openVisitors(bench.redis)
    function add(members, next, end) {
      for (; next < end; next++) visitors.add('home', members[next])
    }
    return timeAdds(bench, 50_000, add, () => engine.close())
  },

  'auto-pipelined PFADD, ioredis'(bench) {
    const client = bench.redis.connect({ enableAutoPipelining: true })
    return timeAdds(
      bench,
      10_000,
      oneByOne((key, member) => client.pfadd(key, member)),
    )
  },

  async 'auto-pipelined PFADD, node-redis'(bench) {
    const client = await createClient({ url: bench.redis.url }).connect()
    return timeAdds(
      bench,
      10_000,
      oneByOne((key, member) => client.pfAdd(key, member)),
    )
  },

  async 'hotlane, a million members of one id'({ redis }) {
    const { engine, visitors, sent } = await openVisitors(redis)
    let before = 0
    return bursts(redis, async (id, members) => {
      addAll(visitors, id, members)
      await engine.flush()
      return async () => ({ shareSent: -(before - (before = await sent())) / MILLION })
    })
  },

  'a Set in lists of 1,000, a million members of one id': ({ redis }) =>
    bursts(redis, async (id, members) => {
      await pipelined(redis.client, listsOf(inSets(members, () => id)), 4)
    }),

  async 'hotlane, 100,000 ids'({ redis }) {
    const { engine, visitors } = await openVisitors(redis)
    return coldIds(redis, 4, (members, idOf) => {
      for (let i = 0; i < members.length; i++) visitors.add(idOf(i), members[i])
      return engine.flush()
    })
  },

  'pipelined PFADD, 100,000 ids': ({ redis }) =>
    coldIds(redis, 2, (members, idOf) => {
      function* each() {
        for (let i = 0; i < members.length; i++) yield [`visitors:${idOf(i)}`, members[i]]
      }
      return pipelined(redis.client, each(), PIPELINE)
    }),

  'a Set and a pipelined PFADD for each of 100,000 ids': ({ redis }) =>
    coldIds(redis, 4, (members, idOf) =>
      pipelined(redis.client, listsOf(inSets(members, idOf)), PIPELINE / MEMBERS_EACH),
    ),

  /** What the process keeps is compared after the third million and the tenth, when its heaps have their working size. */
  async 'hotlane, 10M members of one id'({ redis }) {
    const { engine, visitors } = await openVisitors(redis)
    function* members(from, to) {
      for (let n = from; n < to; n++) yield `visitor-${n}`
    }
    const residentMib = []
    for (let million = 0; million < 10; million++) {
      addAll(visitors, 'home', members(million * MILLION, (million + 1) * MILLION))
      await engine.flush()
      globalThis.gc()
      residentMib.push(process.memoryUsage.rss() / 2 ** 20)
    }
    const count = await visitors.count('home')
    const addThere = `for n = ARGV[1], ARGV[2], 1000 do
      local list = {} for i = 1, 1000 do list[i] = string.format('visitor-%d', n + i - 1) end
      redis.call('PFADD', KEYS[1], unpack(list)) end`
    for (let n = 0; n < 10 * MILLION; n += MILLION) await redis.client.eval(addThere, 1, 'plain', n, n + MILLION - 1)
    assert.equal(count, await redis.client.pfcount('plain'))
    return {
      residentMib: residentMib[9],
      growth: residentMib[9] / residentMib[2],
      errorPercent: (count / 1e7 - 1) * 100,
    }
  },
}

export const targets = [
  { case: 'hotlane, an add to a hot id', versus: 'auto-pipelined PFADD, ioredis', atLeast: 30 },
  { case: 'hotlane, an add to a hot id', versus: 'auto-pipelined PFADD, node-redis' },
  {
    case: 'hotlane, a million members of one id',
    versus: 'a Set in lists of 1,000, a million members of one id',
    atLeast: 2,
  },
  { case: 'hotlane, a million members of one id', figure: 'shareSent', atMost: 0.1 },
  { case: 'hotlane, 100,000 ids', versus: 'pipelined PFADD, 100,000 ids', atLeast: 1 },
  { case: 'hotlane, 100,000 ids', versus: 'a Set and a pipelined PFADD for each of 100,000 ids' },
  { case: 'hotlane, 10M members of one id', figure: 'growth', atMost: 1.1 },
]
