import type { Amount } from '../../base/amounts.js'
import { show } from '../../base/check.js'
import { parseDelta } from '../../base/count.js'
import { HotlaneError } from '../../base/errors.js'
import { amountOf, SLOT_PARTITIONS } from '../../delivery/batch.js'
import type { Marker, Node } from '../../delivery/destination.js'
import type { Sent } from '../../delivery/lookout.js'
import type { Outbox } from '../../delivery/outbox.js'
import { Answer, type Command } from '../shared/commands.js'
import type { CounterKeys } from '../stores/keys.js'
import type { WriteOutcome, WriteRequest, WriteStore } from '../stores/store.js'
import {
  amountsOf,
  commandsOf,
  type Kept,
  type Receipt,
  RECEIPT_LIFETIME_MS,
  type Receipts,
  sizeOf,
} from './receipts.js'

type Commands = readonly Command<CounterKeys>[]

/** Comes before a write, which waits for `ready`. `end` follows once the write has been applied, or never will be. */
export type Around = (commands: Commands) => { ready: Promise<unknown> | undefined; end: () => void } | undefined

const REBUILT =
  "the store came back empty after a failover or a restart, so this process's awaited counts are sent again, even if they had been flushed on purpose"

/**
 * Compares a receipt with what this process knows of it, and restores or reports what the store has forgotten.
 *
 * Counting twice is worse than a loss that is reported, so a request is sent again only on proof that the store lacks
 * it. A `set` or a `delete` that was acknowledged is never sent again, since others may have counted since.
 */
export class Restorer {
  /** Raised whenever the store turns out to have forgotten something, which voids the reads under way. */
  revision = 0
  readonly #store: WriteStore
  readonly #outbox: Outbox
  readonly #receipts: Receipts
  readonly #around: Around

  constructor(store: WriteStore, outbox: Outbox, receipts: Receipts, around: Around) {
    this.#store = store
    this.#outbox = outbox
    this.#receipts = receipts
    this.#around = around
  }

  /** Whether the store is known to lack a request that it had acknowledged. */
  get owes(): boolean {
    return this.#due().length > 0
  }

  /** For an engine that is ending: the counts of those requests. Their sets and deletes are reported. */
  unrestored(): Amount[] {
    const due = this.#due()
    this.#reportOverwrites(due.filter(({ reported }) => !reported).flatMap(commandsOf))
    return amountsOf(due.flatMap(commandsOf))
  }

