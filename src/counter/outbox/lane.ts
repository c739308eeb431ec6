import type { Session } from '../../redis/connection.js'
import type { Delta, PlainId } from '../count.js'
import type { CounterKeys } from '../keys.js'
import type { Batch, Command, Group, Part } from './batch.js'
import { Chain } from './chain.js'
import type { PendingCounts } from './counts.js'
import { type Backlog, Tallies } from './tallies.js'

/** Keeps Redis busy for a millisecond or two, and no more. */
const BATCH_SIZE = 1000

/**
 * All that is on its way to one slot. Counts wait in `fresh`, turn `due` when a flush asks for them, and
 * leave in numbered batches. Having two stages lets a flush end while counts go on arriving.
 */
export class Lane {
  readonly slot: number
  readonly chain: Chain
  /** Sharded counters whose number of shards this slot is known to hold. */
  readonly declared = new Set<CounterKeys>()
  /** Counts that arrived by this time are to be sent now, ahead of the next flush. */
  dueBy = -1

  /** How many of the open batches have been handed to the store since the last failure. */
  sent = 0
  inFlight = 0
  /** Lets batches leave in order though each waits for the journal. */
  turn: Promise<unknown> | undefined
  /** 'failed': sends are to end, and the lane to rest. 'resting': it is backing off, or checking its marker. */
  state: 'running' | 'failed' | 'resting' = 'running'
  failures = 0
  /** Set when the store may have forgotten something. Nothing is sent until the marker has been compared. */
  suspect = false
  /** The connection on which the chain was last known to be right, and when. */
  session: Session | undefined
  confirmedAt = -Infinity

  #due: Tallies
  #fresh: Tallies
  #commands: Command[] = []
  #nextCommand = 0
  #sweepAt = BATCH_SIZE

  constructor(writer: string, slot: number, backlog: Backlog) {
    this.slot = slot
    this.chain = new Chain(writer, slot)
    this.#due = new Tallies(backlog)
    this.#fresh = new Tallies(backlog)
  }

  /** When the oldest thing that the store lacks arrived; Infinity if there is none. */
  get since(): number {
    let since = Math.min(this.#due.since, this.#fresh.since, this.#firstCommand()?.since ?? Infinity)
    for (const batch of this.chain.open) since = Math.min(since, batch.since)
    return since
  }

  get hasCommands(): boolean {
    return this.#firstCommand() !== undefined
  }

  add(counter: CounterKeys, minute: number, shard: number, id: PlainId, delta: Delta): void {
    if (this.#due.empty || !this.#due.add(counter, minute, shard, id, delta, true)) {
      this.#fresh.add(counter, minute, shard, id, delta, false)
    }
  }

  enqueue(command: Command): void {
    if (this.#commands.push(command) < this.#sweepAt) return
    // In an outage a journaled event stays at the head, and those whose callers have given up gather behind it.
    this.#commands = this.#commands.filter(({ withdrawn, batch }) => !withdrawn && !batch)
    this.#nextCommand = 0
    this.#sweepAt = BATCH_SIZE + 2 * this.#commands.length
  }

  *pending(): Generator<Group & { counts: PendingCounts }> {
    yield* this.#due.groups()
    yield* this.#fresh.groups()
  }

  /**
   * Whether `cut` has work, given that counts up to `dueBy` are wanted. The store keeps the answers of a
   * chain's last batch only, so nothing follows a batch with commands until they have come back.
   */
  canCut(dueBy: number): boolean {
    if (this.chain.open.at(-1)?.commands.length) return false
    return !this.#due.empty || this.#fresh.since <= Math.max(dueBy, this.dueBy) || this.hasCommands
  }

  /** Numbers the next batch. Undefined if all that it took had come to 0. */
  cut(dueBy: number): Batch | undefined {
    if (this.#due.empty && this.#fresh.since <= Math.max(dueBy, this.dueBy))
      [this.#due, this.#fresh] = [this.#fresh, this.#due]
    let since = this.#due.since
    const parts: Part[] = this.#due.take(BATCH_SIZE)
    const commands: Command[] = []
    for (let command; commands.length < BATCH_SIZE && (command = this.#firstCommand()); this.#nextCommand++) {
      since = Math.min(since, command.since, this.#fresh.since)
      // A command comes after this process's counts for its id.
      if (!this.#due.empty) this.#due.takeId(command.counter, command.shard, command.id, parts)
      if (!this.#fresh.empty) this.#fresh.takeId(command.counter, command.shard, command.id, parts)
      commands.push(command)
    }
    if (parts.length + commands.length === 0) return undefined
    const batch = this.chain.append(parts, commands, since)
    for (const command of commands) command.batch = batch
    return batch
  }

  #firstCommand(): Command | undefined {
    while (this.#commands[this.#nextCommand]?.withdrawn) this.#nextCommand++
    if (this.#nextCommand > 0 && this.#nextCommand * 2 >= this.#commands.length) {
      this.#commands = this.#commands.slice(this.#nextCommand)
      this.#nextCommand = 0
    }
    return this.#commands[this.#nextCommand]
  }
}
