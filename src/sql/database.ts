import type { Clock, Timer } from '../base/clock.js'
import { closedError, HotlaneError, toHotlaneError } from '../base/errors.js'
import { BrokenHandshake, isRefusal, Link } from './link.js'
import type { Target } from './shared/target.js'

interface DatabaseContext {
  clock: Clock
  timeoutMs: number
  report: (error: unknown) => void
}

type Task<T> = (link: Link) => Promise<T>

/** One connection, and the tasks that take turns on it. */
interface Line {
  link: Link | undefined
  last: Promise<unknown>
  tasks: number
}

/** A connection is closed after this long without a task, so that a serverless database can sleep. */
const IDLE_MS = 10_000
/** A connection that ends this soon after a write may have ended in a failover, which a replay can still mend. */
const WATCH_MS = 30_000
const TEND_MS = 1000

/** The longest waits between dials: in an outage, and after a failure that somebody has to mend. */
const OUTAGE_BACKOFF_MS = 1000
const LASTING_BACKOFF_MS = 30_000
/** MySQL blocks a host, and so the application too, after 100 broken handshakes in a row. */
const HANDSHAKE_BACKOFF_MS = 900_000
/** Lasting failures begin this many doublings into the backoff. */
const HEAD_START = 5

/**
 * An engine's connections: one for writes, one for reads, and spares. Each is dialled when a task needs it, and closed when
 * none has for a while. Once a dial has failed, the database is down: tasks fail at once, and it is dialled until it answers.
 */
export class Database {
  readonly target: Target
  /** Undefined while it is down. A new object whenever the server may be another than before. */
  session: object | undefined
  /** Why it is down. Undefined while it is up, and until the first dial has failed. */
  failure: HotlaneError | undefined
  readonly #context: DatabaseContext
  readonly #watchers = new Set<() => void>()
  readonly #lines: Line[] = []
  readonly #writer = this.#newLine()
  readonly #reader = this.#newLine()
  readonly #tending: Timer
  #redial: Timer | undefined
  /** No dial is made before `until`. A task that needs one gets this error instead. */
  #pause: { error: HotlaneError; until: number } | undefined
  /** Failures since a task last succeeded, and lasting ones since a dial did. */
  #setbacks = 0
  #lastingSetbacks = 0
  #wroteAt = -Infinity
  #closed = false

  constructor(target: Target, context: DatabaseContext) {
    this.target = target
    this.#context = context
    this.#tending = context.clock.every(TEND_MS, () => this.#closeIdle())
    void this.#comeUp()
  }

  /** Calls `watcher` whenever `session` or `failure` changes. */
  watch(watcher: () => void): void {
    this.#watchers.add(watcher)
  }

  /** Waits out an outage for `timeoutMs`, but not a failure that has to be mended. */
  async connected(): Promise<void> {
    const { clock, timeoutMs } = this.#context
    const deadline = clock.now() + timeoutMs
    const isLasting = (): boolean => this.failure !== undefined && this.failure.code !== 'STORE_UNAVAILABLE'
    // A database that was left alone may have gone down since.
    if (this.session) await this.write(() => Promise.resolve()).catch(() => {})
    await clock.until(() => this.session !== undefined || this.#closed || isLasting(), deadline - clock.now(), 5)
    this.#assertUp()
  }

  write<T>(task: Task<T>): Promise<T> {
    return this.#inTurn(this.#writer, task)
  }

  read<T>(task: Task<T>): Promise<T> {
    return this.#inTurn(this.#reader, task)
  }

  /** One more connection to take turns on. It is dialled by its first task. */
  spare(): <T>(task: Task<T>) => Promise<T> {
    const line = this.#newLine()
    return (task) => this.#inTurn(line, task)
  }

  /** Something is being committed, which a failover could undo. */
  wrote(): void {
    this.#wroteAt = this.#context.clock.now()
  }

  close(): void {
    this.#closed = true
    this.#tending.cancel()
    this.#redial?.cancel()
    this.#hangUp()
  }

  #newLine(): Line {
    this.#lines.push({ link: undefined, last: Promise.resolve(), tasks: 0 })
    return this.#lines.at(-1)!
  }

