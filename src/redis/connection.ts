import { createRequire } from 'node:module'
import type { Redis, RedisOptions } from 'ioredis'
import type { Clock, Timer } from '../base/clock.js'
import { HotlaneError, messageOf } from '../base/errors.js'
import { isUnnamedDenial, nameDenial } from './denial.js'
import { type Info, parseInfo, serverIdOf, shortfallOf, UPGRADE } from './product.js'
import type { Argument, Request, Script } from './script.js'
import { placeOf } from './shared/target.js'
import { Watchdog } from './watchdog.js'
import type * as IoRedis from 'ioredis'

export interface ConnectionOptions {
  clock: Clock
  options: () => Promise<RedisOptions>
  /** Whether the server is expected to be a Cluster node. */
  cluster: boolean
  /** A server that owes a reply and stays silent this long is given up, and dialled again. */
  timeoutMs: number
  /** Pings a quiet server, so that its silence is noticed with nothing to send. */
  heartbeat?: boolean
  /** It is an application thread's, so it keeps that thread alive only while a reply is owed. */
  direct?: boolean
  /** The connection came up, went down, or failed to come up. */
  onChange: () => void
  onMessage?: (channel: string, message: string) => void
}

/** One stay on one server. A new object after every reconnect, so identity tells that something may have changed. */
export interface Session {
  /** See `serverIdOf`. Empty where the user may not run INFO. */
  serverId: string
  /** When the server started, by `clock.now()`. Never earlier than the truth. */
  startedAtMs: number
}

export interface Terms {
  /** It may be sent again after a lost reply. Only a request that is not can end in OUTCOME_UNKNOWN. */
  repeatable?: boolean
  /** The longest wait for a reply from a server that shows life. Left out, a slow link is waited for. */
  replyWithinMs?: number
}

/** A request that awaits its reply. */
interface Wait {
  /** The watchdog's `silentMs` and `owedMs` at which its sender gives up. */
  readonly untilMs: number
  readonly untilOwedMs: number
  readonly reject: (error: Error) => void
}

/** A request's time is up, though its connection stands. */
export class Overdue extends HotlaneError {}

/** Redis answered with an error. `reason` is its first word, such as OOM or MOVED. */
export class Refusal extends HotlaneError {
  readonly reply: string
  readonly reason: string

  constructor(server: string, reply: string, explanation: string = reply) {
    super('STORE_REJECTED', `Redis at ${server} refused: ${explanation}`)
    this.reply = reply
    this.reason = reply.split(' ', 1)[0]
  }
}

/** hotlane owns retries and deadlines: left to itself, ioredis sends a command again after a lost reply. */
const OVERRIDES: RedisOptions = {
  lazyConnect: true,
  retryStrategy: null,
  reconnectOnError: null,
  enableOfflineQueue: false,
  autoResendUnfulfilledCommands: false,
  enableAutoPipelining: false,
  enableReadyCheck: false,
  commandTimeout: undefined,
  maintNotifications: 'disabled',
  disableClientInfo: true,
  stringNumbers: false,
  keyPrefix: '',
  monitor: false,
  disconnectTimeout: 0,
  protocol: 2,
  // ioredis goes on in database 0 when SELECT fails, so the handshake selects.
  db: 0,
  sentinelRetryStrategy: () => null,
  sentinelReconnectStrategy: () => 1000,
}
const PLAIN_PRIMARY = '; if the primary has no TLS, set tls: false'
/** The sections of INFO that tell of eviction and replicas. */
const VITALS = ['memory', 'stats', 'replication']
const MAX_BACKOFF_MS = 250
const MIN_DIAL_MS = 1000

/** Loaded by the first connection: it is a third of an engine's start, and the embedded store has no use for it. */
let ioredis: typeof IoRedis

/** One socket to one server, dialled again for as long as it takes. Each request is sent at most once. */
export class Connection {
  /** Where it last dialled, without credentials. */
  name = 'an unresolved address'
  /** Undefined while the connection is down. */
  session: Session | undefined
  /** Why it is down. Undefined while it is up, and before the first dial ends. */
  failure: HotlaneError | undefined
  /** Requests sent and not yet answered. */
  unanswered = 0
  /** Times it has gone down or failed to come up since it was last up. */
  setbacks = 0
  /** The `silentMs` with which it last went down. */
  lastSilentMs = 0
  /** How long requests have been retried in vain since one last succeeded. The client keeps it. */
  failingMs = 0
  /** What the server last said of itself. It stays while the connection is down. */
  info: Info = {}
  /** Called when `readInfo` has renewed that. */
  onInfo: (() => void) | undefined

