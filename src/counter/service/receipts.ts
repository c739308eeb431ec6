import type { Amount } from '../../base/amounts.js'
import { Deque } from '../../base/deque.js'
import { MINUTE_MS } from '../../base/duration.js'
import { heapBytes } from '../../base/heap.js'
import { tallyIn } from '../shared/commands.js'
import { amountOf, SLOT_PARTITIONS } from '../../delivery/batch.js'
import type { Node } from '../../delivery/destination.js'
import type { Sent } from '../../delivery/lookout.js'
import { type Command, senderOf } from '../shared/commands.js'
import { commandsIn, type Entry } from '../shared/write-log.js'
import type { CounterKeys } from '../stores/keys.js'

/** Other senders may prune a receipt of this age, as counts.lua does. */
export const RECEIPT_LIFETIME_MS = 10 * MINUTE_MS
const MAX_BYTES = Math.min(64 * 2 ** 20, heapBytes() / 8)
const KEPT_BYTES = 200
const RETIRED = senderOf('retired:')

/** A request that the store has acknowledged, and that a failover may forget. */
export interface Kept extends Sent {
  readonly receipt: Receipt
  readonly seq: number
  readonly sentAtMs: number
  /** The size of its counts. */
  readonly size: number
  /** Its `Entry`. As objects, the commands of a busy half minute would take most of the collector's time. */
  readonly text: string
  readonly counterAt: (place: number) => CounterKeys
  /** Whether its sets and deletes have been reported as forgotten. */
  reported?: true
}

/** What this process knows of one sender's receipt in one slot. */
export class Receipt {
  readonly sender: string
  readonly slot: number
  /** Undefined until the store has been asked. */
  incarnation: string | undefined
  /** The last request that the store has. Kept ones beyond it are due again. */
  at = 0
  readonly kept = new Deque<Kept>()
  /** The last request with an effect that is no longer kept, and the size of all such. */
  dropped = { seq: 0, size: 0 }
  /** The date of the last request's first try. */
  sentAtMs = -Infinity
  /** When this process last heard of a request, by `Clock.now`, which a change of the date leaves alone. */
  usedAt = -Infinity
  /** The connection on which all this was last known to be right, and when. */
  session: Node['session']
  confirmedAt = -Infinity
  /** Set until the store has been asked again. */
  suspect = false
  /** The number of a replay that has had no answer. */
  replaying: number | undefined

  constructor(sender: string, slot: number) {
    this.sender = sender
    this.slot = slot
  }

  get sound(): boolean {
    return !this.suspect && (this.kept.last?.seq ?? 0) <= this.at
  }

  keptBeyond(seq: number): Kept[] {
    const beyond: Kept[] = []
    for (let at = this.kept.length - 1; at >= 0 && this.kept.at(at)!.seq > seq; at--) beyond.push(this.kept.at(at)!)
    return beyond.reverse()
  }
}

/** The receipts of all of this process's threads, those that have ended too, with the requests that they cover. */
export class Receipts {
  readonly all = new Map<string, Receipt>()
  /** Those of SQL tables. */
  readonly ofTables = new Set<Receipt>()
  /** Oldest first. */
  readonly #kept = new Set<Kept>()
  #bytes = 0

  of(sender: string, slot: number): Receipt {
    const name = `${sender} ${slot}`
    if (!this.all.has(name)) this.all.set(name, new Receipt(sender, slot))
    if (slot >= SLOT_PARTITIONS) this.ofTables.add(this.all.get(name)!)
    return this.all.get(name)!
  }

  keep(kept: Kept): void {
    kept.receipt.kept.push(kept)
    this.#kept.add(kept)
    this.#bytes += KEPT_BYTES + kept.text.length
    if (this.#bytes > MAX_BYTES) this.trim(-Infinity)
  }

  /** Gives up a receipt's requests beyond this number. */
  abandon({ kept }: Receipt, seq: number): void {
    while ((kept.last?.seq ?? 0) > seq) this.#forget(kept.pop()!)
  }

  /** Drops the requests that were acknowledged by `oldest` or do not fit, unless the store may have forgotten them. */
  trim(oldest: number): void {
    for (const kept of this.#kept) {
      const { receipt, seq, size, acknowledgedAt } = kept
      if (this.#bytes <= MAX_BYTES * 0.9 && acknowledgedAt! > oldest) break
      if (!receipt.sound) continue
      this.#forget(receipt.kept.shift()!)
      receipt.dropped = { seq, size: receipt.dropped.size + size }
    }
  }

  /**
   * Forgets the receipts that the store may have pruned. One that was never written stands in for those of each slot and
   * incarnation, so that the loss of the incarnation is still reported with their size.
   */
  prune(now: number, inUse: (receipt: Receipt) => boolean): void {
    for (const [name, receipt] of this.all) {
      const isOld = now - receipt.usedAt > RECEIPT_LIFETIME_MS
      if (!isOld || !receipt.sound || receipt.kept.length > 0 || inUse(receipt)) continue
      const { sender, slot, incarnation = '', session, dropped } = receipt
      if (sender.startsWith(RETIRED) && dropped.size > 0) continue
      this.all.delete(name)
      this.ofTables.delete(receipt)
      if (dropped.size === 0) continue
      const heir = this.of(RETIRED + incarnation.slice(-18), slot)
      Object.assign(heir, { incarnation, session, dropped: { seq: 1, size: heir.dropped.size + dropped.size } })
    }
  }

  #forget(kept: Kept): void {
    this.#kept.delete(kept)
    this.#bytes -= KEPT_BYTES + kept.text.length
  }
}

/** Those that took effect. */
export function commandsOf({ text, counterAt }: Kept): Command<CounterKeys>[] {
  return commandsIn((JSON.parse(text) as Entry)[1], counterAt)
}

export function sizeOf(commands: readonly Command<unknown>[]): number {
  let size = 0
  for (const { action } of commands) if ('by' in action) size += Math.abs(action.by)
  return size
}

/** What commands add to totals, for an error's `counts`. */
export function amountsOf(commands: readonly Command<CounterKeys>[]): Amount[] {
  return commands.flatMap(({ counter, id, action }) =>
    'by' in action ? amountOf(counter, id, tallyIn(action) ?? action.by) : [],
  )
}

export function* keptAmounts(receipts: Receipt[]): Generator<Amount> {
  for (const { kept } of receipts) for (const each of kept) yield* amountsOf(commandsOf(each))
}
