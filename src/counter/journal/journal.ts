import { closedError, HotlaneError, messageOf } from '../../errors.js'
import { HOUR_MS } from '../../input/duration.js'
import { coalesce } from '../coalesce.js'
import type { Event, EventLog } from '../commands.js'
import type { Delta, PlainId } from '../count.js'
import type { CounterKeys } from '../keys.js'
import type { Batch } from '../outbox/batch.js'
import type { Recorder } from '../outbox/outbox.js'
import { MARKER_LIFETIME_MS } from '../store.js'
import type { Arena } from '../stripes/arena.js'
import { INCOMPLETE } from '../stripes/layout.js'
import type { JournalStats } from '../types.js'
import { Draft } from './draft.js'
import { discard, type Folder, makeFolder, pathOf, removeQuietly } from './folder.js'
import { LogFile } from './log-file.js'
import { snapshot, type Subject } from './snapshot.js'

const SYNC_MS = 100
const RETRY_MS = 2000
/** A log is compacted once it is this much larger than a generous guess at its snapshot. */
const SLACK_BYTES = 128 * 1024
const SNAPSHOT_BYTES_PER_PAGE = 4096

/**
 * Keeps on disk what an outbox holds, so that another process can finish its work.
 *
 * Two orderings make that exact. A batch is synced before it is sent, so a recovery sends the same counts
 * under the same number and the store knows them again. And a drain's counts are written in one frame with
 * the cell totals they came from, before any of those pages is reused, so a recovery can tell what in the
 * arena file the log lacks.
 *
 * When the disk fails, counting goes on without it. What is on disk then goes stale with the first batch
 * sent, and may be impossible to delete. So the store is first told that this epoch of the log is void.
 */
export class Journal implements Recorder, EventLog {
  readonly #folder: Folder
  readonly #subject: Subject
  readonly #arena: Arena | undefined
  readonly #file: LogFile
  readonly #timer: NodeJS.Timeout
  /** Undefined while nothing is being written. */
  #draft: Draft | undefined
  #failure: HotlaneError | undefined
  /** That of the latest log. */
  #epoch: number
  /** The epochs that have failed, that a recovery might find, and that the store does not know to be void. */
  readonly #stale = new Set<number>()
  #unmappedReported = false
  #snapshotAt = -Infinity
  #retryAt = 0
  #writeScheduled = false
  #closed = false

