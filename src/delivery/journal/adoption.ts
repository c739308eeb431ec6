import { randomBytes } from 'node:crypto'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { DAY_MS } from '../../base/duration.js'
import { closedError, hasCode, type HotlaneError } from '../../base/errors.js'
import { heapBytes } from '../../base/heap.js'
import { MARKER_LIFETIME_MS } from '../destination.js'
import { Outbox } from '../outbox.js'
import { clearScratch, type Folder, FORMAT, pathOf, removeQuietly } from '../shared/folder.js'
import { AdoptedLog } from './adopted-log.js'
import type { JournalContext } from './context.js'
import { Draft } from './draft.js'
import type { Entry } from './entries.js'
import { appendTo, reading, sizeOf } from './files.js'
import { Corruption, unframe } from './frames.js'
import { LogFile, saveManifest } from './log-file.js'
import { parseFrame } from './parse.js'
import { Recovery } from './recovery.js'

/** Safely short of the age at which its markers could be pruned, and its batches applied again. */
const MAX_AGE_MS = MARKER_LIFETIME_MS - DAY_MS
/** How much of a journal is in the outbox at a time. */
const PORTION_BYTES = Math.min(heapBytes() / 32, 32 * 2 ** 20)
/** How long a portion may stand still while the store refuses some of it. */
const REFUSAL_MS = 1000
const POLL_MS = 20
/** Enough that kills which have nothing to do with the journal hardly ever add up to it. */
const MAX_DEATHS = 6

/** How an adoption ended. A journal that is not safe to count is to be set aside. */
export type Verdict = 'sent' | 'empty' | { as: 'corrupt' | 'expired' | 'void' | 'fatal'; why: string }

/** How many adopters in a row have died on a journal without getting further with it. */
export function deathsOn(folder: Folder): number {
  return sizeOf(pathOf(folder, 'attempts')) ?? 0
}

/**
 * One attempt at a claimed journal, in memory that does not depend on its size.
 *
 * The log and the arena are first boiled down to a new log, in which each key is pending once. That is then fed
 * to an outbox a portion at a time, and the batches are added to the same log. So the log always says what is
 * owed, and an adopter that dies at any point leaves a journal like any other.
 */
export class Adoption {
  readonly #folder: Folder
  readonly #context: JournalContext
  readonly #sameBoot: boolean
  readonly #recovery: Recovery
  readonly #file: LogFile
  readonly #log: AdoptedLog
  outbox: Outbox
  /** Whether the outbox holds batches that the dead engine had numbered. */
  #resuming = false
  /** Why some counts stay in the log. */
  #refusal: HotlaneError | undefined
  /** Whether the journal has turned out to hold anything for the store. */
  #owes = false
  #stopped = false

  constructor(folder: Folder, context: JournalContext, boot: string) {
    this.#folder = folder
    this.#context = context
    this.#sameBoot = boot !== '' && folder.manifest.boot === boot
    this.#recovery = new Recovery(context.space, pathOf(folder, 'scratch'))
    this.#file = new LogFile(folder)
    this.#log = new AdoptedLog(this.#file)
    this.outbox = this.#newOutbox()
  }