  readonly #options: ConnectionOptions
  readonly #scripts = new Set<Script>()
  readonly #waits = new Set<Wait>()
  /** While a suspect socket is pinged: what waits for the verdict, in order. */
  #held: (() => void)[] | undefined
  #watchdog: Watchdog | undefined
  #redis: Redis | undefined
  #redial: Timer | undefined
  #corked = false
  /** Set once a write has met a replica. One that is dialled again is then an outage, and not dropped by every write. */
  #needsPrimary = false
  #closed = false

  constructor(options: ConnectionOptions) {
    ioredis ??= createRequire(import.meta.url)('ioredis') as typeof IoRedis
    this.#options = options
    void this.#dial()
  }

  /** Whether it is up, and the server has not been silent for most of `timeoutMs`. */
  get responsive(): boolean {
    return this.#watchdog?.responsive ?? false
  }

  /** How long a reply has been owed with no sign of life, leaving out pauses of this process. 0 if none is owed. */
  get silentMs(): number {
    return this.#watchdog?.silentMs ?? 0
  }

  /** The server's last sign of life, by `clock.now()`. Part of a request or reply is one. 0 while it is down. */
  get heardAt(): number {
    return this.#watchdog?.aliveAt ?? 0
  }

  /**
   * Rejects with STORE_UNAVAILABLE if nothing was sent, a Refusal, or OUTCOME_UNKNOWN if the connection ended or
   * `silentMs` reached `untilMs`. A request that is not `repeatable` is kept off a socket that may be dead.
   */
  send(request: Request, asking: boolean = false, terms: Terms = {}, untilMs: number = Infinity): Promise<unknown> {
    const redis = this.#redis
    const watchdog = this.#watchdog
    if (!watchdog || !redis?.stream.writable) return Promise.reject(this.unavailable())
    if (!this.#held && watchdog.suspect) this.#probe(redis, watchdog)
    return new Promise((resolve, reject) => {
      const wait = { untilMs, untilOwedMs: watchdog.owedMs + (terms.replyWithinMs ?? Infinity), reject }
      const settle = (outcome: unknown): void => {
        this.#waits.delete(wait)
        resolve(outcome)
      }
      // In a later microtask, so that the replies before it are acted on first.
      const fail = (error: Error): void => {
        const recovery = Promise.resolve().then(() => this.#recover(redis, request, error, resend))
        // If the wait has run out, `resolve` ignores it, and its rejection would end the thread.
        recovery.catch(() => {})
        settle(recovery)
      }
      const resend = (): Promise<unknown> => this.send(request, asking, terms, untilMs)
      this.#waits.add(wait)
      if (!this.#held || (terms.repeatable && this.#held.length === 0)) {
        return this.#write(redis, watchdog, request, asking, settle, fail)
      }
      this.#held.push(() => {
        if (!this.#waits.has(wait)) return
        if (watchdog === this.#watchdog) this.#write(redis, watchdog, request, asking, settle, fail)
        else settle(Promise.reject(this.unavailable()))
      })
    })
  }

  /** Renews `info`, unless the server withheld INFO when this connection began. It fails as `send` does. */
  async readInfo(): Promise<Info> {
    if (Object.keys(this.info).length === 0) return this.info
    this.info = parseInfo((await this.send({ args: ['info', ...VITALS] })) as string)
    this.onInfo?.()
    return this.info
  }

  unavailable(): HotlaneError {
    return this.failure ?? new HotlaneError('STORE_UNAVAILABLE', `Redis at ${this.name} has not answered yet`)
  }

  close(): void {
    this.#closed = true
    this.#endSession()
    this.#redial?.cancel()
    this.#hangUp(this.#redis)
  }

  #write(
    redis: Redis,
    watchdog: Watchdog,
    { args, script, binary }: Request,
    asking: boolean,
    done: (reply: unknown) => void,
    fail: (error: Error) => void,
  ): void {
    // A lone request leaves at once. Those that follow it within the tick share a system call.
    if (this.unanswered > 0 || asking) this.#cork(redis)
    let askingError: Error | undefined
    if (asking) redis.call('asking').catch((error: Error) => (askingError = error))
    // Requests behind the first on the same socket find its script loaded.
    const loaded = script && this.#scripts.has(script)
    if (script && !loaded) this.#scripts.add(script)
    const name = script ? (loaded ? 'evalsha' : 'eval') : (args[0] as string)
    const rest = script ? [loaded ? script.sha : script.source, ...args] : args.slice(1)
    const bytes = sizeOf(rest)
    const answered = (): void => {
      this.unanswered--
      watchdog.answered(bytes)
    }
    this.unanswered++
    watchdog.sent(bytes)
    void (binary ? redis.callBuffer(name, rest) : redis.call(name, rest)).then(
      (reply) => (answered(), done(reply)),
      // Without ASKING, the node sends the request back to where it came from.
      (error: Error) => (answered(), fail((error.message.startsWith('MOVED') && askingError) || error)),
    )
  }

  /** Any answer clears a suspect socket, even a refusal. */
  #probe(redis: Redis, watchdog: Watchdog): void {
    const held: (() => void)[] = (this.#held = [])
    const askedAt = this.#options.clock.now()
    const release = (): void => {
      watchdog.acquit(askedAt)
      if (this.#held === held) this.#held = undefined
      for (const send of held) send()
    }
    this.#write(redis, watchdog, { args: ['ping'] }, false, release, release)
  }

  #endWaits({ silentMs, owedMs }: Watchdog): void {
    for (const wait of this.#waits) {
      if (wait.untilMs > silentMs && wait.untilOwedMs > owedMs) continue
      this.#waits.delete(wait)
      wait.reject(new Overdue('OUTCOME_UNKNOWN', `Redis at ${this.name} did not answer in time`))
    }
  }

  /** Sends a request again if the server only lacked its script, and otherwise says why it failed. */
  async #recover(redis: Redis, request: Request, error: Error, resend: () => Promise<unknown>): Promise<unknown> {
    if (!(error instanceof ioredis.ReplyError)) {
      throw new HotlaneError('OUTCOME_UNKNOWN', `Redis at ${this.name} did not answer before the connection ended`)
    }
    const refusal = new Refusal(this.name, error.message)
    if (refusal.reason === 'NOSCRIPT' && request.script) {
      this.#scripts.delete(request.script)
      return resend()
    }
    // A demoted primary keeps its clients; only a new dial finds its successor.
    if (refusal.reason === 'READONLY') {
      this.#needsPrimary = true
      this.#drop(redis, 'it is a replica')
    }
    if (!request.script || !isUnnamedDenial(refusal.reply)) throw refusal
    const right = await nameDenial((check) => this.send(check), refusal.reply, request.script, request.args)
    throw right ? new Refusal(this.name, refusal.reply, `NOPERM ${right}`) : refusal
  }

