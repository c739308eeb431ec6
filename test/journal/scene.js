// What the journal's tests share: a server, a folder, and processes that count and die.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { frame, unframe } from '../../dist/delivery/journal/frames.js'
import { startProgram, writeModule } from '../support/child.js'
import { tempDir } from '../support/leftovers.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

/** A test cannot reach the clock inside the bundle. */
const LOOSE_MODULES = new URL('../../dist/engine/app/create.js', import.meta.url).href

/** A suite whose tests each get a `scene` on a running, empty server. */
export function sceneSuite(name, options = { timeoutMs: 120_000 }) {
  const test = suite(name, options)
  let server
  test.before(async () => {
    server = await startRedis()
    defer(() => server.kill())
  })
  test.before.each(async (context) => {
    if (!server.running) await server.start()
    server.thaw()
    await server.client.flushall()
    context.scene = new Scene(server)
  })
  return test
}

export class Scene {
  dir = join(tempDir(), 'journals')
  /** Runs before each writer, in its shell. */
  shell = 'ulimit -c 0'

  constructor(server) {
    this.server = server
    this.options = { redis: server.target ?? server.url, journalDir: this.dir, flushInterval: '1h' }
  }

  /** Makes every later writer use disk.js and clock.js, and returns the folder that controls them. */
  useTestDisk() {
    const { host, port } = this.server
    const module = writeModule(`
      import '${new URL('disk.js', import.meta.url)}'
      import '${new URL('clock.js', import.meta.url)}'
      export default () => ({ options: ${JSON.stringify({ host, port })} })`)
    this.options.redis = { module }
    this.env = { TEST_DISK: tempDir() }
    return this.env.TEST_DISK
  }

  /**
   * The source of a process that runs `body` with an `engine`, its counter `likes` and its `errors`.
   * There, `die()` is kill -9, `tell(x)` sends a message, `hear()` takes one, and `meet(x)` does both.
   * `connect()` waits for Redis, however short the engine's `timeout`.
   */
  source(body, options) {
    return `
      import { once } from 'node:events'
      import { setTimeout as sleep } from 'node:timers/promises'
      import { parentPort, Worker } from 'node:worker_threads'
      import { createEngine } from '${this.env?.TEST_DISK ? LOOSE_MODULES : 'hotlane'}'
      const die = () => process.kill(process.pid, 'SIGKILL')
      const tell = (message) => new Promise((resolve) => process.send(message, resolve))
      const hear = async () => (await once(process, 'message'))[0]
      const meet = async (message) => (await Promise.all([hear(), tell(message)]))[0]
      const connect = () => engine.ready().catch(connect)
      const errors = []
      const engine = createEngine(${JSON.stringify({ ...this.options, ...options })})
      engine.on('error', ({ code, message }) => errors.push({ code, message }))
      const likes = ${this.options.redis ? `engine.counter('likes')` : 'undefined'}
      ${body}`
  }

  start(body, options) {
    const script = writeModule(this.source(body, options))
    const args = ['-c', `${this.shell}; exec "$0" "$1"`, process.execPath, script]
    const child = startProgram('sh', args, { env: this.env, ipc: true })
    defer(() => child.kill())
    return child
  }

  /** Runs `body`, and then kills the process with what it counted in its log. */
  async crash(body, options) {
    const { signal, stderr } = await this.start(`${body}; await engine.stats(); die()`, options).exited
    if (signal !== 'SIGKILL') throw new Error(`the writer failed:\n${stderr}`)
  }

  open(options) {
    return openEngine({ ...this.options, ...options })
  }

  /** Starts an engine, lets it adopt what it finds, and closes it. */
  async recover(options) {
    const engine = this.open(options)
    await engine.ready()
    await engine.flush()
    const { journal, lostCounts } = await engine.stats()
    await engine.close()
    return { adopted: journal.adopted, lostCounts, errors: engine.errors }
  }

  /** The totals of `likes`, read without hotlane. */
  async totals(...ids) {
    return (await this.server.client.mget(ids.map((id) => `likes:${id}`))).map(Number)
  }

  /** The paths of the journals' folders, whether in use or set aside. */
  journals() {
    return readdirSync(this.dir).flatMap((name) => (name.endsWith('.sock') ? [] : [join(this.dir, name)]))
  }
}

export function editManifest(journal, changes) {
  const path = join(journal, 'manifest.json')
  writeFileSync(path, JSON.stringify({ ...JSON.parse(readFileSync(path, 'utf8')), ...changes }))
}

/** Replaces each frame of a dead journal's log, as `[writtenAtMs, ...entries]`, with what `edit` makes of it. */
export function editLog(journal, edit) {
  const log = readFileSync(join(journal, 'log'))
  const found = [...unframe({ size: log.length, read: (at, length) => log.subarray(at, at + length) })].filter(Boolean)
  const frames = found.map(({ payload }) => frame(JSON.stringify(edit(JSON.parse(payload)))))
  writeFileSync(join(journal, 'log'), Buffer.concat(frames))
}

/** Makes a dead journal older, by its writer's clock and by the store's. */
export function age(journal, ms) {
  editLog(journal, ([writtenAtMs, ...entries]) => [
    writtenAtMs - ms,
    ...entries.map((entry) => (entry[0] === 'clock' ? ['clock', entry[1] - ms] : entry)),
  ])
}

export const logOf = (journal) => readFileSync(join(journal, 'log'), 'latin1')
export const isAdopted = (journal) => /(\w{18})\.(?!\1)\w{18}$/.test(journal)
export const range = (length) => Array.from({ length }, (_, i) => i)
export const codesOf = (errors) => [...new Set(errors.map(({ code }) => code))]
