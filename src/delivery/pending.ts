import type { Clock } from '../base/clock.js'
import type { PlainId } from '../base/count.js'
import { Deque } from '../base/deque.js'
import type { Count } from '../base/tally.js'
import type { Backlog, Command, Content, CounterInfo, Group, Part } from './batch.js'
import { CountTable, type PendingCounts } from './count-table.js'

const LEAST_SWEEP = 1000

/**
 * What a lane has not numbered yet. Counts wait in `fresh`, and turn `due` when a flush asks for them, which lets a
 * flush end while counts go on arriving. Those that the destination hands back are `held` for a pause, and then `retried`.
 */
export class Pending {
  readonly #clock: Clock
  #fresh: CountTable
  #due: CountTable
  #held: CountTable
  #retried: CountTable
  #commands = new Deque<Command>()
  #sweepAt = LEAST_SWEEP

  constructor(clock: Clock, backlog: Backlog) {
    this.#clock = clock
    this.#fresh = new CountTable(clock, backlog)
    this.#due = new CountTable(clock, backlog)
    this.#held = new CountTable(clock, backlog)
    this.#retried = new CountTable(clock, backlog)
  }

  /** When the oldest thing arrived that has not been handed back; Infinity if there is none. */
  get since(): number {
    return Math.min(this.#due.since, this.#fresh.since, this.#firstCommand()?.since ?? Infinity)
  }

  /** The same for the counts that have. */
  get heldSince(): number {
    return Math.min(this.#held.since, this.#retried.since)
  }

  get hasCommands(): boolean {
    return this.#firstCommand() !== undefined
  }

  add(counter: CounterInfo, minute: number, shard: number, id: PlainId, delta: Count): void {
    if (this.#due.empty || !this.#due.add(counter, minute, shard, id, delta, true)) {
      this.#fresh.add(counter, minute, shard, id, delta, false)
    }
  }

  /** Takes back a count that first arrived at `since`. Unless it is to be held, it is due at once. */
  takeBack({ counter, minute, shard }: Group, id: PlainId, delta: Count, since: number, hold: boolean): void {
    const table = hold ? this.#held : this.#due
    table.add(counter, minute, shard, id, delta, false)
    table.since = Math.min(table.since, since)
  }

  /** Makes the held counts due. False while those of the last retry have not all left. */
  retry(): boolean {
    if (!this.#retried.empty) return this.#held.empty
    ;[this.#retried, this.#held] = [this.#held, this.#retried]
    return true
  }

  enqueue(command: Command): void {
    this.#commands.push(command)
    if (this.#commands.length < this.#sweepAt) return
    // In an outage a journaled event stays at the head, and those whose callers have given up gather behind it.
    const wanted = new Deque<Command>()
    for (const each of this.#commands) if (!each.withdrawn) wanted.push(each)
    this.#commands = wanted
    this.#sweepAt = LEAST_SWEEP + 2 * wanted.length
  }

  /** Puts commands that left a batch unapplied in front of all others. */
  requeue(commands: Command[]): void {
    for (const command of commands.toReversed()) {
      command.batch = undefined
      this.#commands.unshift(command)
    }
  }

  /** Hands over the counts and commands that `belongs` denies, oldest first. */
  expel(
    belongs: (group: Group, id: PlainId) => boolean,
    takeCount: (group: Group, id: PlainId, delta: Count, since: number) => void,
    takeCommand: (command: Command) => void,
  ): void {
    for (const table of this.#stages()) {
      const { since } = table
      table.expel(belongs, (group, id, delta) => takeCount(group, id, delta, since))
    }
    for (const command of this.takeCommands()) {
      if (belongs(command, command.id)) this.#commands.push(command)
      else takeCommand(command)
    }
  }

  takeCommands(): Iterable<Command> {
    const commands = this.#commands
    this.#commands = new Deque()
    return commands
  }

  *groups(): Generator<Group & { counts: PendingCounts }> {
    for (const table of this.#stages()) yield* table.groups()
  }

  /** Whether it may have counts of this counter that had arrived by `time`. */
  has(counter: CounterInfo, time: number): boolean {
    return this.#stages().some((table) => table.since <= time && table.has(counter))
  }

  /** Whether `cut` has work, given that counts up to `dueBy` are wanted. */
  canCut(dueBy: number): boolean {
    return !this.#due.empty || !this.#retried.empty || this.#fresh.since <= dueBy || this.hasCommands
  }

  /** Takes up to `limit` counts, and as many commands. Undefined if all that it took had come to 0. */
  cut(dueBy: number, limit: number): Content | undefined {
    if (this.#due.empty && this.#fresh.since <= dueBy) [this.#due, this.#fresh] = [this.#fresh, this.#due]
    const since = Math.min(this.since, this.#clock.now())
    const held = this.heldSince
    let retries = !this.#retried.empty
    const parts: Part[] = (retries ? this.#retried : this.#due).take(limit)
    const commands: Command[] = []
    const tables = this.#stages().filter((table) => !table.empty)
    for (let command; commands.length < limit && (command = this.#firstCommand()); this.#commands.shift()) {
      // A command comes after this process's counts for its id.
      for (const table of tables) {
        const before = lengthOf(parts)
        table.takeId(command.counter, command.shard, command.id, parts)
        retries ||= (table === this.#held || table === this.#retried) && lengthOf(parts) > before
      }
      commands.push(command)
    }
    if (parts.length + commands.length === 0) return undefined
    return { parts, commands, since, heldSince: retries ? held : Infinity }
  }

  #stages(): CountTable[] {
    return [this.#retried, this.#held, this.#due, this.#fresh]
  }

  #firstCommand(): Command | undefined {
    while (this.#commands.at(0)?.withdrawn) this.#commands.shift()
    return this.#commands.at(0)
  }
}

/** Grows with every count that is added to the last part or a new one. */
function lengthOf(parts: Part[]): number {
  return parts.length * 2 ** 32 + (parts.at(-1)?.ids.length ?? 0)
}
