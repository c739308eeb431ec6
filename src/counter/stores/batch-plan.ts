import type { Amount } from '../../base/amounts.js'
import { show } from '../../base/check.js'
import type { Delta, PlainId } from '../../base/count.js'
import { HotlaneError } from '../../base/errors.js'
import { isMeter } from '../../base/meter-rows.js'
import { amountOf, amountsOf, BOARD, hasAmounts, type Part } from '../../delivery/batch.js'
import type { Outcome } from '../../delivery/destination.js'
import type { CounterKeys, Keyspace } from './keys.js'
import { MemberLists } from './members.js'
import { MOVED, type Reply } from './operations.js'
import { keyOf, Plan } from './plan.js'

/** A batch as keys and operations, and the way back from a store's reply to the batch's outcome. */
export class BatchPlan extends Plan {
  readonly #parts: Part<CounterKeys>[]
  /** By their places in the batch, the parts of distinct counts. */
  #lists: Map<number, MemberLists> | undefined
  /** Whose total each key is. It is made only when one has been refused. */
  #totals: Map<string, [CounterKeys, PlainId]> | undefined

  constructor(space: Keyspace, partition: number, parts: Part<CounterKeys>[], nowMs: number) {
    super(space, partition, nowMs)
    this.#parts = parts
    parts.forEach((part, index) => this.#addPart(part, index))
  }

  /** `size` is that of the batch's counts. */
  outcomeOf(reply: Reply, size: number): Outcome {
    const { back = [], cancelled = false, fault } = reply
    if (fault !== undefined) return brokenOff(this.#parts, size, fault)
    return {
      cancelled,
      handedBack: back
        .flatMap((entry) => this.#countsOf(entry))
        .map(([part, from, to, complaint]) => {
          if (complaint === MOVED) return { part, from, to, reason: moving() }
          const group = this.#parts[part]
          const keys = `${show(keyOf(group, group.ids[from]))}${to - from > 1 && group.shard !== BOARD ? ' and others' : ''}`
          return {
            part,
            from,
            to,
            reason: complaint ? rejected(`the counts for key ${keys} wait: ${complaint}`) : undefined,
          }
        }),
      dropped: this.droppedOf(reply, (key, delta) => this.#amountsAt(key, delta)),
    }
  }

  /** Empty for a key that is no total, such as one of history. */
  #amountsAt(key: string, delta: string): Amount[] {
    this.#totals ??= new Map(
      this.#parts.filter(hasAmounts).flatMap((part) => part.ids.map((id) => [keyOf(part, id), [part.counter, id]])),
    )
    const total = this.#totals.get(key)
    return total ? [amountOf(...total, Number(delta))] : []
  }

  /** The store names members by the places of their lists. */
  #countsOf([part, from, to, complaint]: NonNullable<Reply['back']>[number]): NonNullable<Reply['back']> {
    const runs = this.#lists?.get(part)?.countsOf(from, to) ?? [[from, to]]
    return Array.from(runs, ([first, end], i) => [part, first, end, i === 0 || complaint === MOVED ? complaint : ''])
  }

  #addPart(part: Part<CounterKeys>, index: number): void {
    if (part.shard === BOARD) return this.#rank(part, index)
    // Only a test engine's store is given a meter's rows, and it keeps those apart.
    if (isMeter(part.counter.definition.sql)) return
    if (part.counter.definition.distinct) {
      const lists = new MemberLists(part, index, this.keys, this.nowMs)
      ;(this.#lists ??= new Map()).set(index, lists)
      return void this.operations.push(lists.operation)
    }
    // Other shards are used only once a batch like this one has told every reader of the slot about them.
    if (part.shard === 0 && part.counter.shards > 1)
      for (const slot of new Set(part.ids.map((id) => part.counter.slotOf(id, 0))))
        this.declare(part.counter, slot, index)
    const run = this.begin(part, { op: 'add' as const, part: index })
    for (let i = 0; i < part.ids.length; i++) this.extend(run, part.ids[i], part.deltas[i] as Delta)
  }

  /** Scores are counts negated. Ascending order then puts the highest first, and ties in the order of their ids. */
  #rank(group: Part<CounterKeys>, part: number): void {
    const windows = this.windowsOf(group)
    const deltas = group.deltas.map((delta) => String(-(delta as Delta)))
    if (windows) this.operations.push({ op: 'rank', part, ...windows, members: group.ids.map(String), deltas })
  }
}

function rejected(message: string): HotlaneError {
  return new HotlaneError('STORE_REJECTED', message)
}

function moving(): HotlaneError {
  return new HotlaneError('STORE_UNAVAILABLE', 'a slot of the Cluster is being moved, or has no node')
}

/** The script met a bug after its marker had moved. What it had not reached is gone. */
function brokenOff(parts: Part[], size: number, fault: string): Outcome {
  const message = `a bug in hotlane's script broke a batch off, so the store lacks up to ${size} counts: ${fault}`
  const reason = new HotlaneError('COUNTS_LOST', message, { cause: new Error(fault), counts: amountsOf([{ parts }]) })
  return { cancelled: false, handedBack: [], dropped: [{ size, reason }] }
}
