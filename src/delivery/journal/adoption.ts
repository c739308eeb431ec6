import { DAY_MS } from '../../base/duration.js'
import { deferred } from '../../base/deferred.js'
import { closedError, hasCode, type HotlaneError } from '../../base/errors.js'
import { heapBytes } from '../../base/heap.js'
import { PARKED } from '../batch.js'
import { MARKER_LIFETIME_MS, type Node } from '../destination.js'
import { Outbox } from '../outbox.js'
import { confirmAll, unconfirmedLanes } from '../replicas.js'
import { appendTo, type Disk, reading, removeQuietly } from '../shared/disk.js'
import { type Folder, FORMAT, type Manifest, pathOf } from '../shared/folder.js'
import { AdoptedLog } from './adopted-log.js'
import { DELIVERED, type JournalContext } from './context.js'
import type { Entry } from './entries.js'
import { FrameBuilder } from './frame-builder.js'
import { Corruption, unframe } from './frames.js'
import { parseFrame } from './parse.js'
import { Recovery } from './recovery.js'

/** Safely short of the age at which its markers could be pruned, and its batches applied again. */
const MAX_AGE_MS = MARKER_LIFETIME_MS - DAY_MS
/** The uptime may be told in whole seconds. */
const UPTIME_STEP_MS = 1000
/** How much of a journal is in the outbox at a time. */
const PORTION_BYTES = Math.min(heapBytes() / 32, 32 * 2 ** 20)
/** How long a portion may stand still while the store refuses some of it. */
const REFUSAL_MS = 1000
const POLL_MS = 20
/** Enough that kills which have nothing to do with the journal hardly ever add up to it. */
const MAX_DEATHS = 6
const FENCES_AT_ONCE = 256

/**
 * How an adoption ended. A journal is `unconfirmed` if it was sent, but a failover could still undo that. One that is
 * not safe to count is to be set aside.
 */
export type AdoptionResult =
  | 'sent'
  | 'unconfirmed'
  | 'empty'
  | { as: 'corrupt' | 'expired' | 'void' | 'fatal'; why: string }

/** How many adopters in a row have died on a journal without getting further with it. */
export function deathsOn(disk: Disk, folder: Folder): number {
  return disk.stat(pathOf(folder, 'attempts'))?.size ?? 0
}

/**
 * One attempt at a claimed journal, in memory that does not depend on its size.
 *
 * The log and the arena are first boiled down to a new log, in which each key is pending once. That is then fed
 * to an outbox a portion at a time, and the batches are added to the same log. So the log always says what is
 * owed, and an adopter that dies at any point leaves a journal like any other.
 *
 * The journal's owner may only look dead. So before anything is sent, the adopter wins the log in the store, and
 * fences the writers that have sent from it.
 */
export class Adoption {
  readonly #folder: Folder
  readonly #context: JournalContext
  #recovery!: Recovery
  readonly #log: AdoptedLog
  outbox: Outbox
  /** Whether the outbox holds batches that the dead engine had numbered. */
  #resuming = false
  /** Why some counts stay in the log. */
  #refusal: HotlaneError | undefined
  /** Whether the journal has turned out to hold anything for the store. */
  #owes = false
  /** For each partition: the writers that have been fenced there, and the connection that this went over. */
  readonly #fences = new Map<number, { writers: Set<string>; session: Node['session'] }>()
  #stopped = false
  readonly #stopping = deferred()

  constructor(folder: Folder, context: JournalContext) {
    this.#folder = folder
    this.#context = context
    this.#log = new AdoptedLog(context, folder)
    this.outbox = this.#newOutbox()
  }

