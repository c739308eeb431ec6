import { hostname } from 'node:os'
import { Calendar } from '../../../base/calendar.js'
import type { Clock } from '../../../base/clock.js'
import { MINUTE_MS } from '../../../base/duration.js'
import { HotlaneError } from '../../../base/errors.js'
import { SLOT_PARTITIONS } from '../../../delivery/batch.js'
import { isLasting, type Node } from '../../../delivery/destination.js'
import type { Lane } from '../../../delivery/lane.js'
import type { Outbox } from '../../../delivery/outbox.js'
import { type Acknowledged, type Register, textOf } from '../../stores/register.js'
import type { Receipt } from '../receipts.js'
import { Claim, type Holdings } from './claim.js'
import { foldOverflow } from './overflow.js'

const BEAT_MS = 3000
const POLL_MS = 50
/** In SQL, the pause after a beat is this many times as long as the engine has been idle. */
const IDLE_FACTOR = 4
const PAST_EDGE_MS = 1000

/**
 * This engine's entry in one store's register.
 *
 * The engine enters as soon as it has a counter, since an add reaches no store, and nobody could tell later whether a
 * silent engine had made one. Each beat then makes a claim, waits until that holds and the replicas have confirmed it,
 * and writes its time. So a watermark is in no store before the counts that it vouches for, even after a failover.
 *
 * Whenever the store may have forgotten something, the engine enters afresh and vouches for nothing.
 */
export class Watermark {
  readonly #register: Register
  readonly #holdings: Holdings
  readonly #outbox: Outbox
  readonly #clock: Clock
  /** When this process began, by its own clock. */
  readonly #bornMs: number
  readonly #calendars = new Map<string, Calendar>()
  /** What the entry rests on. It is replaced when any of that changes. */
  #term: Term | undefined
  #beating: Promise<void> | undefined
  #dueAt = -Infinity
  #beganAt = -Infinity
  /** The sum of the chains' numbers, and when that last changed. */
  #activity = { seqs: 0, at: -Infinity }
  /** The writer whose entry may be in the store. */
  #entered: string | undefined
  /** Earlier ones, which were fenced. */
  readonly #former = new Set<string>()
  #failure: unknown
  #reported = false
  #folded = false
  #stopped = false

  constructor(register: Register, holdings: Holdings) {
    this.#register = register
    this.#holdings = holdings
    this.#outbox = holdings.outbox
    this.#clock = holdings.outbox.context.clock
    this.#bornMs = this.#clock.date() - process.uptime() * 1000
  }

