import { Amounts } from '../../base/amounts.js'
import type { Clock, Timer } from '../../base/clock.js'
import { HotlaneError, type PlainError, toPlain } from '../../base/errors.js'
import { OWNER_SEAT } from '../shared/control.js'
import type { ErrorNotice } from '../shared/protocol.js'
import type { ThreadPort } from './thread-port.js'

const WINDOW_MS = 5000
const MAX_PER_CODE = 20

/** Errors that were held back and list counts. They leave as one, with the first one's words. */
interface Held {
  first: PlainError
  /** How many had other words. */
  others: number
  amounts: Amounts
}

/**
 * Sends background errors to the threads that listen, each message once per window, so an outage is no flood.
 * The counts of those that it holds back follow when the window ends.
 */
export class ErrorReporter {
  readonly listening = new Set<ThreadPort>()
  readonly #clock: Clock
  readonly #threads: () => ThreadPort[]
  readonly #recent = new Map<string, Set<string>>()
  readonly #held = new Map<string, Held>()
  #releasing: Timer | undefined
  #windowEndsAt = 0

  constructor(clock: Clock, threads: () => ThreadPort[]) {
    this.#clock = clock
    this.#threads = threads
  }

  readonly report = (cause: unknown): void => {
    const error = toPlain(cause)
    if (this.#clock.now() > this.#windowEndsAt) {
      this.#recent.clear()
      this.#windowEndsAt = this.#clock.now() + WINDOW_MS
    }
    // Bugs have an allowance of their own, which an outage cannot use up.
    const kind = cause instanceof HotlaneError ? error.code : 'bug'
    const messages = this.#recent.get(kind) ?? new Set()
    if (messages.has(error.message)) return this.#hold(`${kind} ${error.message}`, error)
    // Counts that are set aside may yet land, so a listener must not find them in one list with those that are gone.
    if (messages.size >= MAX_PER_CODE) return this.#hold(`${kind} ${error.message.startsWith('set aside')}`, error)
    this.#recent.set(kind, messages.add(error.message))
    this.#send(error)
  }

  /** Sends the counts that were held back, as it must before the engine ends. */
  readonly release = (): void => {
    this.#releasing?.cancel()
    this.#releasing = undefined
    for (const { first, others, amounts } of this.#held.values()) {
      const message = others === 0 ? first.message : `${first.message} (and ${others} more with this code)`
      this.#send({ ...first, message, counts: amounts.counts, omitted: amounts.omitted })
    }
    this.#held.clear()
  }

  #hold(key: string, error: PlainError): void {
    if (!error.counts) return
    const held = this.#held.get(key) ?? { first: error, others: 0, amounts: new Amounts() }
    if (error.message !== held.first.message) held.others++
    held.amounts.add(error.counts, error.omitted)
    this.#held.set(key, held)
    this.#releasing ??= this.#clock.after(this.#windowEndsAt - this.#clock.now(), this.release)
  }

  #send(error: PlainError): void {
    const notice: ErrorNotice = { error, heard: this.listening.size > 0 }
    for (const thread of this.#threads()) {
      if (thread.seat === OWNER_SEAT || this.listening.has(thread)) thread.notify('engine', notice)
    }
  }
}
