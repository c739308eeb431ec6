import type { Result } from '../../../sql/driver.js'
import { isRefusal, type Link, Refusal } from '../../../sql/link.js'

const UNDO = 'ROLLBACK TO SAVEPOINT step'

/**
 * Runs statements within a transaction so that each step can be undone alone. A step is all that has run since the last
 * `keep` or `undo`. Unless it is `isolating` it sets no savepoint, and a failure is thrown, to end the transaction.
 *
 * An undo travels with the next statement, which saves a round trip for each row that fails. A `keep` cannot: PostgreSQL
 * runs nothing of a text that it cannot decode, and the undo after that would take the kept step with it.
 */
export class Steps {
  readonly isolating: boolean
  readonly #link: Link
  #undone = false

  constructor(link: Link, isolating: boolean) {
    this.#link = link
    this.isolating = isolating
  }

  async begin(): Promise<void> {
    if (this.isolating) await this.#link.query('SAVEPOINT step')
  }

  /** Resolves to each statement's result, or to the refusal for which the step has been undone. */
  async run(statements: string[]): Promise<Result[] | Refusal> {
    const first = this.#undone ? [UNDO] : []
    this.#undone = false
    try {
      return (await this.#link.query([...first, ...statements].join('; '))).slice(first.length)
    } catch (error) {
      if (!this.isolating || !(error instanceof Refusal) || !this.#link.open) throw error
      // InnoDB may have ended the whole transaction.
      if (isRefusal(error, 'conflict', 'locked')) await this.#link.query(UNDO).catch(() => Promise.reject(error))
      else this.#undone = true
      return error
    }
  }

  undo(): void {
    this.#undone = true
  }

  async keep(): Promise<void> {
    if (this.isolating) await this.#close('; SAVEPOINT step')
  }

  async end(): Promise<void> {
    if (this.isolating) await this.#close('')
  }

  async #close(next: string): Promise<void> {
    await this.#link.query(`${this.#undone ? `${UNDO}; ` : ''}RELEASE SAVEPOINT step${next}`)
    this.#undone = false
  }
}
