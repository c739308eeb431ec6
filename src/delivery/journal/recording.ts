import type { Delta, PlainId } from '../../base/count.js'
import type { Batch, CounterInfo } from '../batch.js'
import type { Event, EventLog } from '../commands.js'
import type { Recorder } from '../settle.js'
import type { Draft } from './draft.js'

/** Turns what happens in an outbox into entries of a log. Those of one tick share a frame. */
export abstract class Recording implements Recorder, EventLog {
  /** Undefined while nothing is being written. */
  protected draft: Draft | undefined
  #writeScheduled = false

  /** Resolves once all that it has been told is on disk. */
  abstract readonly sync: () => Promise<void>

  abstract secured(): Promise<void>

  /** Appends the draft to the log. It does not throw. */
  protected abstract write(): void

  counted(counter: CounterInfo, minute: number, shard: number, id: PlainId, delta: Delta): void {
    this.next()?.count(counter, minute, shard, id, delta)
  }

  numbered(batch: Batch): void {
    this.next()?.batch(batch)
  }

  acknowledged({ writer, partition, seq }: Batch): void {
    this.next()?.add(['acknowledged', writer, partition, seq])
  }

  keep(event: Event): Promise<void> {
    this.next()?.event(event)
    return this.sync()
  }

  release({ counter, fingerprint }: Event): void {
    this.next()?.add(['released', counter.index, fingerprint])
  }

  /** The draft of the next frame, which is written by the end of this tick. */
  protected next(): Draft | undefined {
    if (!this.#writeScheduled && this.draft) {
      this.#writeScheduled = true
      process.nextTick(() => {
        this.#writeScheduled = false
        this.write()
      })
    }
    return this.draft
  }
}