  #cork({ stream }: Redis): void {
    if (this.#corked) return
    this.#corked = true
    stream.cork()
    this.#options.clock.endOfTick(() => {
      this.#corked = false
      stream.uncork()
    })
  }

  #startSession(redis: Redis, session: Session, dialMs: number): void {
    const { clock, options, cluster, timeoutMs, heartbeat, direct } = this.#options
    this.#scripts.clear()
    this.setbacks = 0
    this.session = session
    this.failure = undefined
    this.#watchdog = new Watchdog({
      clock,
      socket: redis.stream,
      serverId: session.serverId,
      timeoutMs,
      dialMs,
      ping: heartbeat ? () => redis.ping() : undefined,
      dialWitness: () =>
        new Connection({ clock, options, cluster, timeoutMs, direct, heartbeat: true, onChange: () => {} }),
      onStep: () => this.#endWaits(this.#watchdog!),
      onDeath: (reason) => this.#drop(redis, reason),
    })
  }

  #endSession(): void {
    this.session = this.#held = undefined
    this.lastSilentMs = this.silentMs
    this.#watchdog?.close()
    this.#watchdog = undefined
  }

  async #dial(): Promise<void> {
    const { clock, timeoutMs, direct } = this.#options
    const startedAt = clock.now()
    const dialMs = Math.max(timeoutMs, MIN_DIAL_MS)
    const inTime = <T>(work: Promise<T>): Promise<T> =>
      clock.within(work, dialMs, () => new Error(`it was silent for ${dialMs} ms`), !direct)
    let redis: Redis | undefined
    let socketError: string | undefined
    let secured = false
    try {
      const options = await inTime(this.#options.options())
      if (this.#closed) return
      this.name = options.sentinels ? `the primary of ${options.name}` : placeOf(options)
      // A frozen Sentinel must not use up the whole dial.
      const sentinelMs = options.sentinels ? dialMs / (options.sentinels.length + 1) : dialMs
      const limits = { connectTimeout: sentinelMs, sentinelCommandTimeout: sentinelMs }
      // Only the service thread listens to the Sentinels, and it tells the other threads of a failover.
      redis = this.#redis = new ioredis.Redis({ ...options, ...limits, ...OVERRIDES, failoverDetector: !direct })
      secured = Boolean(options.sentinels && options.enableTLSForSentinelMode)
      redis.on('error', (error) => (socketError ??= messageOf(error)))
      if (direct) redis.once('connect', () => redis!.stream.unref())
      if (this.#options.onMessage) redis.on('message', this.#options.onMessage)
      const session = await inTime(this.#handshake(redis, options))
      if (this.#closed) return
      if (redis.status !== 'ready') throw new Error('the connection ended')
      redis.once('close', () => this.#drop(redis, socketError ?? 'the connection ended'))
      this.#startSession(redis, session, clock.now() - startedAt)
    } catch (error) {
      const reason = withoutArguments(socketError ?? messageOf(error))
      // A server without TLS takes the handshake for a command, and waits for its end or hangs up.
      const hint = secured && /silent|ETIMEDOUT|ECONNRESET|TLS|SSL/.test(reason) ? PLAIN_PRIMARY : ''
      return this.#drop(redis, reason + hint)
    }
    this.#options.onChange()
  }

  async #handshake(redis: Redis, { db, sentinels }: RedisOptions): Promise<Session> {
    await redis.connect()
    const info = redis.info().catch((error: Error) => {
      // An ACL or a managed service may withhold INFO.
      if (/^(NOPERM|ERR unknown)/.test(error.message)) return ''
      throw error
    })
    const [text] = await Promise.all([info, db ? redis.select(db) : undefined])
    const field = (name: string): string => new RegExp(`^${name}:(.*)$`, 'm').exec(text)?.[1] ?? ''
    if (field('loading') === '1') throw new Error('it is loading its data')
    if ((sentinels || this.#needsPrimary) && field('role') === 'slave') throw new Error('it is a replica')
    if (!this.#options.cluster && field('(?:redis|server)_mode') === 'cluster') {
      throw new Error('it is a Cluster node; name it as { cluster: [address] }')
    }
    const shortfall = await shortfallOf(parseInfo(text), (script) => redis.eval(script, 0))
    if (shortfall) throw new Error(`${shortfall}; ${UPGRADE}`)
    this.info = parseInfo(text)
    // Uptime is a difference of whole seconds, so it can overstate by one.
    const uptimeMs = Math.max(0, Number(field('uptime_in_seconds')) - 1) * 1000
    return {
      serverId: serverIdOf(parseInfo(text), this.#options.cluster),
      startedAtMs: this.#options.clock.now() - uptimeMs,
    }
  }

  #drop(redis: Redis | undefined, reason: string): void {
    if (this.#closed || redis !== this.#redis) return
    this.#redis = undefined
    this.#endSession()
    this.failure = new HotlaneError('STORE_UNAVAILABLE', `cannot reach Redis at ${this.name}: ${reason}`)
    this.#hangUp(redis)
    const { clock, direct } = this.#options
    this.#redial = clock.after(clock.backoffMs(this.setbacks++, MAX_BACKOFF_MS), () => void this.#dial())
    if (direct) this.#redial.unref()
    this.#options.onChange()
  }

  /** ioredis ends a socket that does not close by itself on a timer, which an application's test may have faked. */
  #hangUp(redis: Redis | undefined): void {
    redis?.disconnect()
    if (redis?.stream) this.#options.clock.after(1, () => redis.stream.destroy())
  }
}

/** About as many bytes as a request takes on the wire. */
function sizeOf(args: readonly Argument[]): number {
  let bytes = 16
  for (const arg of args) bytes += 8 + (typeof arg === 'number' ? 0 : arg.length)
  return bytes
}

/** A server that does not know a command quotes its arguments, and those of AUTH are the password. */
function withoutArguments(complaint: string): string {
  return complaint.replace(/, with args beginning with.*/s, '')
}