  /** If it rejects, what has not been sent is on disk for another attempt. */
  async run(): Promise<AdoptionResult> {
    // Asked first, so that a death while the store is silent is not held against the journal.
    const { clock, destination, store, disk, timeoutMs } = this.#context
    const nowMs = await store.time()
    // Until a Cluster's routes are known, there is no telling where the owner would send its counts.
    const isRouted = (): boolean => this.#stopped || destination.nodeOf(0)?.session !== undefined
    if (!(await clock.until(isRouted, timeoutMs, POLL_MS))) throw this.outbox.trouble(0)
    try {
      const deaths = deathsOn(disk, this.#folder)
      if (deaths >= MAX_DEATHS) return { as: 'fatal', why: `${deaths} engines in a row died while recovering it` }
      this.#noteAttempt()
      const result = await this.#recover(nowMs)
      if (result === 'sent' || result === 'empty') await this.#retire()
      return result
    } catch (error) {
      if (error instanceof Corruption) return { as: 'corrupt', why: error.message }
      throw this.#log.failure ?? error
    } finally {
      this.outbox.stop()
      await this.#log.end()
      for (const file of ['scratch', 'attempts'] as const) removeQuietly(disk, pathOf(this.#folder, file))
    }
  }

  stop(): void {
    this.#stopped = true
    this.#stopping.resolve()
    this.outbox.stop()
  }

  async #recover(nowMs: number): Promise<AdoptionResult> {
    const [folder, { store, disk }] = [this.#folder, this.#context]
    const logBytes = (): number | undefined => disk.stat(pathOf(folder, 'log'))?.size
    // Where an owner cannot see that its folder has moved, it logs and sends batches until it meets a fence.
    for (let again = true; again;) {
      const bytes = logBytes()
      const doubt = doubtAbout(nowMs - (await this.#read(nowMs)))
      if (doubt) return this.#owes ? { as: 'expired', why: `${doubt}, so its batches might be applied twice` } : 'empty'
      if (this.#owes && folder.manifest.format < FORMAT) await this.#raiseFormat()
      if (
        (await store.fateOf(folder.writer, this.#recovery.header.epoch, this.#owes ? 'adopted' : undefined)) === 'void'
      ) {
        return { as: 'void', why: 'its engine had lost the use of it, and sent some of its counts without it' }
      }
      if (!this.#owes) return 'sent'
      again = (await this.#fence(nowMs)) && logBytes() !== bytes
    }
    await this.#unlessStopped(confirmAll(this.#context, [...new Set([0, ...this.#fences.keys()])]))
    await this.#log.file.commitNext()
    await this.#send(nowMs)
    return (await this.#confirm()) ? 'sent' : 'unconfirmed'
  }

  /** An owner that only looked dead may enter the store's register again, and must then know that it can leave. */
  async #retire(): Promise<void> {
    const writer = this.#recovery.header.writer ?? this.#folder.writer
    if (this.#fences.size > 0) await this.#context.store.fateOf(writer, DELIVERED, 'adopted')
    await this.#context.retire?.(writer)
  }

  /** Works out what the journal owes, as the log's successor. Resolves to the log's date, on the store's clock. */
  async #read(nowMs: number): Promise<number> {
    const [folder, { disk }] = [this.#folder, this.#context]
    const { manifest } = folder
    const boot = disk.boot()
    const sameBoot = boot.id !== '' && manifest.boot === boot.id
    const recovery = (this.#recovery = new Recovery(this.#context, pathOf(folder, 'scratch')))
    this.#log.file.close()
    this.#owes = false
    // What an earlier attempt left there would be counted again.
    disk.remove(pathOf(folder, 'scratch'))
    await this.#inSlices(reading(disk, pathOf(folder, 'log'), (log) => recovery.readLog(log, sameBoot)))
    if (sameBoot) await this.#inSlices(reading(disk, pathOf(folder, 'arena'), (arena) => recovery.readArena(arena)))
    const thenMs = recovery.storeMs ?? dateOf(manifest, recovery.writtenAtMs, nowMs, sameBoot ? boot.uptimeMs : NaN)
    await this.#inSlices(this.#rewrite(Math.max(0, Math.floor(Math.min(thenMs, nowMs)))))
    return thenMs
  }

  /** Fences each of the log's writers wherever it has sent, or could send what is pending. False if all were fenced already. */
  async #fence(nowMs: number): Promise<boolean> {
    const { destination } = this.#context
    const { header, writers, partitions } = this.#recovery
    const due: [partition: number, writer: string][] = []
    // A counter that awaits its definition may belong anywhere.
    for (const partition of new Set([...partitions, ...(destination.homes?.() ?? [])])) {
      const fence = this.#fences.get(partition) ?? {
        writers: new Set(),
        session: destination.nodeOf(partition)?.session,
      }
      this.#fences.set(partition, fence)
      for (const writer of [header.writer ?? this.#folder.writer, ...writers]) {
        if (!fence.writers.has(writer)) due.push([partition, writer])
        fence.writers.add(writer)
      }
    }
    for (let from = 0; from < due.length; from += FENCES_AT_ONCE) {
      const some = due.slice(from, from + FENCES_AT_ONCE)
      await this.#unlessStopped(Promise.all(some.map(async (each) => destination.fence?.(...each, nowMs))))
    }
    return due.length > 0
  }

  /**
   * Whether a failover can no longer undo what was sent. If it can, the batches are open in the log again.
   * An outbox compares only its own marker with a new server, so after a failover the next attempt compares the others.
   */
  async #confirm(): Promise<boolean> {
    const lanes = [...this.outbox.lanes.values()]
    const unconfirmed = new Set(
      await Promise.race([unconfirmedLanes(this.outbox), this.#stopping.promise.then(() => lanes)]),
    )
    for (const lane of lanes) {
      const before = this.#fences.get(lane.partition)?.session
      if (before && before.serverId !== this.#context.destination.nodeOf(lane.partition)?.session?.serverId)
        unconfirmed.add(lane)
    }
    if (unconfirmed.size === 0) return true
    this.outbox.stop()
    this.#log.reopen([...unconfirmed])
    return false
  }

  async #unlessStopped(work: Promise<unknown>): Promise<void> {
    await Promise.race([work, this.#stopping.promise])
    if (this.#stopped) throw closedError()
  }

  /** An engine of an earlier format would take the journal for void, or meet the fences as it sent the batches. */
  async #raiseFormat(): Promise<void> {
    const [folder, { disk }] = [this.#folder, this.#context]
    const next = pathOf(folder, 'manifest.next')
    const file = disk.open(next, 'w')
    try {
      file.append(Buffer.from(JSON.stringify({ ...folder.manifest, format: FORMAT })))
      await file.sync()
    } finally {
      file.close()
    }
    disk.rename(next, pathOf(folder, 'manifest.json'))
    await disk.sync(pathOf(folder))
    folder.manifest.format = FORMAT
  }

  /** Batches come first, in frames that hold nothing else. The header disowns the arena, whose counts are now here. */
  *#rewrite(storeMs: number): Generator<void> {
    const [recovery, builder, writeNext] = [this.#recovery, new FrameBuilder(), this.#log.file.openNext()]
    const { clock, destination, disk, source } = this.#context
    const write = (): void => {
      this.#owes ||= builder.size > 0
      if (!builder.empty) writeNext(builder.finish(clock))
    }
    builder.add(['header', { ...recovery.header, cluster: source.cluster, arena: false }])
    builder.add(['clock', storeMs])
    write()
    const batches = reading(disk, pathOf(this.#folder, 'log'), (log) => recovery.copyBatches(log, builder))
    const counts = recovery.copyCounts(builder, (counter, shard, id) =>
      recovery.partitions.add(destination.partitionOf(counter, shard === PARKED ? 0 : shard, id)),
    )
    for (const steps of [batches, recovery.copyEvents(builder), counts]) {
      for (const _ of steps) yield write()
      write()
    }
    builder.add(['ready'])
    write()
  }

  async #send(nowMs: number): Promise<void> {
    const { clock, disk } = this.#context
    let clockNoted = false
    // The frames that `#rewrite` wrote, without what is added meanwhile.
    for (const found of reading(disk, pathOf(this.#folder, 'log'), unframe, this.#log.file.bytes)) {
      if (!found) continue
      const [, ...entries] = parseFrame(found)
      const hasBatches = entries.some(([kind]) => kind === 'batch')
      // The dead engine's batches are as old as the log says. Only once they are through may it become younger.
      if (!clockNoted && !hasBatches && !entries.some(([kind]) => kind === 'header')) {
        if (this.#resuming) await this.#deliver()
        this.#log.noteClock(nowMs)
        clockNoted = true
      }
      if (this.#stopped) throw closedError()
      this.#feed(entries, hasBatches)
      await (this.outbox.backlog.bytes > PORTION_BYTES ? this.#deliver() : clock.nextTurn())
    }
    await this.#deliver()
    if (this.#refusal) throw this.#refusal
  }

  #feed(entries: Entry[], hasBatches: boolean): void {
    const { outbox } = this
    const partOf = this.#recovery.partOf.bind(this.#recovery)
    // The log has these already.
    outbox.recorder = undefined
    for (const entry of entries) {
      if (entry[0] === 'event') outbox.events.resume(this.#recovery.eventOf(entry))
      if (entry[0] === 'batch') outbox.resume({ ...entry[1], partition: entry[1].slot }, entry[2].map(partOf))
      if (entry[0] !== 'counts' || hasBatches) continue
      const { counter, minute, shard, ids, deltas } = partOf(entry[1])
      ids.forEach((id, i) => outbox.add(counter, minute, shard, id, deltas[i]))
    }
    outbox.recorder = this.#log
    this.#resuming ||= hasBatches
  }

  /** Sends what the outbox holds. Counts that the store keeps handing back stay in the log, and hold up no others. */
  async #deliver(): Promise<void> {
    const { outbox } = this
    const before = outbox.backlog.bytes
    try {
      await this.#empty(outbox)
    } catch (error) {
      // A batch that is left open must not be overtaken by the next of its chain.
      const open = [...outbox.lanes.values()].some(({ chain }) => chain.open.length > 0)
      if (!hasCode(error, 'STORE_REJECTED') || (open && (this.#resuming || outbox.backlog.bytes >= before))) throw error
      this.#refusal = error
      outbox.stop()
      this.outbox = this.#newOutbox()
    }
    this.#resuming = false
    removeQuietly(this.#context.disk, pathOf(this.#folder, 'attempts'))
    this.#noteAttempt()
  }

  /** Counts that are handed back, and the ranks that events bring, come after the flush that caused them. */
  async #empty(outbox: Outbox): Promise<void> {
    const { clock, timeoutMs } = this.#context
    let [least, shrankAt] = [Infinity, 0]
    // Batches that come back whole are acknowledged too, so only a smaller backlog is progress.
    const stuck = (): HotlaneError | undefined => {
      if (this.#stopped || this.#log.failure) return closedError()
      if (outbox.backlog.bytes < least) [least, shrankAt] = [outbox.backlog.bytes, clock.now()]
      const trouble = clock.now() - shrankAt > REFUSAL_MS ? outbox.trouble() : undefined
      return trouble?.code === 'STORE_REJECTED' ? trouble : undefined
    }
    for (;;) {
      const problem = stuck()
      if (problem) throw problem
      await outbox.flush((owing, stalledMs) => stuck() ?? outbox.whenStalled(owing, stalledMs))
      if (outbox.backlog.keys === 0) return
      if (clock.now() - shrankAt > REFUSAL_MS + timeoutMs && outbox.backlog.bytes >= least) {
        throw outbox.trouble()
      }
      await clock.sleep(POLL_MS)
    }
  }

  #newOutbox(): Outbox {
    const outbox = new Outbox(this.#context, this.#context.clock.uniqueId())
    outbox.recorder = outbox.events.log = this.#log
    return outbox
  }

  #noteAttempt(): void {
    appendTo(this.#context.disk, pathOf(this.#folder, 'attempts'), Buffer.from('.'))
  }

  #inSlices(steps: Iterable<void>): Promise<void> {
    return this.#context.clock.inSlices(this.#untilStopped(steps))
  }

  *#untilStopped(steps: Iterable<void>): Generator<void> {
    for (const _ of steps) {
      if (this.#stopped) throw closedError()
      yield
    }
  }
}

/**
 * Dates, on the store's clock, a log that never heard that clock. Within one boot the uptime bounds its age, however
 * wrong its writer's dates are, so long as they have not jumped. Otherwise they are all that there is.
 */
function dateOf(manifest: Manifest, writtenAtMs: number | undefined, nowMs: number, uptimeMs: number): number {
  const ageMs = uptimeMs - (manifest.uptimeMs ?? NaN)
  const livedMs = (writtenAtMs ?? manifest.createdAtMs) - manifest.createdAtMs
  const steady = livedMs >= 0 && livedMs <= ageMs + UPTIME_STEP_MS
  return steady && ageMs <= MAX_AGE_MS ? nowMs - ageMs : manifest.createdAtMs + livedMs
}

function doubtAbout(ageMs: number): string | undefined {
  if (ageMs > MAX_AGE_MS) return "it is over six days old by the store's clock"
  return ageMs < -DAY_MS ? "its age is unknown, as it is dated over a day ahead of the store's clock" : undefined
}
