import { HotlaneError, type PlainError, toPlain } from '../../base/errors.js'
import { OWNER_SEAT } from '../shared/control.js'
import type { Line } from './thread-registry.js'

/** `heard`: some attached thread has a listener, so the creating thread need not warn. */
export interface ErrorNotice {
  error: PlainError
  heard: boolean
}

const WINDOW_MS = 5000
const MAX_PER_CODE = 20

/** Sends background errors to the threads that listen, each message once per window, so an outage is no flood. */
export class Alarm {
  readonly listening = new Set<Line>()
  readonly #lines: () => Line[]
  readonly #recent = new Map<string, Set<string>>()
  #windowEndsAt = 0

  constructor(lines: () => Line[]) {
    this.#lines = lines
  }

  readonly report = (cause: unknown): void => {
    const error = toPlain(cause)
    if (performance.now() > this.#windowEndsAt) {
      this.#recent.clear()
      this.#windowEndsAt = performance.now() + WINDOW_MS
    }
    // Bugs have an allowance of their own, which an outage cannot use up.
    const kind = cause instanceof HotlaneError ? error.code : 'bug'
    const messages = this.#recent.get(kind) ?? new Set()
    if (messages.has(error.message) || messages.size >= MAX_PER_CODE) return
    this.#recent.set(kind, messages.add(error.message))
    const notice: ErrorNotice = { error, heard: this.listening.size > 0 }
    for (const line of this.#lines()) {
      if (line.seat === OWNER_SEAT || this.listening.has(line)) line.notify('engine', notice)
    }
  }
}
