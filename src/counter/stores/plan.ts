import { type Step, STEPS } from '../../base/calendar.js'
import { show } from '../../base/check.js'
import type { Delta, PlainId } from '../../base/count.js'
import { MINUTE_MS } from '../../base/duration.js'
import { HotlaneError } from '../../base/errors.js'
import type { Amount } from '../../base/amounts.js'
import { BOARD, type Group, HISTORY } from '../../delivery/batch.js'
import type { Outcome } from '../../delivery/destination.js'
import { BOARD_RETENTION_MS } from '../shared/definition.js'
import type { CounterKeys, Keyspace } from './keys.js'
import type { Adds, BoardRef, BucketSpec, Operation, Reply, ShardsRef, WindowsRef } from './operations.js'
import { expiryOf } from './ranges.js'

/** A hash that is written to keeps old buckets for up to this share of their retention longer. */
const TRIM_SLACK = 1 / 8

/** An operation that takes more ids, with the steps of history that it writes. */
export interface Run<T extends Adds> {
  group: Group<CounterKeys>
  operation: T
  steps: Step[]
}

/** Writes spelled out as keys and operations: what the plans of batches and of awaited writes have in common. */
export abstract class Plan {
  readonly keys: string[]
  readonly operations: Operation[] = []
  protected readonly nowMs: number
  readonly #space: Keyspace
  /** Where the keys that several operations name begin: for a slot's shard counts, and for a counter's all-time board. */
  #shardCounts: Map<number, number> | undefined
  #boards: Map<CounterKeys, number> | undefined

  constructor(space: Keyspace, slot: number, nowMs: number) {
    this.keys = [space.markers(slot)]
    this.#space = space
    this.nowMs = nowMs
  }

  /** The keys that show whether the batch was applied. Readers write those of an all-time board too. */
  get evidence(): string[] {
    const boards = new Set([...(this.#boards?.keys() ?? [])].flatMap((counter) => this.#boardKeys(counter)))
    return this.keys.slice(1).filter((key) => !boards.has(key))
  }

  protected droppedOf(
    { refusals = [] }: Reply,
    amountsAt: (key: string, delta: string) => Amount[] = () => [],
  ): Outcome['dropped'] {
    return refusals.map(([place, delta, complaint]) => {
      const key = this.keys[place - 1]
      const message = `dropped the counts for key ${show(key)}: ${complaint}`
      const reason = new HotlaneError('STORE_REJECTED', message, { counts: amountsAt(key, delta) })
      return { size: Math.abs(Number(delta)), reason }
    })
  }

  protected begin<T extends Omit<Operation & Adds, keyof Adds>>(group: Group<CounterKeys>, fields: T): Run<T & Adds> {
    const { calendar, definition, keptMs, keeping } = group.counter
    const steps: Step[] = []
    const history: BucketSpec[] = []
    const hasHistory = definition.retentionMs && (group.shard === HISTORY || !group.counter.historyApart)
    for (const step of hasHistory ? STEPS : []) {
      const retentionMs = keptMs![step]
      const start = calendar.start(step, group.minute)
      const expireAtMs = expiryOf(calendar, { step, start }, retentionMs)
      if (expireAtMs !== null && expireAtMs <= this.nowMs) continue
      const before =
        retentionMs === null || !keeping.trims
          ? 0
          : calendar.start(step, Math.max(0, Math.floor((this.nowMs - retentionMs) / MINUTE_MS)))
      steps.push(step)
      const slack = Math.ceil(((retentionMs ?? 0) * TRIM_SLACK) / MINUTE_MS)
      history.push([String(start), expireAtMs ?? 0, before, slack, keeping.raisedAt])
    }
    const board = this.boardOf(group, [])
    const operation: T & Adds = Object.assign(fields, { key: this.keys.length + 1, deltas: [] })
    if (board) operation.board = board
    if (definition.expireAfterMs) operation.ttlMs = definition.expireAfterMs
    if (group.shard === HISTORY) operation.historyOnly = true
    if (history.length > 0 || operation.historyOnly) operation.history = history
    this.operations.push(operation as unknown as Operation)
    return { group, operation, steps }
  }

  protected extend({ group: { counter, shard }, operation, steps }: Run<Adds>, id: PlainId, delta: Delta): void {
    this.keys.push(counter.total(id, shard))
    for (const step of steps) this.keys.push(counter.history(id, shard, step))
    operation.deltas.push(String(delta))
    operation.board?.ids.push(String(id))
  }

  /** Lists the boards of the windows that this minute is in. Undefined if none is kept any longer. */
  protected windowsOf({ counter, minute }: Group<CounterKeys>): WindowsRef | undefined {
    const key = this.keys.length + 1
    const expiries: number[] = []
    for (const window of counter.definition.windows ?? []) {
      const start = counter.calendar.start(window, minute)
      const expireAtMs = expiryOf(counter.calendar, { step: window, start }, BOARD_RETENTION_MS[window])!
      if (expireAtMs <= this.nowMs) continue
      this.keys.push(counter.board(window, start))
      expiries.push(expireAtMs)
    }
    return expiries.length > 0 ? { key, expiries } : undefined
  }

  protected boardOf({ counter, shard }: Group<CounterKeys>, ids: string[]): BoardRef | undefined {
    if (!counter.definition.windows || counter.boardApart || shard === HISTORY) return undefined
    this.#boards ??= new Map()
    if (!this.#boards.has(counter)) this.#boards.set(counter, this.keys.push(...this.#boardKeys(counter)) - 3)
    const board = { key: this.#boards.get(counter)!, name: counter.definition.name, ids }
    return shard > 0 || counter.shards > 1 ? { ...board, partial: true } : board
  }

  #boardKeys(counter: CounterKeys): string[] {
    return [...counter.allTimeKeys(), this.#space.shardCounts(0)]
  }

  protected declare(counter: CounterKeys, slot: number, part?: number): void {
    this.operations.push({ op: 'declare', shards: this.shardsOf(counter, slot), count: counter.shards, part })
  }

  protected shardsOf(counter: CounterKeys, slot: number): ShardsRef {
    return [this.shardCounts(slot), counter.definition.name]
  }

  protected shardCounts(slot: number): number {
    this.#shardCounts ??= new Map()
    if (!this.#shardCounts.has(slot)) this.#shardCounts.set(slot, this.keys.push(this.#space.shardCounts(slot)))
    return this.#shardCounts.get(slot)!
  }
}

export function keyOf({ counter, shard }: Group<CounterKeys>, id: PlainId): string {
  return shard === BOARD ? counter.board() : counter.total(counter.idOf(id), shard)
}
