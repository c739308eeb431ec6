import type { Timer } from '../../base/clock.js'
import { coalesce } from '../../base/coalesce.js'
import { HOUR_MS } from '../../base/duration.js'
import { closedError, HotlaneError, messageOf } from '../../base/errors.js'
import type { Lane } from '../lane.js'
import type { Outbox } from '../outbox.js'
import { isDiskError } from '../shared/disk.js'
import { discard, type Folder, makeFolder, remakeFolder } from '../shared/folder.js'
import type { JournalContext } from './context.js'
import type { EntryOf } from './entries.js'
import { FrameBuilder } from './frame-builder.js'
import { LogRecorder } from './log-recorder.js'
import { countsInLog, countsInOutbox, snapshot } from './snapshot.js'

const SYNC_MS = 100
const RETRY_MS = 2000
/** How long a first batch waits for the store's time. In a Cluster that may be asked of a node which is down. */
const CLOCK_WAIT_MS = 500
/** A log is compacted once it is this much larger than a generous guess at its snapshot. */
const SLACK_BYTES = 128 * 1024
/** So many pending counts are copied in a few milliseconds. More are worked out from the log, which is slower. */
const MAX_COPIED_KEYS = 100_000
const SLOW_SLACK_BYTES = 32 * 2 ** 20
/** How long reopened batches are safe from compaction, in a process that turns out to live on. */
const REOPENED_MS = 30_000

/** A snapshot on its way to replacing the log. */
interface Rewrite {
  epoch: number
  written: boolean
  /** Never rejects: the journal fails instead. */
  ended: Promise<void>
}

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
 *
 * An engine that takes this one for dead moves the folder, which the next sync takes for a failed disk. The store then
 * decides: if the log becomes void, this engine keeps its counts, and if the adopter has asked first, it gives them up.
 */
export class Journal extends LogRecorder {
  readonly #folder: Folder
  readonly #outbox: Outbox
  readonly #timer: Timer
  #rewrite: Rewrite | undefined
  #failure: HotlaneError | undefined
  /** That of the latest log. */
  #epoch = 0
  /** The epochs that have failed, that a recovery might find, and that the store does not know to be void. */
  readonly #stale = new Set<number>()
  /** Those that it has been told of. A failover can forget that, so each new connection is told again. */
  readonly #voided = new Set<number>()
  /** What the store's clock last said. An adopter tells by it whether this log's markers can have been pruned. */
  #storeMs: number | undefined
  #askClockAt = 0
  #asking: Promise<void> = Promise.resolve()
  /** Those that were logged last. */
  #homes = ''
  #retryAt = 0
  #compactAt = 0
  /** The last epoch whose counts were given up to an adopter. */
  #concededEpoch = -1
  /** Set from the store's refusal of this writer until the outbox has another. */
  #fenced = false
  #closed = false