  /** Begins a beat if one is due. */
  tend(): void {
    if (this.#stopped || !this.#isWanted) return
    const [term, now] = [this.#currentTerm(), this.#clock.now()]
    const seqs = this.#chains().reduce((sum, { seq }) => sum + seq, 0)
    if (seqs !== this.#activity.seqs) this.#activity = { seqs, at: now }
    const dueAt = this.#activity.at > this.#beganAt ? Math.min(this.#dueAt, this.#beganAt + BEAT_MS) : this.#dueAt
    if (this.#beating || !term.session || (term.tried && now < dueAt)) return
    this.#beganAt = now
    this.#beating = this.#beat(term)
      .catch((error: unknown) => this.#fail(term, error))
      .finally(() => (this.#beating = undefined))
  }

  /** Resolves once the store knows this engine, or has refused to. */
  async enter(): Promise<void> {
    const isOver = (): boolean => (this.tend(), this.#stopped || !this.#isWanted || this.#term!.tried)
    if (await this.#clock.until(isOver, this.#outbox.context.timeoutMs, 5)) return
    throw this.#failure ?? this.#outbox.trouble(this.#register.partition)
  }

  stop(): void {
    this.#stopped = true
  }

  /** Deletes the entry of an engine that has delivered everything. False if the entry stays, for a cause that may pass. */
  async end(timeoutMs: number): Promise<boolean> {
    this.stop()
    if (this.#entered === undefined) return true
    const [clock, { partition }] = [this.#clock, this.#register]
    const deadline = clock.now() + timeoutMs
    // A connection that has just been cut is waited for, and a store that is known to be away is not.
    for (; !this.#outbox.context.destination.outage(partition) && clock.now() < deadline; await clock.sleep(POLL_MS)) {
      try {
        return await clock.within(this.#leave(), deadline - clock.now(), () => this.#outbox.trouble(partition))
      } catch (error) {
        this.#reportBug(error)
        if (!(error instanceof HotlaneError) || isLasting(error)) return true
      }
    }
    return false
  }

  async #leave(): Promise<boolean> {
    await this.#beating
    const { writer } = this.#outbox
    if (this.#entered !== undefined && this.#entered !== writer) this.#former.add(this.#entered)
    await this.#leaveFormer()
    if (this.#entered !== writer || (await this.#register.put(writer, undefined, this.#chains()))) return true
    // Either a marker has gone back, or there was nothing to delete.
    return !(await this.#register.list()).has(writer)
  }

  get #isWanted(): boolean {
    return this.#holdings.defined().some(({ sql }) => sql !== undefined || !this.#register.isSql)
  }

  async #beat(term: Term): Promise<void> {
    const [register, clock] = [this.#register, this.#clock]
    const storeMs = (await register.time()) ?? clock.date()
    const isOver = (): boolean => this.#stopped || term !== this.#currentTerm()
    // This process counted nothing before it began.
    term.throughMs ??= Math.max(Math.floor(Math.min(this.#bornMs, storeMs - process.uptime() * 1000)), 0)
    const claim = term.entered ? (term.claim ??= await Claim.make(this.#holdings, storeMs)) : undefined
    if (claim) await clock.until(() => isOver() || claim.holds(), BEAT_MS, POLL_MS)
    const isProven = claim !== undefined && !isOver() && (await this.#prove(term, claim))
    if (isOver()) return
    if (isProven) [term.throughMs, term.claim] = [claim.throughMs, undefined]
    const entry = { throughMs: term.throughMs, seenMs: storeMs, host: hostname(), pid: process.pid }
    const before = this.#entered
    if (before !== undefined && before !== this.#outbox.writer) this.#former.add(before)
    this.#entered = this.#outbox.writer
    const taken = await register
      .put(this.#entered, textOf(entry), claim ? this.#chains() : [])
      .catch((error: unknown) => {
        if (error instanceof HotlaneError && isLasting(error)) this.#entered = before
        throw error
      })
    term.entered = term.tried = true
    this.#dueAt = isProven && taken && register.isSql ? this.#afterIdling(claim) : this.#beganAt + BEAT_MS
    if (!taken) this.#recheck()
    await this.#leaveFormer()
    if (!this.#folded) foldOverflow(register, storeMs).catch(this.#reportBug)
    this.#folded = true
  }

  /** A fenced writer's entry is for its adopter to delete. If that has happened already, this engine may have put it back. */
  async #leaveFormer(): Promise<void> {
    for (const writer of this.#former) {
      if (await this.#holdings.wasDelivered(writer)) await this.#register.put(writer, undefined)
      this.#former.delete(writer)
    }
  }

  /** Replicas are asked only if there has been a batch since they last confirmed. */
  async #prove(term: Term, claim: Claim): Promise<boolean> {
    const { batches, replays } = this.#outbox.context.totals
    if (term.confirmed === batches + replays) return claim.holds()
    if (!(await claim.isConfirmed())) return false
    term.confirmed = batches + replays
    return true
  }

  /** When the next beat is due if nothing is counted meanwhile: less and less often, but just after each hour's edge. */
  #afterIdling({ madeAt, throughMs }: Claim): number {
    let pauseMs = this.#idlePauseMs
    for (const { sql, timeZone = 'UTC' } of this.#holdings.defined()) {
      if (!sql) continue
      if (!this.#calendars.has(timeZone)) this.#calendars.set(timeZone, new Calendar(timeZone))
      const edgeMs = this.#calendars.get(timeZone)!.next('hour', Math.floor(throughMs / MINUTE_MS)) * MINUTE_MS
      pauseMs = Math.min(pauseMs, edgeMs - throughMs + PAST_EDGE_MS)
    }
    return madeAt + pauseMs
  }

  get #idlePauseMs(): number {
    return Math.max((this.#clock.now() - this.#activity.at) * IDLE_FACTOR, BEAT_MS)
  }

  /** A user who may only read is refused, and that is no news. It is if the engine counts, since nobody will wait for it. */
  #fail(term: Term, error: unknown): void {
    this.#failure = error
    this.#reportBug(error)
    const isRefused = !(error instanceof HotlaneError) || isLasting(error)
    term.tried ||= isRefused
    this.#dueAt = this.#clock.now() + (isRefused && !term.entered ? this.#idlePauseMs : BEAT_MS)
    if (!(error instanceof HotlaneError) || !isRefused || this.#reported) return
    if (this.#entered !== undefined || this.#chains().length === 0) return
    this.#reported = true
    const effect = 'so `settled` in other engines will not wait for its counts'
    this.#outbox.context.report(
      new HotlaneError('STORE_REJECTED', `this engine cannot store its watermark, ${effect}: ${error.message}`),
    )
  }

  /** An adopter that takes this engine for dead deletes its entry, so a change of the journal ends a term too. */
  #currentTerm(): Term {
    const { journal, writes } = this.#holdings
    const { session } = this.#outbox.context.destination.nodeOf(this.#register.partition) ?? {}
    const repairs = this.#lanes().reduce((sum, { chain }) => sum + chain.revision, 0)
    const basis = [this.#outbox.writer, repairs, writes.restorer.revision, journal?.mode, journal?.epoch].join()
    if (this.#term && this.#term.session === session && this.#term.basis === basis) return this.#term
    this.#activity.at = this.#clock.now()
    return (this.#term = { session, basis, tried: false, entered: false })
  }

  /** A marker has gone back. Finding out how far ends this term. */
  #recheck(): void {
    for (const lane of this.#lanes()) this.#outbox.recheck(lane).catch(() => {})
    for (const receipt of this.#receipts()) this.#holdings.writes.distrust(receipt)
  }

  #isOfStore(partition: number): boolean {
    return partition >= SLOT_PARTITIONS === this.#register.isSql
  }

  #lanes(): Lane[] {
    return [...this.#outbox.lanes.values()].filter(({ partition }) => this.#isOfStore(partition))
  }

  /** Those of awaited writes that could still be sent again. Older ones may have been pruned. */
  #receipts(): Receipt[] {
    const { all } = this.#holdings.writes.receipts
    return [...all.values()].filter(({ slot, kept }) => kept.length > 0 && this.#isOfStore(slot))
  }

  #chains(): Acknowledged[] {
    return [
      ...this.#lanes().map(({ partition, chain }) => ({ writer: chain.writer, partition, seq: chain.acknowledged })),
      ...this.#receipts().map(({ sender, slot, at }) => ({ writer: sender, partition: slot, seq: at })),
    ].filter(({ seq }) => seq > 0)
  }

  readonly #reportBug = (error: unknown): void => {
    if (!(error instanceof HotlaneError)) this.#outbox.context.report(error)
  }
}

/** A stretch in which the store has forgotten nothing, as far as is known. */
interface Term {
  readonly session: Node['session']
  readonly basis: string
  /** Whether the store has answered a request to enter, and whether it took the entry. */
  tried: boolean
  entered: boolean
  throughMs?: number
  /** The claim that has yet to hold. */
  claim?: Claim
  /** How many batches had been sent when the replicas last confirmed. */
  confirmed?: number
}
