import type { Clock } from '../../base/clock.js'
import { HotlaneError, toPlain } from '../../base/errors.js'
import { OWNER_SEAT } from '../shared/control.js'
import type { ErrorNotice } from '../shared/protocol.js'
import type { ThreadPort } from './thread-port.js'

const WINDOW_MS = 5000
const MAX_PER_CODE = 20

/** Sends background errors to the threads that listen, each message once per window, so an outage is no flood. */
export class ErrorReporter {
  readonly listening = new Set<ThreadPort>()
  readonly #clock: Clock
  readonly #threads: () => ThreadPort[]
  readonly #recent = new Map<string, Set<string>>()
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
    if (messages.has(error.message) || messages.size >= MAX_PER_CODE) return
    this.#recent.set(kind, messages.add(error.message))
    const notice: ErrorNotice = { error, heard: this.listening.size > 0 }
    for (const thread of this.#threads()) {
      if (thread.seat === OWNER_SEAT || this.listening.has(thread)) thread.notify('engine', notice)
    }
  }
}