  constructor(context: JournalContext, folder: Folder, outbox: Outbox) {
    super(context, folder)
    this.#folder = folder
    this.#outbox = outbox
    this.#timer = context.clock.every(SYNC_MS, () => {
      if (!folder.failure) context.presence.restore(folder.holder)
      this.sync().catch(() => {})
    })
    outbox.recorder = outbox.events.log = this
    outbox.onFenced = () => {
      this.#fenced = true
      this.fail('another engine has adopted its journal')
      this.#void().catch(() => {})
    }
    context.destination.watch(() => {
      this.#noteHomes()
      for (const epoch of this.#voided) this.#stale.add(epoch)
      if (this.#voided.size > 0 && !this.#closed) this.#void().catch(() => {})
    })
    if (folder.failure) this.fail(folder.failure)
    else this.#begin()
  }

  get mode(): 'failed' | 'mapped' | 'log' {
    return this.#failure ? 'failed' : this.context.source.mapped ? 'mapped' : 'log'
  }

  get epoch(): number {
    return this.#epoch
  }

  /** Ends a step of the drain, which took its counts from these cells. */
  drained(cells: EntryOf<'cells'>[]): void {
    for (const entry of cells) this.builder?.add(entry)
    this.write()
  }

  override reopen(lanes: Lane[]): void {
    this.#compactAt = this.context.clock.now() + REOPENED_MS
    super.reopen(lanes)
  }

  async secured(): Promise<void> {
    if (this.#storeMs === undefined) await this.#askClock()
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
    this.write()
    if (this.#failure && this.context.clock.now() < this.#retryAt) throw this.#failure
    void this.#askClock()
    try {
      if (this.#failure) await this.#startAfresh()
      else if (!this.#rewrite && this.#wantsSnapshot()) this.#startRewrite(this.#epoch)
      if (this.#rewrite?.written) await this.#commit(this.#rewrite)
      this.#assertWriting()
      await this.file.sync()
      this.#assertWriting()
      this.#failure = undefined
      this.#stale.clear()
      this.#voided.clear()
    } catch (error) {
      this.file.close()
      throw error === this.#failure ? error : this.fail(error)
    }
  })

  /** A journal that is `finished` is deleted. Any other is left for the next engine to adopt. */
  async close(finished: boolean): Promise<void> {
    this.#timer.cancel()
    if (finished) this.write()
    else await this.sync().catch(() => {})
    this.#closed = true
    // Waits for a sync that is under way.
    await this.sync().catch(() => {})
    this.builder = undefined
    await this.#rewrite?.ended
    this.file.close()
    if (finished) discard(this.context.disk, this.#folder)
  }

  /** Resolves once nothing that the outbox holds can be counted from a stale log. */
  readonly #void = coalesce(async () => {
    if (this.#fenced) await this.#concede()
    for (const epoch of this.#stale) {
      const fate = await this.context.store.fateOf(this.#folder.writer, epoch, 'void')
      if (fate === 'adopted' && epoch > this.#concededEpoch) await this.#concede()
      if (this.#stale.delete(epoch)) this.#voided.add(epoch)
    }
  })

  /** There is no telling which counts the adopter found, so all are dropped, and the outbox goes on as a new writer. */
  async #concede(): Promise<void> {
    const { clock, source, totals, report } = this.context
    await source.disown()
    const { dropped, size } = this.#outbox.restart(clock.uniqueId())
    ;[this.#concededEpoch, this.#fenced, this.#retryAt] = [this.#epoch, false, 0]
    totals.lostCounts += size
    const cause = `another engine took this one for dead, and adopted its journal in ${this.#folder.root}`
    const effect = `it sends what it found there, so up to ${size} counts that were pending here may be lost`
    const remedy = 'keep that folder on a local disk, and away from jobs that delete files'
    const { counts, omitted } = dropped
    report(new HotlaneError('COUNTS_LOST', `${cause}; ${effect}; ${remedy}`, { counts, omitted }))
  }

  /** Never rejects. Until the store has answered once, the log's age rests on the local clock. */
  #askClock(): Promise<void> {
    const { clock, destination, store, report } = this.context
    if (clock.now() < this.#askClockAt || !destination.nodeOf(0)?.session) return this.#asking
    this.#askClockAt = clock.now() + RETRY_MS
    const noted = store.time().then(
      (storeMs) => {
        this.#askClockAt = clock.now() + HOUR_MS
        this.#storeMs = storeMs
        this.next()?.add(['clock', storeMs])
      },
      (error: unknown) => void (error instanceof HotlaneError || report(error)),
    )
    return (this.#asking = clock.within(noted, CLOCK_WAIT_MS, closedError).catch(() => {}))
  }

  /** After a resharding, this process may keep its markers in other slots than an adopter would choose. */
  #noteHomes(builder?: FrameBuilder): void {
    const homes = this.context.source.cluster ? (this.context.destination.homes?.() ?? []) : []
    if (homes.length > 0 && (builder || String(homes) !== this.#homes)) (builder ?? this.next())?.add(['homes', homes])
    this.#homes = String(homes)
  }

  #wantsSnapshot(): boolean {
    const { keys, bytes } = this.#outbox.backlog
    const guess = bytes + this.context.source.cellBytes
    if (this.context.clock.now() < this.#compactAt) return false
    return this.file.bytes > guess + (keys > MAX_COPIED_KEYS ? SLOW_SLACK_BYTES : SLACK_BYTES)
  }

  #begin(): void {
    try {
      Array.from(this.#snapshot(0))
      this.file.renameNext()
    } catch (error) {
      this.fail(error)
    }
  }

  /** No batch may leave meanwhile: it would be in the new log, which is not void, without being synced there. */
  async #startAfresh(): Promise<void> {
    await this.#rewrite?.ended
    // Its socket then belongs to the service thread, and closes with it.
    if (this.#folder.failure) makeFolder(this.context, this.#folder)
    else if (this.#fenced || this.file.gone) await this.#replaceFolder()
    this.#folder.failure = undefined
    this.file.close()
    await this.#startRewrite(this.#epoch + 1).ended
  }

  /** A new log may have the outbox's counts only once it is certain that no adopter of the old one has them. */
  async #replaceFolder(): Promise<void> {
    do await this.#void()
    while (this.#fenced)
    if (!this.file.gone) return
    await this.context.source.disown()
    remakeFolder(this.context, this.#folder)
    this.file.newFolder = true
  }

  /** The snapshot is written in slices, while the old log goes on being written and synced. */
  #startRewrite(epoch: number): Rewrite {
    const rewrite: Rewrite = {
      epoch,
      written: false,
      ended: this.context.clock.inSlices(this.#snapshot(epoch)).then(
        () => {
          rewrite.written = this.builder !== undefined
          if (rewrite.written && !this.#failure) this.sync().catch(() => {})
        },
        (error: unknown) => void this.fail(error),
      ),
    }
    return (this.#rewrite = rewrite)
  }

  async #commit({ epoch }: Rewrite): Promise<void> {
    this.#rewrite = undefined
    await this.file.commitNext(() => {
      this.#assertWriting()
      this.#epoch = epoch
    })
  }

  /** Stops early if the journal fails or closes. */
  *#snapshot(epoch: number): Generator<void> {
    const [context, outbox] = [this.context, this.#outbox]
    const { cluster, mapped } = context.source
    const writeNext = this.file.openNext()
    // From here on frames go to both logs, so they define their counters again.
    const live = (this.builder = new FrameBuilder())
    const builder = new FrameBuilder()
    builder.add(['header', { epoch, writer: outbox.writer, cluster, arena: mapped }])
    if (this.#storeMs !== undefined) builder.add(['clock', this.#storeMs])
    this.#noteHomes(builder)
    writeNext(builder.finish(context.clock))
    const counts =
      this.#failure || outbox.backlog.keys <= MAX_COPIED_KEYS
        ? countsInOutbox(builder, outbox)
        : countsInLog(builder, context, this.#folder, this.file.bytes)
    for (const _ of snapshot(builder, outbox, counts, mapped ? context.source.drainedCells() : [])) {
      if (!builder.empty) writeNext(builder.finish(context.clock))
      yield
      // What has happened meanwhile must come before what the next step says.
      this.write()
      if (this.builder !== live) return
    }
  }

  /** An append may have failed while a sync was under way. */
  #assertWriting(): void {
    if (!this.builder) throw this.#failure!
  }

  protected fail(error: unknown): HotlaneError {
    // Only a bug has a cause, which carries its stack.
    const options =
      error instanceof Error && !isDiskError(error) && !(error instanceof HotlaneError) ? { cause: error } : undefined
    const risk = 'counts still go to the store, but a crash would lose those pending'
    const failure = new HotlaneError(
      'JOURNAL_FAILED',
      `cannot write to ${this.#folder.root}: ${messageOf(error)}; ${risk}`,
      options,
    )
    if (!this.#failure) this.context.report(failure)
    if (!this.#folder.failure) this.#stale.add(this.#epoch)
    this.builder = undefined
    // All that is counted until an adoption is noticed is dropped with the rest, so the first try comes at once.
    const moved = !this.#failure && isDiskError(error) && error.code === 'ENOENT'
    this.#retryAt = this.context.clock.now() + (moved ? 0 : RETRY_MS)
    return (this.#failure = failure)
  }
}
