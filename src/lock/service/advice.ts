import { hash, randomUUID } from 'node:crypto'
import { HotlaneError } from '../../base/errors.js'

/** Starts every value that hotlane puts in a lock's key. */
const MARK = 'hl1:'

/** Names the unsafe set-ups that show only while locks are in use, each of them once. */
export class Advice {
  readonly #stamp: string
  readonly #restartGuardMs: number
  readonly #report: (error: HotlaneError) => void
  readonly #given = new Set<string>()

  constructor(prefix: string, restartGuardMs: number, report: (error: HotlaneError) => void) {
    this.#stamp = `${MARK}${hash('sha1', prefix).slice(0, 8)}:`
    this.#restartGuardMs = restartGuardMs
    this.#report = report
  }

  /** A random value for one attempt, by which `checkHolder` in another engine can tell this one's prefix. */
  newValue(): string {
    return this.#stamp + randomUUID()
  }

  /** A lock's key has no prefix, but its fencing counter and its queue do. */
  checkHolder(value: string): void {
    if (!value.startsWith(MARK) || value.startsWith(this.#stamp)) return
    this.#give(
      'prefix',
      'an engine with another prefix takes the same lock. They exclude each other, but share neither ' +
        'fencing tokens nor a queue; give them one prefix, or different lock keys',
    )
  }

  checkTtl(ttlMs: number): void {
    if (this.#restartGuardMs === 0 || ttlMs <= this.#restartGuardMs) return
    this.#give(
      'locks.restartGuard',
      `a restarted node votes again after ${this.#restartGuardMs} ms, while a lock with a ttl of ${ttlMs} ms ` +
        'may still be held; raise it above the longest ttl',
    )
  }

  #give(option: string, text: string): void {
    if (this.#given.has(option)) return
    this.#given.add(option)
    this.#report(new HotlaneError('INVALID_ARGUMENT', `${option}: ${text}`))
  }
}
