import { coalesce } from '../../base/coalesce.js'
import { closedError, HotlaneError, messageOf } from '../../base/errors.js'
import { FrameBuilder } from './frame-builder.js'
import { LogRecorder } from './log-recorder.js'

/** Adds to a dead engine's log while it is being sent. Nobody waits for those counts, so none leaves without the disk. */
export class AdoptedLog extends LogRecorder {
  /** What the disk said, once it has failed. */
  failure: unknown
  protected override builder: FrameBuilder | undefined = new FrameBuilder()

  /** To be called only once the dead engine's own batches are acknowledged, which are older. */
  noteClock(storeMs: number): void {
    this.next()?.add(['clock', storeMs])
  }

  secured(): Promise<void> {
    return this.sync()
  }

  readonly sync = coalesce(async () => {
    this.write()
    if (this.builder) await this.file.sync().catch((error: unknown) => this.fail(error))
    if (this.failure)
      throw new HotlaneError('JOURNAL_FAILED', `cannot write to an adopted journal: ${messageOf(this.failure)}`)
    if (!this.builder) throw closedError()
  })

  /** Resolves once the file is closed. */
  async end(): Promise<void> {
    this.write()
    this.builder = undefined
    await this.sync().catch(() => {})
    this.file.close()
  }

  protected fail(error: unknown): void {
    this.failure ??= error
    this.builder = undefined
  }
}