  #hangUp(): void {
    for (const line of this.#lines) detach(line)?.close()
  }

  get #isWatching(): boolean {
    return this.#context.clock.now() - this.#wroteAt < WATCH_MS
  }

  #assertUp(): void {
    if (this.#closed) throw closedError()
    if (this.session) return
    throw this.failure ?? new HotlaneError('STORE_UNAVAILABLE', `not connected to ${this.target.place} yet`)
  }

  #inTurn<T>(line: Line, task: Task<T>): Promise<T> {
    line.tasks++
    const done = line.last.then(async () => {
      try {
        const result = await task(await this.#linkOf(line))
        this.#setbacks = 0
        return result
      } finally {
        line.tasks--
      }
    })
    line.last = done.catch(() => {})
    return done
  }

  async #linkOf(line: Line): Promise<Link> {
    this.#assertUp()
    const { link } = line
    if (link && (await link.isAlive())) return link
    try {
      this.#assertUp()
      if (this.#pause && this.#context.clock.now() < this.#pause.until) throw this.#pause.error
      return await this.#dial(line)
    } catch (error) {
      // Counts can go on over a connection that is open, though no other can be made.
      if (this.session && !this.#writer.link) this.#goDown()
      throw error
    }
  }

  async #dial(line: Line): Promise<Link> {
    // After a failover, the older connections may lead to the server that was deposed.
    if (line === this.#writer) this.#hangUp()
    const link = await Link.connect(this.target, this.#context).catch((thrown: unknown) => {
      throw this.#setBack(toHotlaneError(thrown))
    })
    if (this.#closed) {
      link.close()
      throw closedError()
    }
    this.#lastingSetbacks = 0
    link.onEnd = (cause) => line.link === link && this.#ended(line, cause)
    detach(line)?.close()
    return (line.link = link)
  }

  #ended(line: Line, cause: unknown): void {
    detach(line)
    if (line !== this.#writer && (line === this.#reader || !isRefusal(cause, 'read-only'))) return
    this.#hangUp()
    if (isRefusal(cause, 'read-only')) {
      this.#setBack(cause)
      this.#goDown()
    } else if (this.session && this.#isWatching) this.#change({})
  }

  #setBack(error: HotlaneError): HotlaneError {
    const { clock, report } = this.#context
    const mayBlock = error instanceof BrokenHandshake && error.dialect === 'mysql'
    const waitMs =
      error.code === 'STORE_UNAVAILABLE' || isRefusal(error, 'read-only')
        ? clock.backoffMs(this.#setbacks++, OUTAGE_BACKOFF_MS)
        : clock.backoffMs(HEAD_START + this.#lastingSetbacks++, mayBlock ? HANDSHAKE_BACKOFF_MS : LASTING_BACKOFF_MS)
    this.#pause = { error, until: clock.now() + waitMs }
    if (!this.#closed) report(error)
    return error
  }

  #goDown(): void {
    if (this.#closed) return
    const [{ clock }, { error, until }] = [this.#context, this.#pause!]
    this.#redial?.cancel()
    this.#redial = clock.after(until - clock.now(), () => void this.#comeUp())
    this.#change(undefined, error)
  }

  async #comeUp(): Promise<void> {
    try {
      await this.#dial(this.#writer)
    } catch {
      return this.#goDown()
    }
    this.#pause = undefined
    this.#change({})
  }

  #closeIdle(): void {
    for (const line of this.#lines) if (line.tasks === 0 && (line.link?.quietMs ?? 0) >= IDLE_MS) detach(line)?.close()
  }

  #change(session: object | undefined, failure?: HotlaneError): void {
    this.session = session
    this.failure = failure
    for (const watcher of this.#watchers) watcher()
  }
}

/** Takes the link away, so that its end means nothing more. */
function detach(line: Line): Link | undefined {
  const { link } = line
  line.link = undefined
  return link
}
