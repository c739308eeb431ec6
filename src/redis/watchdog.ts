import type { Duplex } from 'node:stream'
import type { Clock, Timer } from '../base/clock.js'

/** A second connection to the same address, which does nothing but ping. */
interface Witness {
  readonly heardAt: number
  readonly session: { serverId: string } | undefined
  close(): void
}

interface WatchdogOptions {
  clock: Clock
  socket: Duplex
  serverId: string
  timeoutMs: number
  /** Left out, a server that owes nothing is asked nothing. */
  ping: (() => Promise<unknown>) | undefined
  dialWitness: () => Witness
  /** How long the socket took to come up, which is a few round trips. */
  dialMs: number
  /** `owedMs` has grown, and `silentMs` may have. */
  onStep: () => void
  /** The socket is to be given up. */
  onDeath: (reason: string) => void
}

/** Silence is counted in ticks, not read off a clock, so that a pause of this process is not blamed on Redis. */
const TICKS_PER_TIMEOUT = 10
/** The silence after which an idle server is pinged, and a witness is dialled for a busy one. */
const ASK_TICKS = 2
/** The slowest link that is waited for: 16 kB/s. */
export const MIN_BYTES_PER_MS = 16
/** `silentMs` grows in steps of this size. What a step takes beyond the longest is a pause of this process. */
const STEP_MS = 10
export const LONGEST_STEP_MS = 50
/** Load balancers and serverless hosts drop sockets that nobody has used for a while, and send no reset. */
const UNWATCHED_MS = 2000

/**
 * The one judge of silence. It tells a slow link from a silent server and a dead socket, for one socket. There are three signs of life:
 *
 * - Bytes arrive.
 * - The kernel takes more of a write that it had no room for, so the other end has taken some.
 * - The server answers a witness. Kernels and proxies buffer megabytes, so a large request can be on its way for
 *   many seconds with neither other sign. A witness cannot tell that this one socket is dead, so it is believed only
 *   for as long as the unanswered requests could take on the slowest link.
 *
 * A socket is `suspect` if it has lain idle, or its thread has stood still. If such a socket stays silent while its
 * server answers a witness, it is dead, and is given up long before `timeoutMs`.
 */
export class Watchdog {
  /** How long a request has been owed its reply, with no sign of life. */
  silentMs = 0
  /** For how long in all a reply has been owed. */
  owedMs = 0
  /** The last sign of life, by `clock.now()`. */
  aliveAt = 0
  readonly #options: WatchdogOptions
  readonly #tickMs: number
  readonly #timer: Timer
  /** The size of the unanswered requests. */
  #owedBytes = 0
  #measuring = false
  /** Up to when `silentMs` is counted. Undefined after a sign of life. */
  #measuredAt: number | undefined
  #pinging = false
  /** Bytes that are read from a suspect socket may have waited in the kernel since before it was dropped. */
  #doubted = false
  /** Ticks since the last sign of life. */
  #quietTicks = 0
  /** Those of them in which a reply was owed. */
  #owingTicks = 0
  /** Ticks in which a reply was owed, since the socket itself last moved. */
  #stillTicks = 0
  #backlogBytes = 0
  #witness: Witness | undefined
  #witnessedAt = 0

  constructor(options: WatchdogOptions) {
    this.#options = options
    this.#tickMs = options.timeoutMs / TICKS_PER_TIMEOUT
    this.#timer = options.clock.every(this.#tickMs, () => this.#tick()).unref()
    options.socket.on('data', () => {
      this.#doubted = this.suspect
      this.#moved()
    })
    this.#alive()
  }

  /** Turns false a tick early, so that it does within `timeoutMs` even if timers run late. */
  get responsive(): boolean {
    return this.#owingTicks === 0 || this.#quietTicks < TICKS_PER_TIMEOUT - 1
  }

