import type { Timer } from '../../base/clock.js'
import type { Thread } from '../../runtime/shared/contract.js'
import { LockAttempt } from '../shared/attempt.js'
import { ENTRIES, Phase } from '../shared/memory.js'
import { type LockCall, LOOK_MS, type LossNotice } from '../shared/protocol.js'
import { lockValue, NO_PLACE } from '../stores/store.js'
import type { LockContext } from './contender.js'

type Adopt = (thread: Thread<LossNotice>, call: LockCall, entry: number, value: string) => void

/** Looks after the entries of callers that vote for themselves: it takes on their locks, and frees what they leave. */
export class Adopter {
  readonly #context: LockContext
  readonly #adopt: Adopt
  readonly #voters = new Map<number, { thread: Thread<LossNotice>; valueStart: string }>()
  #timer: Timer | undefined

  constructor(context: LockContext, adopt: Adopt) {
    this.#context = context
    this.#adopt = adopt
  }

  /** Returns the start of that thread's values. */
  enrol(thread: Thread<LossNotice>): string {
    const valueStart = this.#context.checks.newValueStart()
    this.#voters.set(thread.seat, { thread, valueStart })
    return valueStart
  }

  /** Looks soon, and again for as long as a caller has an entry. */
  watch(): void {
    const { clock, memory } = this.#context
    memory.watched = true
    if (this.#timer) return
    this.#timer = clock.after(LOOK_MS, () => {
      this.#timer = undefined
      memory.watched = false
      const longAgo = clock.now() - LOOK_MS
      for (const entry of this.entries()) if (memory.enteredAt(entry) <= longAgo) this.visit(entry)
      if (this.entries().length > 0) this.watch()
    })
  }

  /** Those that are their callers' still, or only those in one phase. */
  entries(only?: Phase): number[] {
    const found = []
    for (let entry = 0; entry < ENTRIES && this.#voters.size > 0; entry++) {
      const { phase } = this.#context.memory.state(entry)
      if (only ? phase === only : phase !== Phase.FREE && phase !== Phase.ADOPTED) found.push(entry)
    }
    return found
  }

  /** A vote under way is left alone, since its caller may yet believe in it, unless that is the seat which has `ended`. */
  visit(entry: number, ended?: number): void {
    const { memory, clock, quorum } = this.#context
    const { seat, phase } = memory.state(entry)
    if (phase === Phase.FREE || phase === Phase.ADOPTED) return
    if (phase !== Phase.HELD && phase !== Phase.GIVEN_UP && seat !== ended) return
    if (!memory.move(entry, seat, phase, Phase.ADOPTED)) return
    if (phase !== Phase.WRITING) {
      const { thread, valueStart } = this.#voters.get(seat)!
      const call = memory.read(entry)
      const value = lockValue(valueStart, call[0])
      if (phase === Phase.HELD) return this.#adopt(thread, call, entry, value)
      this.free(call[1], value)
      // The vote is on another connection, so it may arrive after this release.
      if (phase === Phase.VOTING) clock.after(quorum.settings.nodeTimeoutMs, () => this.free(call[1], value)).unref()
    }
    memory.move(entry, seat, Phase.ADOPTED, Phase.FREE)
  }

  visitAll(ended?: number): void {
    for (const entry of this.entries()) this.visit(entry, ended)
  }

  free(keys: readonly string[], value: string): void {
    new LockAttempt(this.#context.quorum, keys, value, NO_PLACE).resume(0).release(false, () => {})
  }
}