  /** An engine's own journal has its `arena`. An adopted one has the `epoch` of the log that it takes over. */
  constructor(folder: Folder, subject: Subject, from: { arena: Arena } | { epoch: number }) {
    this.#folder = folder
    this.#subject = subject
    this.#arena = 'arena' in from ? from.arena : undefined
    this.#epoch = 'epoch' in from ? from.epoch : 0
    this.#file = new LogFile(folder)
    this.#timer = setInterval(() => void this.sync().catch(() => {}), SYNC_MS)
    subject.outbox.recorder = subject.commands.log = this
    if (folder.failure) this.#fail(folder.failure)
    else if (this.#arena) this.#guard(() => this.#file.begin(this.#snapshot(0)))
  }

  get mode(): JournalStats['mode'] {
    return this.#failure ? 'failed' : this.#arena?.mapped ? 'mapped' : 'log'
  }

  get bytes(): number {
    return this.#file.bytes
  }

  counted(counter: CounterKeys, minute: number, shard: number, id: PlainId, delta: Delta): void {
    this.#next()?.count(counter, minute, shard, id, delta)
  }

  /** Ends a step of the drain. */
  drained(ordinals: Int32Array): void {
    if (this.#arena?.mapped) this.#next()?.cells(this.#arena, ordinals)
    else if (this.#arena?.words[INCOMPLETE] && !this.#unmappedReported) this.#reportUnmapped()
    this.#write()
  }

  numbered(batch: Batch): void {
    this.#next()?.batch(batch)
  }

  acknowledged({ writer, slot, seq }: Batch): void {
    this.#next()?.add(['acknowledged', writer, slot, seq])
  }

  keep(event: Event): Promise<void> {
    this.#next()?.event(event)
    return this.sync()
  }

  release({ counter, fingerprint }: Event): void {
    this.#next()?.add(['released', counter.index, fingerprint])
  }

  async secured(): Promise<void> {
    try {
      await this.sync()
    } catch (error) {
      if (this.#closed) throw error
      await this.#void()
    }
  }

  /** Resolves once all that it has been told is on disk. Callers share their fsyncs. */
  readonly sync = coalesce(async () => {
    if (this.#closed) throw closedError()
    this.#write()
    if (this.#failure && performance.now() < this.#retryAt) throw this.#failure
    try {
      if (this.#folder.failure) this.#makeFolder()
      if (this.#failure || this.#wantsSnapshot()) await this.#compact()
      await this.#file.sync()
      this.#assertWriting()
      this.#failure = undefined
      this.#stale.clear()
    } catch (error) {
      this.#file.close()
      removeQuietly(pathOf(this.#folder, 'log.next'))
      throw error === this.#failure ? error : this.#fail(messageOf(error))
    }
  })

  /** A journal that is `finished` is deleted. Any other is left for the next engine to adopt. */
  async close(finished: boolean): Promise<void> {
    clearInterval(this.#timer)
    if (finished) this.#write()
    else await this.sync().catch(() => {})
    this.#closed = true
    // Waits for a sync that is under way.
    await this.sync().catch(() => {})
    this.#draft = undefined
    this.#file.close()
    if (finished) discard(this.#folder)
  }

  readonly #void = coalesce(async () => {
    const { store, space } = this.#subject.depot
    for (const epoch of this.#stale) {
      await store.settle(0, space.voided(this.#folder.writer, epoch), { value: '1', ttlMs: MARKER_LIFETIME_MS })
      this.#stale.delete(epoch)
    }
  })

  /** Its socket then belongs to the service thread, and closes with it. */
  #makeFolder(): void {
    makeFolder(this.#folder)
    this.#folder.failure = undefined
  }

  #reportUnmapped(): void {
    this.#unmappedReported = true
    const risk = 'until this process restarts, kill -9 would lose about 100 ms of counts'
    const path = pathOf(this.#folder, 'arena')
    this.#subject.depot.report(new HotlaneError('JOURNAL_FAILED', `cannot reserve disk space for ${path}; ${risk}`))
  }

  /** The draft of the next frame, which is written by the end of this tick. */
  #next(): Draft | undefined {
    if (!this.#writeScheduled && this.#draft) {
      this.#writeScheduled = true
      process.nextTick(() => {
        this.#writeScheduled = false
        this.#write()
      })
    }
    return this.#draft
  }

  #write(): void {
    const draft = this.#draft
    if (draft && !draft.empty) this.#guard(() => this.#file.append(draft.finish()))
  }

  /** An idle log is rewritten too, since its age is how an adopter tells that its markers are still there. */
  #wantsSnapshot(): boolean {
    const guess = this.#subject.outbox.backlog.bytes + (this.#arena?.pagesInUse ?? 0) * SNAPSHOT_BYTES_PER_PAGE
    return this.#file.bytes > guess + SLACK_BYTES || performance.now() - this.#snapshotAt > HOUR_MS
  }

  async #compact(): Promise<void> {
    const epoch = this.#failure ? this.#epoch + 1 : this.#epoch
    if (this.#failure) this.#file.close()
    await this.#file.replace(this.#snapshot(epoch), () => {
      this.#assertWriting()
      this.#epoch = epoch
    })
  }

  #snapshot(epoch: number): Iterable<Buffer> {
    this.#draft = new Draft()
    this.#snapshotAt = performance.now()
    return snapshot(this.#draft, this.#subject, this.#arena?.mapped ? this.#arena : undefined, epoch)
  }

  /** An append may have failed while a sync was under way. */
  #assertWriting(): void {
    if (!this.#draft) throw this.#failure!
  }

  #guard(write: () => void): void {
    try {
      write()
    } catch (error) {
      this.#fail(messageOf(error))
    }
  }

  #fail(reason: string): HotlaneError {
    const risk = 'counts still go to the store, but a crash would lose those pending'
    const failure = new HotlaneError('JOURNAL_FAILED', `cannot write to ${this.#folder.root}: ${reason}; ${risk}`)
    if (!this.#failure) this.#subject.depot.report(failure)
    if (!this.#folder.failure) this.#stale.add(this.#epoch)
    this.#draft = undefined
    this.#retryAt = performance.now() + RETRY_MS
    return (this.#failure = failure)
  }
}
