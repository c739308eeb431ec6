import type { PlainId } from '../../base/count.js'
import type { Batch } from '../../delivery/batch.js'
import type { Outbox } from '../../delivery/outbox.js'
import type { CounterKeys } from '../stores/keys.js'
import type { Writes } from './writes.js'

const REDECLARE_MS = 10_000

/** One counter's record, in one slot, of how many shards its ids there have. */
interface ShardRecord {
  counter: CounterKeys
  /** An id whose first shard is in that slot. */
  id: PlainId
  stored: boolean
  declaring?: Promise<void>
}

/**
 * Picks the shard for a count. Readers learn the number of shards from a record beside an id's first one, so the
 * others are used only once that record is stored. Every batch that counts in a first shard writes it. A store can
 * lose it unnoticed while counts go elsewhere, so it is written again whenever it has been relied on.
 */
export class Shards {
  readonly #outbox: Outbox
  readonly #writes: Pick<Writes, 'run'>
  readonly #records = new Map<number, ShardRecord>()
  readonly #reliedOn = new Set<ShardRecord>()
  #redeclaredAt: number
  #rotation: number
  #turn: number

  constructor(outbox: Outbox, writes: Pick<Writes, 'run'>) {
    this.#writes = writes
    this.#outbox = outbox
    this.#redeclaredAt = outbox.context.clock.now()
    this.#rotation = this.#turn = Math.floor(outbox.context.clock.random() * 2 ** 20)
    outbox.onApplied = (batch) => this.#applied(batch as Batch<CounterKeys>)
    outbox.onForgotten = () => this.#redeclare(this.#records.values())
  }

  /** For a batched count. It stays the same until the next flush, so that counts merge. */
  forCount(counter: CounterKeys, id: PlainId): number {
    const spread =
      typeof id === 'number' ? Math.abs(id) : id.charCodeAt(id.length - 1) * 31 + id.charCodeAt(id.length >> 1)
    return this.#use(this.#recordOf(counter, id), id, (spread + this.#rotation) % counter.shards)
  }

  /** For an awaited increment, which takes the shards in turn. */
  async forCommand(counter: CounterKeys, id: PlainId): Promise<number> {
    const record = this.#recordOf(counter, id)
    if (!record.stored) await this.#declare(record)
    return this.#use(record, id, this.#turn++ % counter.shards)
  }

  /** Comes before each flush. While the store is away the shards stand still, so that counts go on merging. */
  rotate(awaited: boolean): void {
    const { clock, destination } = this.#outbox.context
    if (destination.outage()) return
    this.#rotation++
    if (awaited || clock.now() - this.#redeclaredAt > REDECLARE_MS) this.#redeclare(this.#reliedOn)
  }

  #use(record: ShardRecord, id: PlainId, shard: number): number {
    if (!record.stored) return 0
    // A lane notices by itself when its own partition has lost something.
    if (this.#partitionOf(record.counter, shard, id) !== this.#partitionOf(record.counter, 0, id))
      this.#reliedOn.add(record)
    return shard
  }

  #partitionOf(counter: CounterKeys, shard: number, id: PlainId): number {
    return this.#outbox.context.destination.partitionOf(counter, shard, id)
  }

  #recordOf(counter: CounterKeys, id: PlainId): ShardRecord {
    const key = counter.slotOf(id, 0) * 4096 + counter.index
    if (!this.#records.has(key)) this.#records.set(key, { counter, id, stored: false })
    return this.#records.get(key)!
  }

  #applied({ parts }: Batch<CounterKeys>): void {
    for (const { counter, shard, ids } of parts) {
      if (shard === 0 && counter.shards > 1) for (const id of ids) this.#recordOf(counter, id).stored = true
    }
  }

  #redeclare(records: Iterable<ShardRecord>): void {
    this.#redeclaredAt = this.#outbox.context.clock.now()
    for (const record of records) {
      this.#reliedOn.delete(record)
      record.declaring = undefined
      if (record.stored) this.#declare(record).catch(() => this.#reliedOn.add(record))
    }
  }

  #declare(record: ShardRecord): Promise<void> {
    const { counter, id } = record
    return (record.declaring ??= this.#writes.run(counter, id, 0, 0, { kind: 'declare' }).then(
      () => void (record.stored = true),
      (error: { code: string }) => {
        record.declaring = undefined
        // Whatever became of the declaration, the caller's own write has not been sent.
        throw error.code === 'OUTCOME_UNKNOWN' ? this.#outbox.trouble(this.#partitionOf(counter, 0, id)) : error
      },
    ))
  }
}
