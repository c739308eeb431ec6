import type { PlainId } from '../../base/count.js'
import type { Count } from '../../base/tally.js'
import type { Batch, CounterInfo } from '../batch.js'
import type { Event, EventLog } from '../events.js'
import type { Lane } from '../lane.js'
import type { Recorder } from '../settle.js'
import type { Folder } from '../shared/folder.js'
import type { JournalContext } from './context.js'
import type { FrameBuilder } from './frame-builder.js'
import { LogFile } from './log-file.js'

/** Turns what happens in an outbox into entries of a log. Those of one tick share a frame. */
export abstract class LogRecorder implements Recorder, EventLog {
  readonly file: LogFile
  protected readonly context: JournalContext
  /** Undefined while nothing is being written. */
  protected builder: FrameBuilder | undefined
  #writeScheduled = false

  constructor(context: JournalContext, folder: Folder) {
    this.context = context
    this.file = new LogFile(context.disk, folder)
  }

  /** Resolves once all that it has been told is on disk. */
  abstract readonly sync: () => Promise<void>

  abstract secured(): Promise<void>

  /** The disk has refused a write. */
  protected abstract fail(error: unknown): void

  counted(counter: CounterInfo, minute: number, shard: number, id: PlainId, delta: Count): void {
    this.next()?.count(counter, minute, shard, id, delta)
  }

  numbered(batch: Batch): void {
    this.next()?.batch(batch)
  }

  acknowledged({ writer, partition, seq }: Batch): void {
    this.next()?.add(['acknowledged', writer, partition, seq])
  }

  /** Logs the batches that these lanes have kept as open again, so that an adopter sends them if a failover forgets them. */
  reopen(lanes: Lane[]): void {
    // A recovery takes a lane's batches in the order of their last mention, so the open ones are repeated behind them.
    this.write()
    for (const { chain } of lanes) {
      for (const batch of [...chain.kept, ...chain.open]) {
        this.builder?.openBatch(batch)
        if (this.builder?.full) this.write()
      }
    }
    this.write()
  }

  keep(event: Event): Promise<void> {
    this.next()?.event(event)
    return this.sync()
  }

  release({ counter, fingerprint }: Event): void {
    this.next()?.add(['released', counter.index, fingerprint])
  }

  /** Appends the frame that has been built. It does not throw. */
  protected write(): void {
    try {
      if (this.builder && !this.builder.empty) this.file.append(this.builder.finish(this.context.clock))
    } catch (error) {
      this.fail(error)
    }
  }

  /** The builder of the next frame, which is written by the end of this tick. */
  protected next(): FrameBuilder | undefined {
    if (!this.#writeScheduled && this.builder) {
      this.#writeScheduled = true
      this.context.clock.endOfTick(() => {
        this.#writeScheduled = false
        this.write()
      })
    }
    return this.builder
  }
}