  /** If it rejects, what has not been sent is on disk for another attempt. */
  async run(): Promise<Verdict> {
    // Asked first, so that a death while the store is silent is not held against the journal.
    const nowMs = await this.#context.store.time()
    try {
      const deaths = deathsOn(this.#folder)
      if (deaths >= MAX_DEATHS) return { as: 'fatal', why: `${deaths} engines in a row died while recovering it` }
      this.#noteAttempt()
      return await this.#recover(nowMs)
    } catch (error) {
      if (error instanceof Corruption) return { as: 'corrupt', why: error.message }
      throw this.#log.failure ?? error
    } finally {
      this.outbox.stop()
      await this.#log.end()
      this.#file.close()
      for (const file of ['scratch', 'attempts'] as const) removeQuietly(pathOf(this.#folder, file))
    }
  }

  stop(): void {
    this.#stopped = true
    this.outbox.stop()
  }

  async #recover(nowMs: number): Promise<Verdict> {
    const [folder, recovery, { store }] = [this.#folder, this.#recovery, this.#context]
    clearScratch(folder)
    await this.#inSlices(reading(pathOf(folder, 'log'), (log) => recovery.readLog(log, this.#sameBoot)))
    if (this.#sameBoot) await this.#inSlices(reading(pathOf(folder, 'arena'), (arena) => recovery.readArena(arena)))
    // A log that never heard the store's time has only its writer's, which is believed if it is plausible.
    const thenMs = recovery.storeMs ?? recovery.writtenAtMs ?? folder.manifest.createdAtMs
    await this.#inSlices(this.#rewrite(Math.max(0, Math.floor(Math.min(thenMs, nowMs)))))
    const doubt = doubtAbout(nowMs - thenMs)
    if (doubt) return this.#owes ? { as: 'expired', why: `${doubt}, so its batches might be applied twice` } : 'empty'
    if (await store.isVoid(folder.writer, recovery.header.epoch)) {
      return { as: 'void', why: 'its disk had failed, and some of its counts were sent without it' }
    }
    if (!this.#owes) return 'sent'
    // An engine of format 1 would finish its batches without looking for what the store hands back.
    if (folder.manifest.format < FORMAT)
      await saveManifest({ ...folder, manifest: { ...folder.manifest, format: FORMAT } })
    await this.#file.commitNext(() => {})
    await this.#send(nowMs)
    return 'sent'
  }

  /** Batches come first, in frames that hold nothing else. The header disowns the arena, whose counts are now here. */
  *#rewrite(storeMs: number): Generator<void> {
    const [recovery, draft, writeNext] = [this.#recovery, new Draft(), this.#file.openNext()]
    const write = (): void => {
      this.#owes ||= draft.size > 0
      if (!draft.empty) writeNext(draft.finish())
    }
    draft.add(['header', { epoch: recovery.header.epoch, cluster: this.#context.space.cluster, arena: false }])
    draft.add(['clock', storeMs])
    write()
    const batches = reading(pathOf(this.#folder, 'log'), (log) => recovery.draftBatches(log, draft))
    for (const steps of [batches, recovery.draftEvents(draft), recovery.draftCounts(draft)]) {
      for (const _ of steps) yield write()
      write()
    }
    draft.add(['ready'])
    write()
  }

  async #send(nowMs: number): Promise<void> {
    let clockNoted = false
    for (const entries of this.#frames()) {
      const hasBatches = entries.some(([kind]) => kind === 'batch')
      // The dead engine's batches are as old as the log says. Only once they are through may it become younger.
      if (!clockNoted && !hasBatches && !entries.some(([kind]) => kind === 'header')) {
        if (this.#resuming) await this.#deliver()
        this.#log.noteClock(nowMs)
        clockNoted = true
      }
      if (this.#stopped) throw closedError()
      this.#feed(entries, hasBatches)
      await (this.outbox.backlog.bytes > PORTION_BYTES ? this.#deliver() : nextTurn())
    }
    await this.#deliver()
    if (this.#refusal) throw this.#refusal
  }

  /** Those that `#rewrite` wrote, without what is added meanwhile. */
  *#frames(): Generator<Entry[]> {
    const parsed: Entry[][] = []
    const take = (payload: string, at: number): [] => {
      const [, ...entries] = parseFrame(payload, at)
      parsed.push(entries)
      return []
    }
    for (const _ of reading(pathOf(this.#folder, 'log'), (log) => unframe(log, take), this.#file.bytes)) {
      yield* parsed.splice(0)
    }
  }

  #feed(entries: Entry[], hasBatches: boolean): void {
    const { outbox } = this
    // The log has these already.
    outbox.recorder = undefined
    for (const entry of entries) {
      if (entry[0] === 'event') outbox.commands.resume(this.#recovery.eventOf(entry))
      if (entry[0] === 'batch')
        outbox.resume(
          { ...entry[1], partition: entry[1].slot },
          entry[2].map((part) => this.#recovery.partOf(part)),
        )
      if (entry[0] !== 'counts' || hasBatches) continue
      const { counter, minute, shard, ids, deltas } = this.#recovery.partOf(entry[1])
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
    removeQuietly(pathOf(this.#folder, 'attempts'))
    this.#noteAttempt()
  }

  /** Counts that are handed back, and the ranks that events bring, come after the flush that caused them. */
  async #empty(outbox: Outbox): Promise<void> {
    let [least, shrankAt] = [Infinity, 0]
    // Batches that come back whole are acknowledged too, so only a smaller backlog is progress.
    const stuck = (): HotlaneError | undefined => {
      if (this.#stopped || this.#log.failure) return closedError()
      if (outbox.backlog.bytes < least) [least, shrankAt] = [outbox.backlog.bytes, performance.now()]
      const trouble = performance.now() - shrankAt > REFUSAL_MS ? outbox.trouble() : undefined
      return trouble?.code === 'STORE_REJECTED' ? trouble : undefined
    }
    for (;;) {
      const problem = stuck()
      if (problem) throw problem
      await outbox.flush((owing, stalledMs) => stuck() ?? outbox.whenStalled(owing, stalledMs))
      if (outbox.backlog.keys === 0) return
      if (performance.now() - shrankAt > REFUSAL_MS + this.#context.timeoutMs && outbox.backlog.bytes >= least) {
        throw outbox.trouble()
      }
      await sleep(POLL_MS)
    }
  }

  #newOutbox(): Outbox {
    const outbox = new Outbox(this.#context, randomBytes(9).toString('hex'))
    outbox.recorder = outbox.commands.log = this.#log
    return outbox
  }

  #noteAttempt(): void {
    appendTo(pathOf(this.#folder, 'attempts'), '.')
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

function doubtAbout(ageMs: number): string | undefined {
  if (ageMs > MAX_AGE_MS) return "it is over six days old by the store's clock"
  return ageMs < -DAY_MS ? "its age is unknown, as it is dated over a day ahead of the store's clock" : undefined
}
