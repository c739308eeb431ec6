// The bookkeeping that follows the destination's word on a batch or a marker.
import { Amounts } from '../base/amounts.js'
import type { PlainId } from '../base/count.js'
import { hasCode, HotlaneError, invariant } from '../base/errors.js'
import type { Count } from '../base/tally.js'
import {
  amountOf,
  amountsOf,
  Answer,
  type Backlog,
  type Batch,
  BOARD,
  type Command,
  type CounterInfo,
  type Group,
  hasAmounts,
  overwrites,
  type Part,
  tookEffect,
} from './batch.js'
import { type Chain, type Repair, sizeOf } from './chain.js'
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
  forwardCommand(partition: number, command: Command): void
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
  /** Some of its commands are to be tried again. */
  requeued: boolean
  heldKeys: number
  reason: HotlaneError | undefined
}

const DISPLACED =
  'the store forgot counts, and refused them the second time; a later set stands, but history or window boards lack them'

/** Moves the chain past its first open batch, answers that batch's commands, and takes back what was not applied. */
export function settleBatch(batch: Batch, outcome: Outcome, lane: LaneContents, accounts: Accounts): Settlement {
  const { context, recorder, replayBuffer, backlog } = accounts
  const { cancelled, dropped, setAside = [], answers } = outcome
  const ranges = cancelled
    ? batch.parts.map(({ ids }, part) => ({ part, from: 0, to: ids.length }))
    : outcome.handedBack
  const handedBack =
    cancelled ||
    ranges.length + dropped.length + setAside.length > 0 ||
    answers.some((answer) => typeof answer !== 'string')
  const isNews = batch.acknowledgedAt === undefined

  // No command may overtake what has come back. Those behind it were turned away, so they can be cut again.
  for (const later of handedBack ? lane.chain.open : []) {
    if (later === batch && !cancelled) continue
    later.since = Math.min(later.since, batch.since)
    if (later.commands.length === 0 || later.acknowledgedAt !== undefined) continue
    takeBackCommands(later, later.commands.splice(0), lane, accounts)
  }
  const asked = batch.commands.filter((command) => !command.withdrawn)
  const again = isNews ? answer(asked, answers, lane.chain, context) : []
  if (again.length > 0) tryAgain(batch, again, lane, accounts)
  if (!isNews) checkReplay(asked, answers, context)
  const heldKeys = handedBack ? takeBack(batch, ranges, !cancelled, lane, accounts) : 0

  if (heldKeys + again.length > 0) context.totals.retries++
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
  if (batch.parts.length > 0) recorder?.acknowledged(batch)
  batch.acknowledgedAt = context.clock.now()
  replayBuffer.add(batch)
  return {
    handedBack,
    requeued: again.length > 0,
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
  const doubt = new HotlaneError(
    'OUTCOME_UNKNOWN',
    'sent but not answered, and the store has since lost its record of it',
  )
  for (const batch of unanswered) {
    charge(backlog, batch, -1)
    if (batch.parts.length > 0) recorder?.acknowledged(batch)
    for (const command of batch.commands) if (!command.withdrawn) command.settle(command, doubt)
  }
  const size = pruned ? unanswered.reduce((sum, batch) => sum + batch.counted - batch.countedBefore, 0) : lost
  if (size === 0 && unanswered.every(({ parts }) => parts.length === 0)) return
  const cause = anotherServer ? 'a failover or a restart' : 'a flush of its data or an eviction'
  const message =
    context.destination.describeLoss?.(partition, size) ??
    `after ${cause}, Redis lacks up to ${size} counts that were sent`
  lose(size, new HotlaneError('COUNTS_LOST', message, { counts: amountsOf(pruned ? unanswered : abandoned) }), context)
}

export function charge(backlog: Backlog, { keys, bytes }: Batch, sign: 1 | -1): void {
  backlog.keys += sign * keys
  backlog.bytes += sign * bytes
  invariant(backlog.keys >= 0 && backlog.bytes >= 0, 'no more leaves the backlog than has entered it')
}

function lose(size: number, reason: HotlaneError, { totals, report }: DeliveryContext): void {
  totals.lostCounts += size
  report(reason)
}

function tryAgain(batch: Batch, commands: Command[], lane: LaneContents, accounts: Accounts): void {
  const leaving = new Set(commands)
  const staying = batch.commands.filter((command) => !leaving.has(command))
  batch.commands.splice(0, Infinity, ...staying)
  takeBackCommands(batch, commands, lane, accounts)
}

function takeBackCommands(
  batch: Batch,
  commands: Command[],
  { chain, pending }: LaneContents,
  accounts: Accounts,
): void {
  const belongs = (command: Command): boolean => accounts.belongs(batch.partition, command, command.id)
  chain.debit(batch, sizeOf([], commands))
  pending.requeue(commands.filter(belongs))
  for (const command of commands) if (!belongs(command)) accounts.forwardCommand(batch.partition, command)
}

/** Returns the commands that were handed back for a cause that will pass, and have time left. */
function answer(
  asked: Command[],
  answers: Outcome['answers'],
  chain: Chain,
  { clock, timeoutMs }: DeliveryContext,
): Command[] {
  invariant(answers.length >= asked.length, 'every command has an answer')
  return asked.filter((command, i) => {
    const { action } = command
    if (hasCode(answers[i], 'STORE_UNAVAILABLE') && clock.now() - command.since < timeoutMs) return true
    // A replay must repeat what happened, not decide it afresh.
    command.withdrawn = !tookEffect(action, answers[i])
    if (!command.withdrawn && (action.kind === 'once' || (action.kind === 'incr' && action.bounds))) {
      chain.credit(Math.abs(action.by))
      if (action.kind === 'incr') action.bounds = undefined
    }
    command.settle(command, answers[i])
    return false
  })
}

/** Its callers were told long ago that their writes had been applied. */
function checkReplay(asked: Command[], answers: Outcome['answers'], context: DeliveryContext): void {
  asked.forEach((command, i) => {
    const reply = answers.at(i) ?? Answer.YES
    if (typeof reply === 'string' && reply[0] !== Answer.REFUSED) return
    const counts = [...amountsOf([{ parts: [], commands: [command] }])]
    command.withdrawn = true
    const why = typeof reply === 'string' ? reply.slice(1) : reply.message
    const reason = new HotlaneError('COUNTS_LOST', `the store forgot a write, and refused it the second time: ${why}`, {
      counts,
    })
    lose('by' in command.action ? Math.abs(command.action.by) : 0, reason, context)
  })
}

/**
 * Returns how many counts are pending again. Those of an id that the batch went on to delete are not, nor those that a
 * later batch of a replay is about to overwrite: a script cannot undo a batch, so it cannot refuse one as a whole.
 */
function takeBack(
  batch: Batch,
  ranges: readonly Range[],
  hold: boolean,
  { chain, pending }: LaneContents,
  accounts: Accounts,
): number {
  const since = Math.min(batch.since, batch.heldSince)
  const overwriters = batch.commands.filter(isRemoval)
  for (const later of chain.open) {
    if (later.acknowledgedAt === undefined) break
    if (later !== batch) overwriters.push(...later.commands.filter(overwrites))
  }
  let [keys, size] = [0, 0]
  /** The size of those that a `set` displaces, although it leaves their minute's history and boards alone. */
  let displaced: number | undefined
  const amounts = new Amounts()
  for (const { part: index, from, to, due } of ranges) {
    const part: Part | undefined = batch.parts[index]
    invariant(part && to <= part.ids.length, 'the destination hands back only what it was sent')
    const { counter, minute, shard, ids, deltas } = part
    const ofPart = overwriters.filter((each) => each.counter === counter && each.shard === shard)
    const overwritten = new Set(ofPart.map(({ id }) => id))
    const removed = new Set(ofPart.filter(isRemoval).map(({ id }) => id))
    for (let i = from; i < to; i++) {
      const delta = deltas[i]
      deltas[i] = 0
      const amount = shard === BOARD ? 0 : Math.abs(Number(delta))
      size += amount
      if (delta === 0 || removed.has(ids[i])) continue
      if (overwritten.has(ids[i])) {
        if (minute !== 0) displaced = (displaced ?? 0) + amount
        if (minute !== 0 && hasAmounts(part)) amounts.add([amountOf(counter, ids[i], delta)])
        continue
      }
      if (accounts.belongs(batch.partition, part, ids[i])) pending.takeBack(part, ids[i], delta, since, hold && !due)
      else accounts.forward(batch.partition, part, ids[i], delta, since)
      accounts.recorder?.counted(counter, minute, shard, ids[i], delta)
      keys++
    }
  }
  chain.debit(batch, size)
  if (displaced !== undefined)
    lose(
      displaced,
      new HotlaneError('COUNTS_LOST', DISPLACED, { counts: amounts.counts, omitted: amounts.omitted }),
      accounts.context,
    )
  return keys
}

function isRemoval({ action, withdrawn }: Command): boolean {
  return !withdrawn && (action.kind === 'remove' || action.kind === 'unrank')
}
