import { checkChoice, invalid } from '../base/check.js'
import type { Clock } from '../base/clock.js'
import { HotlaneError, messageOf } from '../base/errors.js'
import type { Client, Dial, Driver, Reason, Result, Row } from './driver.js'
import { mysql } from './mysql.js'
import { postgres } from './postgres.js'
import { type Dialect, DIALECTS, type Target } from './shared/target.js'
import { tlsRemedy } from './tls.js'

export const DRIVERS: Record<Dialect, Driver> = { postgres, mysql }

/** A statement may wait a second for a lock, and its answer should come before the link is given up. */
const MIN_PATIENCE_MS = 2000
/** A connection that has been quiet for longer may have been dropped without a word, as while a process was frozen. */
const FRESH_MS = 1000
const MAX_PING_MS = 1000

/** The server answered with an error, so the statement has not taken effect. */
export class Refusal extends HotlaneError {
  readonly reason: Reason
  /** The server's own words. */
  readonly reply: string

  constructor(place: string, reason: Reason, reply: string) {
    super('STORE_REJECTED', `${place} refused: ${reply}`)
    this.reason = reason
    this.reply = reply
  }
}

/** This side gave up a login, as for a certificate that it does not trust. */
export class BrokenHandshake extends HotlaneError {
  readonly dialect: Dialect

  constructor(target: Target, dialect: Dialect, cause: Error) {
    const remedy = /public key/i.test(cause.message) ? '' : `; ${tlsRemedy(target)}`
    super('STORE_REJECTED', `cannot connect to ${target.place}: ${messageOf(cause)}${remedy}`)
    this.dialect = dialect
  }
}

export function isRefusal<R extends Reason>(error: unknown, ...reasons: R[]): error is Refusal & { reason: R } {
  return error instanceof Refusal && reasons.includes(error.reason as R)
}

interface LinkContext {
  clock: Clock
  timeoutMs: number
}

/** One connection, from its login to its end. It sends each statement once, and waits only so long for an answer. */
export class Link {
  readonly target: Target
  readonly dialect: Dialect
  /** As the server gives it, such as '10.11.6-MariaDB'. */
  version = ''
  open = true
  /** Called once it is closed, by either side. */
  onEnd: ((cause: unknown) => void) | undefined
  readonly #clock: Clock
  readonly #patienceMs: number
  readonly #pingMs: number
  readonly #client: Client
  /** When the last statement ended, by both clocks: the steady one may stand still while a machine is suspended. */
  #heardAt = { now: 0, date: 0 }
  #abort: ((error: unknown) => void) | undefined

  /** Rejects with STORE_UNAVAILABLE, or with another code if the cause has to be mended. */
  static async connect(target: Target, context: LinkContext): Promise<Link> {
    const late = (): Error => new Error('it did not return in time')
    try {
      const { dialect, ...dial } =
        target.kind === 'server'
          ? { dialect: target.dialect, ...DRIVERS[target.dialect].dialOf(target) }
          : await context.clock.within(callModule(target.url), Math.max(context.timeoutMs, MIN_PATIENCE_MS), late)
      return await new Link(target, dialect, dial, context).#logIn()
    } catch (error) {
      if (error instanceof HotlaneError) throw error
      throw new HotlaneError('STORE_UNAVAILABLE', `cannot connect to ${target.place}: ${messageOf(error)}`)
    }
  }

  private constructor(target: Target, dialect: Dialect, dial: Dial, { clock, timeoutMs }: LinkContext) {
    this.target = target
    this.dialect = dialect
    this.#clock = clock
    this.#patienceMs = Math.max(timeoutMs, MIN_PATIENCE_MS)
    this.#pingMs = Math.min(this.#patienceMs / 4, MAX_PING_MS)
    this.#client = DRIVERS[dialect].create(dial, (error) => this.close(error))
  }

  get quietMs(): number {
    return Math.max(this.#clock.now() - this.#heardAt.now, this.#clock.date() - this.#heardAt.date)
  }

  /** Finds out early in a call whether the connection still leads anywhere, and closes it if not. */
  async isAlive(): Promise<boolean> {
    if (this.open && this.quietMs > FRESH_MS) {
      const late = (): Error => new Error('it did not answer after lying idle')
      await this.#clock.within(this.query('SELECT 1'), this.#pingMs, late).catch((error) => this.close(error))
    }
    return this.open
  }

  /** One result for each statement. Rejects with a Refusal, or with OUTCOME_UNKNOWN if no answer came. One at a time. */
  async query(text: string): Promise<Result[]> {
    const { place } = this.target
    if (!this.open) throw new HotlaneError('STORE_UNAVAILABLE', `the connection to ${place} has ended`)
    try {
      return await this.#bounded(this.#client.query(text))
    } catch (error) {
      const reason = this.#reasonOf(error)
      const refusal = reason && new Refusal(place, reason, messageOf(error))
      // After a failover the same name may lead to a server that takes writes.
      if (reason === undefined || reason === 'read-only') this.close(refusal)
      throw refusal ?? new HotlaneError('OUTCOME_UNKNOWN', `no answer from ${place}: ${messageOf(error)}`)
    } finally {
      this.#heard()
    }
  }

  /** Those of the last statement. */
  async rows(text: string): Promise<Row[]> {
    return (await this.query(text)).at(-1)!.rows
  }

  close(cause: unknown = new Error('the connection was closed')): void {
    if (!this.open) return
    this.open = false
    this.#abort?.(cause)
    this.#client.destroy()
    this.onEnd?.(cause)
  }

  async #logIn(): Promise<this> {
    try {
      await this.#bounded(this.#client.connect())
      this.version = (await this.#bounded(this.#client.query(DRIVERS[this.dialect].greeting))).at(-1)!.rows[0][0]!
      this.#heard()
      return this
    } catch (error) {
      this.close()
      if (this.#reasonOf(error) === 'login') throw new Refusal(this.target.place, 'login', messageOf(error))
      const isBroken = error instanceof Error && DRIVERS[this.dialect].brokeHandshake(error)
      throw isBroken ? new BrokenHandshake(this.target, this.dialect, error) : error
    }
  }

  #heard(): void {
    this.#heardAt = { now: this.#clock.now(), date: this.#clock.date() }
  }

  #bounded<T>(answer: Promise<T>): Promise<T> {
    const ending = new Promise<T>((resolve, reject) => {
      this.#abort = reject
      answer.then(resolve, reject)
    })
    return this.#clock.within(ending, this.#patienceMs, () => new Error(`it was silent for ${this.#patienceMs} ms`))
  }

  #reasonOf(error: unknown): Reason | undefined {
    return error instanceof Error ? DRIVERS[this.dialect].reasonOf(error) : undefined
  }
}

async function callModule(url: string): Promise<{ dialect: Dialect; options: object }> {
  type Result = { dialect?: unknown; options?: unknown } | undefined
  try {
    const { default: load } = (await import(url)) as { default: () => Result | Promise<Result> }
    const { dialect, options } = (await load()) ?? {}
    if (typeof options !== 'object' || options === null) throw new TypeError('it returned no options')
    return { dialect: checkChoice('dialect', dialect, DIALECTS), options }
  } catch (error) {
    throw invalid('sql.module', `the default export of ${url} must return { dialect, options }: ${messageOf(error)}`)
  }
}