  get suspect(): boolean {
    return this.#doubted || this.#options.clock.now() - this.aliveAt - this.silentMs > UNWATCHED_MS
  }

  /** A ping that was sent on the suspect socket at `askedAt` has been answered. */
  acquit(askedAt: number): void {
    if (this.#options.clock.now() - askedAt < UNWATCHED_MS) this.#doubted = false
  }

  sent(bytes: number): void {
    this.#owedBytes += bytes
    if (!this.#measuring) void this.#measure()
  }

  answered(bytes: number): void {
    this.#owedBytes -= bytes
  }

  close(): void {
    this.#timer.cancel()
    this.#owedBytes = 0
    this.#dismissWitness()
  }

  #moved(): void {
    this.#stillTicks = 0
    this.#dismissWitness()
    this.#alive()
  }

  #alive(): void {
    this.#quietTicks = this.#owingTicks = this.silentMs = 0
    this.#measuredAt = undefined
    this.aliveAt = this.#options.clock.now()
  }

  /**
   * A step counts only once the socket has been read after it, since the reply may be waiting there. Its timer is what
   * keeps an application's thread alive while a reply is owed.
   */
  async #measure(): Promise<void> {
    const { clock } = this.#options
    for (this.#measuring = true; this.#owedBytes > 0;) {
      const startedAt = clock.now()
      await clock.sleep(STEP_MS)
      const [since, at] = [this.#measuredAt, clock.now()]
      this.#measuredAt = at
      const witnessed = this.#witness?.session !== undefined
      await clock.nextTurn()
      if (this.#owedBytes <= 0) break
      if (since !== undefined && this.#measuredAt === at) this.silentMs += Math.min(at - since, LONGEST_STEP_MS)
      this.owedMs += Math.min(clock.now() - startedAt, LONGEST_STEP_MS)
      this.#options.onStep()
      if (!this.suspect || this.silentMs < Math.min(this.#options.dialMs + STEP_MS, this.#tickMs)) continue
      if (witnessed) this.#options.onDeath('the socket had been dropped')
      else this.#witness ??= this.#options.dialWitness()
    }
    this.#measuring = false
    this.#measuredAt = undefined
  }

  #tick(): void {
    const backlogBytes = backlogOf(this.#options.socket)
    if (this.#backlogBytes > 0 && backlogBytes !== this.#backlogBytes) this.#moved()
    this.#backlogBytes = backlogBytes
    this.#consultWitness()
    this.#quietTicks++
    if (this.#owedBytes > 0 || this.#pinging) {
      this.#stillTicks++
      if (++this.#owingTicks > TICKS_PER_TIMEOUT)
        this.#options.onDeath(`it was silent for ${this.#options.timeoutMs} ms`)
    } else if (this.#quietTicks >= ASK_TICKS) {
      void this.#ping()
    }
  }

  #dismissWitness(): void {
    this.#witness?.close()
    this.#witness = undefined
  }

  #consultWitness(): void {
    if (this.suspect) return
    const mayBeInTransit = this.#stillTicks * this.#tickMs < this.#owedBytes / MIN_BYTES_PER_MS
    if (!mayBeInTransit) {
      this.#dismissWitness()
    } else if (this.#stillTicks >= ASK_TICKS - 1) {
      const { heardAt, session } = (this.#witness ??= this.#options.dialWitness())
      if (heardAt > this.#witnessedAt && session?.serverId === this.#options.serverId) this.#alive()
      this.#witnessedAt = heardAt
    }
  }

  async #ping(): Promise<void> {
    this.#pinging = true
    // A refusal is a sign of life too.
    await this.#options.ping?.().catch(() => {})
    this.#pinging = false
  }
}

/** What the kernel has yet to take of the current write. It is not public, but Node's own socket timeout reads it. */
function backlogOf(socket: Duplex): number {
  return (socket as { _handle?: { writeQueueSize?: number } | null })._handle?.writeQueueSize ?? 0
}
