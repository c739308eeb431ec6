import { hostname } from 'node:os'
import { closedError, HotlaneError } from '../../../base/errors.js'
import { isLasting } from '../../../delivery/destination.js'
import type { Settled } from '../../shared/types.js'
import { type Entry, entryOf, type Register } from '../../stores/register.js'
import { Claim, type Holdings } from './claim.js'
import { isAbandoned } from './overflow.js'
import { Watermark } from './watermark.js'

const MAX_POLL_MS = 500

/** One call of `settled`. */
interface Question {
  beforeMs: number
  ignore: ReadonlySet<string>
  deadline: number
  /** For the caller's own counts, once `beforeMs` has passed. */
  claim?: Claim
  flush?: { done: Promise<unknown>; ended: boolean }
}

/** Keeps this engine's watermarks, and answers `engine.settled` from those of all engines. The embedded store has no register. */
export class Settling {
  readonly #registers: readonly Register[]
  readonly #holdings: Holdings
  readonly #watermarks: Watermark[]
  #stopped = false

  constructor(registers: readonly Register[], holdings: Holdings) {
    this.#registers = registers
    this.#holdings = holdings
    this.#watermarks = registers.map((register) => new Watermark(register, holdings))
  }

  tend(): void {
    for (const watermark of this.#watermarks) watermark.tend()
  }

  async ready(): Promise<void> {
    await Promise.all(this.#watermarks.map((watermark) => watermark.enter()))
  }

  /** Leaves the entries as they are, to be waited for. */
  stop(): void {
    this.#stopped = true
    for (const watermark of this.#watermarks) watermark.stop()
  }

  /** For an engine that has delivered everything. False if an entry stays. It never rejects. */
  async end(timeoutMs: number): Promise<boolean> {
    this.stop()
    return !(await Promise.all(this.#watermarks.map((watermark) => watermark.end(timeoutMs)))).includes(false)
  }

  /** It rejects if a store did not answer the last look. */
  async settled(beforeMs: number, waitMs: number | undefined, ignore: string[]): Promise<Settled> {
    const { clock, timeoutMs } = this.#holdings.outbox.context
    const question = { beforeMs, ignore: new Set(ignore), deadline: clock.now() + (waitMs ?? timeoutMs) }
    await this.#awaitConnections()
    for (let looks = 0; ; looks++) {
      try {
        if (this.#stopped) throw closedError()
        const answer = await this.#look(question)
        if (answer.settled || clock.now() >= question.deadline) return answer
      } catch (error) {
        const passes = error instanceof HotlaneError && !isLasting(error) && !this.#stopped
        if (!passes) throw error
        if (clock.now() >= question.deadline) throw new HotlaneError('STORE_UNAVAILABLE', error.message)
      }
      await clock.sleep(Math.min(clock.backoffMs(looks, MAX_POLL_MS), question.deadline - clock.now()))
    }
  }

  /** An engine that has only just started gets its one look, however short the wait. */
  async #awaitConnections(): Promise<void> {
    const { clock, destination, timeoutMs } = this.#holdings.outbox.context
    const isKnown = ({ partition }: Register): boolean =>
      Boolean(destination.nodeOf(partition)?.session ?? destination.outage(partition))
    await clock.until(() => this.#stopped || this.#registers.every(isKnown), timeoutMs, 5)
  }

  /**
   * The order matters. A writer that enters after the lists were read has reached the store after its time was read. And
   * a writer sets amounts aside before it moves its watermark.
   */
  async #look(question: Question): Promise<Settled> {
    const { outbox } = this.#holdings
    const { clock, destination } = outbox.context
    const outage = destination.outage()
    if (outage) throw outage
    const times = await Promise.all(this.#registers.map(async (each) => (await each.time()) ?? clock.date()))
    const ownIsStored = await this.#isOwnStored(question, Math.min(...times))
    const behind = new Map<string, Entry>()
    const lists = await Promise.all(this.#registers.map((each, i) => this.#list(each, question, times[i])))
    for (const [writer, entry] of lists.flat()) {
      const isBehind = entry.throughMs < question.beforeMs && !(ownIsStored && writer === outbox.writer)
      if (isBehind && entry.seenMs >= (behind.get(writer)?.seenMs ?? 0)) behind.set(writer, entry)
    }
    // The caller's own watermark will do, while counts that it made later are stuck.
    if (!ownIsStored && !lists.flat().some(([writer]) => writer === outbox.writer))
      behind.set(outbox.writer, { throughMs: 0, seenMs: clock.date(), host: hostname(), pid: process.pid })
    const counts = await Promise.all(this.#registers.map(async (each) => (await each.countRefused?.()) ?? 0))
    const refused = counts.reduce((sum, count) => sum + count, 0)
    const waitingFor = Array.from(behind, ([writer, { host, pid, seenMs }]) => ({
      writer,
      host,
      pid,
      lastSeen: new Date(seenMs),
    })).sort((a, b) => a.lastSeen.getTime() - b.lastSeen.getTime())
    return { settled: waitingFor.length === 0 && refused === 0, waitingFor, refused }
  }

  /** The caller does not wait for its own beat, but flushes. */
  async #isOwnStored(question: Question, storeMs: number): Promise<boolean> {
    const holdings = this.#holdings
    const { clock } = holdings.outbox.context
    if (Math.min(clock.date(), storeMs) < question.beforeMs) return false
    const claim = (question.claim ??= await Claim.make(holdings, storeMs))
    if (!question.flush || question.flush.ended) question.flush = this.#flush()
    const patienceMs = Math.min(Math.max(question.deadline - clock.now(), 0), MAX_POLL_MS)
    await clock.within(question.flush.done, patienceMs, closedError).catch(() => {})
    return claim.isConfirmed()
  }

  /** It also compares the markers behind a pooler. What it cannot deliver shows in the claim. */
  #flush(): NonNullable<Question['flush']> {
    const end = (): boolean => (flush.ended = true)
    const flush = { done: this.#holdings.flush().then(end, end), ended: false }
    return flush
  }

  /** Without the entries that are ignored. Those of them that are abandoned are deleted, if this user may. */
  async #list(register: Register, { ignore }: Question, nowMs: number): Promise<[string, Entry][]> {
    const entries = Array.from(await register.list(), ([writer, text]): [string, Entry] => [writer, entryOf(text)])
    for (const [writer, entry] of entries) {
      if (ignore.has(writer) && isAbandoned(entry, nowMs)) await register.put(writer, undefined).catch(() => {})
    }
    return entries.filter(([writer]) => !ignore.has(writer))
  }
}

/** Deletes the entries of a dead writer whose journal has been delivered. One that this user may not delete stays. */
export async function retire(registers: readonly Register[], writer: string): Promise<void> {
  for (const register of registers) {
    await register.put(writer, undefined).catch((error: unknown) => {
      if (!(error instanceof HotlaneError) || !isLasting(error)) throw error
    })
  }
}
