import { coalesce } from '../../base/coalesce.js'
import { closedError, HotlaneError, messageOf } from '../../base/errors.js'
import { Draft } from './draft.js'
import type { LogFile } from './log-file.js'
import { Recording } from './recording.js'

/** Adds to a dead engine's log while it is being sent. Nobody waits for those counts, so none leaves without the disk. */
export class AdoptedLog extends Recording {
  /** What the disk said, once it has failed. */
  failure: unknown
  readonly #file: LogFile

  constructor(file: LogFile) {
    super()
    this.#file = file
    this.draft = new Draft()
  }

  /** To be called only once the dead engine's own batches are acknowledged, which are older. */
  noteClock(storeMs: number): void {
    this.next()?.add(['clock', storeMs])
  }

  secured(): Promise<void> {
    return this.sync()
  }

  readonly sync = coalesce(async () => {
    this.write()
    if (this.draft) await this.#file.sync().catch((error: unknown) => this.#fail(error))
    if (this.failure)
      throw new HotlaneError('JOURNAL_FAILED', `cannot write to an adopted journal: ${messageOf(this.failure)}`)
    if (!this.draft) throw closedError()
  })

  /** Resolves once the file is no longer in use. */
  async end(): Promise<void> {
    this.write()
    this.draft = undefined
    await this.sync().catch(() => {})
  }

  protected write(): void {
    try {
      if (this.draft && !this.draft.empty) this.#file.append(this.draft.finish())
    } catch (error) {
      this.#fail(error)
    }
  }

  #fail(error: unknown): void {
    this.failure ??= error
    this.draft = undefined
  }
}
