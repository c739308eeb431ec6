// The engines of one scenario. Scenarios mostly wait for beats, so they run side by side, each under a prefix of its own.
import assert from 'node:assert/strict'
import { createEngine } from 'hotlane'
import { startSource, writeModule } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { suite } from '../support/suite.js'

export const PATIENCE = { timeoutMs: 120_000, intervalMs: 100 }
export const YES = { settled: true, waitingFor: [], refused: 0 }
const CLOCK = new URL('../chaos/counters/clock.js', import.meta.url)

const AT_ONCE = 4

let fleets = 0

/** A suite whose scenarios run a few at a time. `prepare` resolves to the servers that they share, by kind. */
export function sideBySide(name, prepare) {
  const test = suite(name, { timeoutMs: 300_000 })
  const [scenarios, outcomes] = [[], new Map()]
  test.before(async () => {
    const stores = await prepare()
    const running = new Set()
    let queue = Promise.resolve()
    for (const { title, kind, run } of scenarios) {
      let outcome
      queue = queue.then(async () => {
        if (running.size >= AT_ONCE) await Promise.race(running)
        outcome = new Fleet(stores[kind]).play(run)
        const ended = outcome.catch(() => {}).then(() => running.delete(ended))
        running.add(ended)
      })
      outcomes.set(
        title,
        queue.then(() => ({ outcome })),
      )
    }
  })
  function scenario(kinds, what, run) {
    for (const kind of kinds) {
      const title = `${kind}: ${what}`
      if (!title.includes(process.env.ONLY ?? '')) continue
      scenarios.push({ title, kind, run })
      test(title, async () => (await outcomes.get(title)).outcome)
    }
  }
  return Object.assign(scenario, { run: test.run })
}

export class Fleet {
  prefix = `fleet${++fleets}:`
  table = `posts_${fleets}`
  #cleanups = []

  /** `server` is from `startRedis`, `startSentinel`, `startCluster` or `startSql`, or missing if the scenario starts its own. */
  constructor(server) {
    if (server) this.use(server)
  }

  use(server) {
    this.server = server
    this.isSql = 'query' in server
    this.targets = this.isSql ? { sql: server.url } : { redis: server.target ?? server.url }
    this.definition = this.isSql ? { sql: { table: this.table, column: 'likes' } } : {}
  }

  async play(run) {
    try {
      if (this.isSql) await this.createTable()
      await run(this)
    } finally {
      for (const cleanup of this.#cleanups.reverse()) await cleanup()
    }
  }

  createTable() {
    return this.server.query(`CREATE TABLE ${this.table} (id integer PRIMARY KEY, likes bigint NOT NULL DEFAULT 0);
      INSERT INTO ${this.table} (id) VALUES (1), (2)`)
  }

  /** Stops a server or a proxy when the scenario ends. */
  async own(starting) {
    const thing = await starting
    this.#cleanups.push(() => (thing.kill ?? thing.stop ?? thing.end).call(thing))
    return thing
  }

  /** A proxy, and the options of an engine that goes through it. */
  async proxy() {
    const proxy = await this.own(startProxy(this.server))
    return [proxy, { [this.isSql ? 'sql' : 'redis']: proxy.url }]
  }

  #options(options) {
    const patient = { timeout: '60s', shutdown: { timeout: '60s' } }
    return { ...this.targets, prefix: this.prefix, flushInterval: '1h', ...patient, ...options }
  }

  /** An engine without a counter. */
  open(options) {
    const engine = createEngine(this.#options(options))
    const errors = []
    engine.on('error', (error) => errors.push(error))
    this.#cleanups.push(() => engine.close().catch(() => {}))
    return Object.assign(engine, { errors })
  }

  /** A ready engine with the counter `likes`. It flushes only when told to. */
  async writer(options) {
    const engine = this.open(options)
    const likes = engine.counter('likes', this.definition)
    await eventually(() => engine.ready(), PATIENCE)
    return Object.assign(engine, { likes, writer: engine.handle.id })
  }

  /** The same in a process, whose `ask` runs code there. */
  async process({ skewMs, ...options } = {}) {
    if (skewMs) {
      const { host, port } = this.server
      const login = this.isSql && new URL(this.server.url)
      const dial = login
        ? {
            dialect: login.protocol.startsWith('postgres') ? 'postgres' : 'mysql',
            options: {
              host: login.hostname,
              port,
              user: login.username,
              password: login.password,
              database: login.pathname.slice(1),
            },
          }
        : { options: { host, port } }
      const module = writeModule(`import '${CLOCK}'; export default () => (${JSON.stringify(dial)})`)
      options[this.isSql ? 'sql' : 'redis'] = { module }
    }
    const source = `
      import { once } from 'node:events'
      import { createEngine } from 'hotlane'
      const engine = createEngine(${JSON.stringify(this.#options(options))}).on('error', () => {})
      const likes = engine.counter('likes', ${JSON.stringify(this.definition)})
      await engine.ready()
      for (let result = engine.handle.id; ; ) {
        const [[code]] = await Promise.all([once(process, 'message'), process.send({ result })])
        result = await eval('(async () => {' + code + '})()')
      }`
    const child = startSource(source, { env: { CHAOS_SKEW_MS: String(skewMs ?? 0) } })
    this.#cleanups.push(() => child.kill())
    const ask = async (code) => (child.send(code), (await child.message()).result)
    return Object.assign(child, { ask, writer: (await child.message()).result })
  }

  /** The engine that asks, which has no counter. */
  get biller() {
    return (this.asking ??= this.open())
  }

  /** Of id 1, read without hotlane. */
  async total() {
    if (!this.isSql) return Number(await this.server.client.get(`${this.prefix}likes:1`))
    return Number((await this.server.query(`SELECT likes FROM ${this.table} WHERE id = 1`))[0].likes)
  }

  /** Requires that just these writers are waited for, once the others have had their beats. Resolves to their entries. */
  async assertWaits(before, ...writers) {
    return eventually(async () => {
      const { settled, waitingFor } = await this.biller.settled({ before, wait: 0 })
      if (settled) return new Error('it said yes too early')
      assert.deepEqual(waitingFor.map(({ writer }) => writer).sort(), writers.map(({ writer }) => writer).sort())
      return waitingFor
    }, PATIENCE).then((result) => (result instanceof Error ? Promise.reject(result) : result))
  }

  /** The same until the writer has had a beat that began after `before`. */
  async assertWaitsThroughBeat(before, writer) {
    for (;;) {
      const [{ lastSeen }] = await this.assertWaits(before, writer)
      if (lastSeen > before) return
      await new Promise((resolve) => setTimeout(resolve, 250))
    }
  }

  /** Requires a yes, and that the store has the total by then. */
  async assertSettles(before, total, ignore) {
    assert.deepEqual(await this.biller.settled({ before, wait: '4m', ignore }), YES)
    assert.equal(await this.total(), total)
  }
}

/** A time after all that has happened. */
export const soon = () => Date.now() + 1
