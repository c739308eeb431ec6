// The bookkeeping that follows the destination's word on a batch or a marker.
import type { PlainId } from '../base/count.js'
import type { Count } from '../base/tally.js'
import { HotlaneError, invariant } from '../base/errors.js'
import { amountsOf, type Backlog, type Batch, BOARD, type CounterInfo, type Group, type Part } from './batch.js'
import type { Chain, Repair } from './chain.js'
import { type DeliveryContext, isLasting, type Outcome } from './destination.js'
import type { Pending } from './pending.js'
import type { ReplayBuffer } from './replay-buffer.js'

/** Hears of every change to what an outbox holds, in order. The journal is one. */
export interface Recorder {
  counted(counter: CounterInfo, minute: number, shard: number, id: PlainId, delta: Count): void
  numbered(batch: Batch): void
  /** The counts that the batch handed back have just been `counted` again, and are recorded with this or not at all. */
  acknowledged(batch: Batch): void
  /** Resolves once sending what has been numbered cannot lead a recovery to count it again. */
  secured(): Promise<void>
}

/** What is kept for all the lanes of one outbox. */
export interface Accounts {
  readonly context: DeliveryContext
  readonly backlog: Backlog
  readonly replayBuffer: ReplayBuffer
  readonly recorder: Recorder | undefined
  /** Whether the id's partition is still that of the lane. Only an adopted outbox has lanes for which it is not. */
  belongs(partition: number, group: Group, id: PlainId): boolean
  /** Takes a count that is due, and belongs in another lane than this partition's. */
  forward(partition: number, group: Group, id: PlainId, delta: Count, since: number): void
  /** Hears of each batch that was applied whole. */
  readonly onApplied: ((batch: Batch) => void) | undefined
}

interface LaneContents {
  chain: Chain
  pending: Pending
}

/** Some counts of a batch, by their places in it. */
interface Range {
  part: number
  from: number
  to: number
  due?: true
}

export interface Settlement {
  /** The destination now turns the next batch away, until that says that this one has been heard. */
  handedBack: boolean
  heldKeys: number
  reason: HotlaneError | undefined
}

/** Moves the chain past its first open batch, and takes back what was not applied. */
export function settleBatch(batch: Batch, outcome: Outcome, lane: LaneContents, accounts: Accounts): Settlement {
  const { context, recorder, replayBuffer, backlog } = accounts
  const { cancelled, dropped, setAside = [] } = outcome
  const ranges = cancelled
    ? batch.parts.map(({ ids }, part) => ({ part, from: 0, to: ids.length }))
    : outcome.handedBack
  const handedBack = cancelled || ranges.length + dropped.length + setAside.length > 0
  const isNews = batch.acknowledgedAt === undefined

  // What comes back will be behind the later batches, which must not make the lane seem younger than it.
  for (const later of handedBack ? lane.chain.open : []) later.since = Math.min(later.since, batch.since)
  const heldKeys = handedBack ? takeBack(batch, ranges, !cancelled, lane, accounts) : 0

  if (heldKeys > 0) context.totals.retries++
  if (isNews && !cancelled) {
    context.totals.batches++
    context.totals.writes += batch.size - heldKeys
    context.observer?.applied(batch, outcome)
  }
  for (const { size, reason } of dropped) lose(size, reason, context)
  for (const { reason } of setAside) context.report(reason)
  for (const { reason } of outcome.handedBack) if (reason && isLasting(reason)) context.report(reason)
  if (!handedBack) accounts.onApplied?.(batch)
  lane.chain.advance()
  charge(backlog, batch, -1)
  recorder?.acknowledged(batch)
  batch.acknowledgedAt = context.clock.now()
  replayBuffer.add(batch)
  return {
    handedBack,
    heldKeys: cancelled ? 0 : heldKeys,
    reason: outcome.handedBack.find(({ due }) => !due)?.reason,
  }
}

/** Follows up on `Chain.reconcile`. A marker that was `pruned` for its age says nothing of what it acknowledged. */
export function settleRepair(
  { replayed, abandoned, lost }: Repair,
  { partition, anotherServer, pruned }: { partition: number; anotherServer: boolean; pruned: boolean },
  { context, backlog, replayBuffer, recorder }: Accounts,
): void {
  for (const batch of replayed) {
    replayBuffer.recall(batch)
    charge(backlog, batch, 1)
  }
  context.totals.replays += replayed.length
  const unanswered = abandoned.filter((batch) => !replayBuffer.recall(batch))
  for (const batch of unanswered) {
    charge(backlog, batch, -1)
    recorder?.acknowledged(batch)
  }
  const size = pruned ? unanswered.reduce((sum, batch) => sum + batch.counted - batch.countedBefore, 0) : lost
  if (size === 0 && unanswered.length === 0) return
  const cause = anotherServer ? 'a failover or a restart' : 'a flush of its data or an eviction'
  const message =
    context.destination.describeLoss?.(partition, size) ??
    `after ${cause}, Redis lacks up to ${size} counts that were sent`
  lose(size, new HotlaneError('COUNTS_LOST', message, { counts: amountsOf(pruned ? unanswered : abandoned) }), context)
}

export function charge(backlog: Backlog, { size, bytes }: Batch, sign: 1 | -1): void {
  backlog.keys += sign * size
  backlog.bytes += sign * bytes
  invariant(backlog.keys >= 0 && backlog.bytes >= 0, 'no more leaves the backlog than has entered it')
}

function lose(size: number, reason: HotlaneError, { totals, report }: DeliveryContext): void {
  totals.lostCounts += size
  report(reason)
}

/** Returns how many counts are pending again. */
function takeBack(
  batch: Batch,
  ranges: readonly Range[],
  hold: boolean,
  { chain, pending }: LaneContents,
  accounts: Accounts,
): number {
  const since = Math.min(batch.since, batch.heldSince)
  let [keys, size] = [0, 0]
  for (const { part: index, from, to, due } of ranges) {
    const part: Part | undefined = batch.parts[index]
    invariant(part && to <= part.ids.length, 'the destination hands back only what it was sent')
    const { counter, minute, shard, ids, deltas } = part
    for (let i = from; i < to; i++) {
      const delta = deltas[i]
      deltas[i] = 0
      if (delta === 0) continue
      if (shard !== BOARD) size += Math.abs(Number(delta))
      if (accounts.belongs(batch.partition, part, ids[i])) pending.takeBack(part, ids[i], delta, since, hold && !due)
      else accounts.forward(batch.partition, part, ids[i], delta, since)
      accounts.recorder?.counted(counter, minute, shard, ids[i], delta)
      keys++
    }
  }
  chain.debit(batch, size)
  return keys
}