  /** Resolves to whether `open`, a request that has had no answer, may be sent again. */
  async examine(receipt: Receipt, open: WriteRequest | undefined): Promise<boolean> {
    const [{ slot, sender, at }, node] = [receipt, this.#store.nodeOf(receipt.slot)!]
    const { session } = node
    const marker = await this.#store.readMarker(slot, sender)
    const missing = receipt.keptBeyond(marker.seq)
    const anotherServer = receipt.session?.serverId !== session?.serverId
    const proven = await this.#isProof(marker, receipt.incarnation, slot, node, missing)
    const isAfresh = anotherServer && marker.incarnation !== receipt.incarnation && receipt.dropped.seq === 0
    const rebuilds = !proven && isAfresh && (await this.#lacks(slot, missing.flatMap(commandsOf)))
    const mayResend = !open || (await this.#mayResend(open, marker, node))
    // A thread may have written meanwhile. And after a reconnect there is no telling which server answered.
    if (receipt.at !== at || this.#store.nodeOf(slot)?.session !== session)
      throw new HotlaneError('STORE_UNAVAILABLE', 'reconnected')

    if (rebuilds) this.#lose(0, REBUILT)
    this.#reportLoss(receipt, marker, proven || rebuilds ? [] : missing, anotherServer)
    if (!proven && !rebuilds) this.#receipts.abandon(receipt, marker.seq)
    if (missing.length > 0) this.revision++
    if (marker.seq < at) this.#outbox.forgotten()
    // A replay whose answer is all that is missing stays due, which fetches that.
    if (marker.seq !== receipt.replaying) [receipt.at, receipt.replaying] = [marker.seq, undefined]
    if (open) open.ticket.incarnation = marker.incarnation
    const confirmedAt = this.#outbox.context.clock.now()
    Object.assign(receipt, { incarnation: marker.incarnation, session, confirmedAt, suspect: false })
    return mayResend
  }

  /** Sends again the counts of the receipt's first request that the store lacks. */
  async replay(receipt: Receipt, kept: Kept): Promise<void> {
    const [{ sender, slot, at: after }, { seq, sentAtMs }, all] = [receipt, kept, commandsOf(kept)]
    if (!kept.reported) this.#reportOverwrites(all)
    kept.reported = true
    const counts = all.filter(({ action }) => 'by' in action)
    // A replay must repeat what happened, not decide it afresh.
    const commands = counts.map((each) =>
      each.action.kind === 'incr' ? { ...each, action: { kind: 'incr' as const, by: each.action.by } } : each,
    )
    const ticket = {
      sender,
      slot,
      seq,
      after,
      incarnation: receipt.incarnation!,
      sentAtMs,
      serverId: '',
      era: undefined,
    }
    const write = this.#around(commands)
    let outcome: WriteOutcome | undefined
    try {
      await write?.ready
      if (receipt.suspect) return
      receipt.replaying = seq
      outcome = await this.#store.write({ ticket, commands, replay: true })
    } catch (error) {
      receipt.suspect = true
      throw error
    } finally {
      write?.end()
    }
    receipt.replaying = undefined
    if (!outcome) return void (receipt.suspect = true)
    receipt.at = Math.max(receipt.at, seq)
    this.#outbox.context.totals.replays++
    outcome.answers.forEach((answer, i) => this.#checkReplay(counts[i], answer))
  }

  #due(): Kept[] {
    return [...this.#receipts.all.values()].flatMap((receipt) => receipt.keptBeyond(receipt.at))
  }

  async #mayResend({ ticket, commands }: WriteRequest, marker: Marker, node: Node): Promise<boolean> {
    if (marker.incarnation === ticket.incarnation && marker.seq >= ticket.seq) return marker.seq === ticket.seq
    const sent = { ...ticket, acknowledgedAt: undefined }
    return (
      (await this.#isProof(marker, ticket.incarnation, ticket.slot, node, [sent])) || this.#lacks(ticket.slot, commands)
    )
  }

  /** Whether a receipt that lacks these requests proves that the store does. */
  async #isProof(
    marker: Marker,
    incarnation: string | undefined,
    slot: number,
    node: Node,
    requests: (Sent & { sentAtMs: number })[],
  ): Promise<boolean> {
    if (requests.length === 0) return true
    if (marker.seq === 0 && this.#isOld(requests[0].sentAtMs)) return false
    const lookout = slot < SLOT_PARTITIONS ? this.#store.routes?.lookout : undefined
    // On a Cluster a slot's first write makes its incarnation, so an ordinary failover takes both. Only an eviction
    // could take the incarnation and leave the totals.
    const wereRolledBack = (): boolean =>
      requests.every(({ serverId }) => serverId !== node.session?.serverId) && this.#store.neverEvicts?.(slot) === true
    if (marker.incarnation !== incarnation && !(lookout && wereRolledBack())) return false
    return !lookout || (await lookout.unproven(node, requests)).length === 0
  }

  /** Where a receipt is no proof, the absence of every key that the commands wrote is. */
  async #lacks(slot: number, commands: Commands): Promise<boolean> {
    if (commands.some(({ action }) => !('by' in action) && action.kind !== 'put')) return false
    const parts = commands.map((command) => ({ ...command, ids: [command.id], deltas: [1] }))
    return (await this.#store.lacks?.(slot, parts)) ?? false
  }

  #isOld(sentAtMs: number): boolean {
    return Math.abs(this.#outbox.context.clock.date() - sentAtMs) > RECEIPT_LIFETIME_MS / 2
  }

  /** Reports the `abandoned` requests, and those that the store lacks and that are no longer kept. */
  #reportLoss(receipt: Receipt, marker: Marker, abandoned: Kept[], anotherServer: boolean): void {
    const { dropped, slot, sentAtMs, usedAt } = receipt
    const commands = abandoned.flatMap(commandsOf)
    // Where a failover could explain the missing receipt too, a date that may have jumped is not enough.
    const wasIdle = !anotherServer || this.#outbox.context.clock.now() - usedAt > RECEIPT_LIFETIME_MS / 2
    const pruned = marker.seq === 0 && marker.incarnation === receipt.incarnation && this.#isOld(sentAtMs) && wasIdle
    const lacksDropped = marker.seq < dropped.seq && !pruned
    if (lacksDropped) receipt.dropped = { seq: marker.seq, size: marker.seq > 0 ? dropped.size : 0 }
    this.#reportOverwrites(abandoned.filter(({ reported }) => !reported).flatMap(commandsOf))
    const size = sizeOf(commands) + (lacksDropped ? dropped.size : 0)
    if (size === 0 && !lacksDropped) return
    const cause = anotherServer ? 'a failover or a restart' : 'a flush of its data or an eviction'
    const message =
      this.#store.describeLoss?.(slot, size) ?? `after ${cause}, Redis lacks up to ${size} counts that were sent`
    this.#lose(size, message, commands)
  }

  #reportOverwrites(commands: Commands): void {
    const lost = commands.filter(
      ({ action, shard }) => action.kind === 'put' || (action.kind === 'remove' && shard === 0),
    )
    if (lost.length === 0) return
    const [{ counter, id, action }] = lost
    const call = action.kind === 'put' ? `the set to ${action.value}` : 'the delete'
    const more = lost.length > 1 ? `, and ${lost.length - 1} more sets or deletes` : ''
    const what = `${call} of ${show(counter.idOf(id))} in ${show(counter.definition.name)}${more}`
    const message = `the store may have forgotten ${what}; such a write is never repeated, since others may have counted since`
    const counts = lost.map((each) => amountOf(each.counter, each.counter.idOf(each.id), 0))
    this.#outbox.context.report(new HotlaneError('COUNTS_LOST', message, { counts }))
  }

  #checkReplay(command: Command<CounterKeys>, answer: string | HotlaneError): void {
    const { counter, id, action } = command
    if (typeof answer !== 'string') return this.#reportRefusal(command, answer.message)
    if (answer[0] === Answer.REFUSED) return this.#reportRefusal(command, answer.slice(1))
    const total = parseDelta(answer.slice(1))
    if (action.kind !== 'incr' || !action.bounds || total === undefined) return
    const [name, bound] = action.by < 0 ? ['min', action.bounds[0]] : ['max', action.bounds[1]]
    if (action.by === 0 || (action.by < 0 ? total >= bound : total <= bound)) return
    const what = `a tryIncr of ${show(id)} in ${show(counter.definition.name)}`
    this.#lose(0, `the store forgot ${what}; restoring it has left the total at ${total}, past its ${name} of ${bound}`)
  }

  #reportRefusal(command: Command<CounterKeys>, why: string): void {
    this.#lose(sizeOf([command]), `the store forgot a write, and refused it the second time: ${why}`, [command])
  }

  #lose(size: number, message: string, commands?: Commands): void {
    const { totals, report } = this.#outbox.context
    totals.lostCounts += size
    report(new HotlaneError('COUNTS_LOST', message, { counts: commands && amountsOf(commands) }))
  }
}
