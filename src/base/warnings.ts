import { invalid } from './check.js'
import { hasCode, type HotlaneError } from './errors.js'

const MAX_REMEMBERED = 10_000

/** Raises `error` events for what fails no call, and so would go unseen. */
export class Warnings {
  readonly #told = new Set<string>()
  readonly #report: (error: HotlaneError) => void

  constructor(report: (error: HotlaneError) => void) {
    this.#report = report
  }

  /** Says that an option is mistaken or has no effect, once for each `subject`. */
  once(option: string, why: string, subject: string = why): void {
    const text = `${option}: ${subject}`
    if (this.#told.has(text)) return
    if (this.#told.size === MAX_REMEMBERED) this.#told.clear()
    this.#told.add(text)
    this.#report(invalid(option, why))
  }

  /** For a call to the service that its caller can do without. Services absorb outages, so this is a bug or the end. */
  readonly failed = (error: HotlaneError): undefined => {
    if (!hasCode(error, 'CLOSED')) this.#report(error)
    return undefined
  }
}
