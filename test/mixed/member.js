// One process of a fleet, on whichever build of hotlane it is given. It uses only what the last release has.
import { appendFileSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'

const { entry, options, folder, name } = JSON.parse(process.argv[2])
const engine = (await import(entry)).createEngine({ timeout: '30s', locks: { nodeTimeout: '10s' }, ...options })
engine.on('error', ({ code, message }) => console.error(`${code}: ${message}`))
// With a database, the engine has no Redis.
const views = options.sql && engine.counter('views', { sql: { table: 'posts', column: 'views', missing: 'insert' } })
const likes = !views && engine.counter('likes', { shards: 3, rollup: true, leaderboard: { windows: ['day'] } })
const seats = !views && engine.counter('seats')
const calls = engine.limiter('calls', { limit: 100, per: '365d' })
const pages = engine.cache('pages', { ttl: '1h' })
const times = (length, work) => Promise.all(Array.from({ length }, (_, i) => work(i)))

const requests = {
  async count(rounds) {
    for (let round = 0; round < rounds; round++) {
      for (let id = 0; id < 100; id++) likes.incr(id)
      await Promise.all([engine.flush(), likes.incrNow(0), likes.record({ eventId: `${round}`, id: 1 })])
    }
  },
  async countAndHold() {
    for (let id = 0; id < 100; id++) likes.incr(id)
    await engine.stats()
  },
  flush: () => engine.flush().catch(() => {}),
  async countRows(rounds) {
    for (let round = 0; round < rounds; round++) {
      for (let id = 0; id < 100; id++) views.incr(id)
      await Promise.all([engine.flush(), views.incrNow(0)])
    }
  },
  async holdRows() {
    for (let id = 0; id < 100; id++) views.incr(id)
    await engine.stats()
  },
  readRows: () => views.getMany([0, 1, 99]),
  take: async (takes) => (await times(takes, () => calls.take('customer'))).filter(({ allowed }) => allowed).length,
  async runOnce() {
    await engine.locks.once('job', () => appendFileSync(join(folder, 'jobs'), '1\n'), { remember: '1h' })
  },
  sell: async (max) =>
    (await times(max, () => seats.tryIncr('gig', 1, { max }))).filter(({ applied }) => applied).length,
  async read() {
    const hour = Math.floor(Date.now() / 3_600_000) * 3_600_000
    const history = await likes.sum(0, { from: hour - 3_600_000, to: hour + 7_200_000 })
    return { totals: await likes.getMany([0, 1, 99]), history, top: await likes.top(1) }
  },
  load(ids) {
    const load = async (id) => {
      appendFileSync(join(folder, 'loads'), `${id}\n`)
      await sleep(100)
      return { by: name, at: new Date(id) }
    }
    return times(ids, (id) => pages.getOrSet(id, () => load(id), { tags: ['all'] }))
  },
  peek: (id) => pages.get(id),
  invalidate: () => pages.deleteByTag('all'),
  /** An update that loses others' unless the lock excludes them. */
  async update(rounds) {
    const file = join(folder, 'fences')
    async function append({ fence }) {
      const before = readFileSync(file, 'utf8')
      await sleep(2)
      writeFileSync(file, `${before}${fence}\n`)
    }
    for (let round = 0; round < rounds; round++) await engine.locks.run('ledger', append, { wait: '2m' })
  },
}

await engine.ready()
process.on('message', async ([request, argument]) => process.send({ reply: await requests[request](argument) }))
process.send({})
