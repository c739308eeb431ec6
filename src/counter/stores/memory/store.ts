import type { Calendar } from '../../../base/calendar.js'
import type { Clock } from '../../../base/clock.js'
import type { Delta, PlainId } from '../../../base/count.js'
import { isMeter, type SqlMeter } from '../../../base/meter-rows.js'
import { merge, Tally } from '../../../base/tally.js'
import { Answer, tallyIn } from '../../shared/commands.js'
import type { Batch, Part } from '../../../delivery/batch.js'
import type { Attempt, Marker, Node, Outcome } from '../../../delivery/destination.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import { type CounterKeys, Keyspace } from '../keys.js'
import type { Reply } from '../operations.js'
import { BatchPlan } from '../batch-plan.js'
import type { Plan } from '../plan.js'
import { best, byRank, type Ranked } from '../ranking.js'
import type { CounterStore, Page, Query, Reading, RowReading, WriteOutcome, WriteRequest } from '../store.js'
import { WritePlan } from '../write-plan.js'
import { MemoryKeys } from './keys.js'
import { Run } from './run.js'
import { MemorySketches } from './sketches.js'

const NODE: Node = { session: { serverId: 'memory' } }

/** The embedded store: one partition, which is always there. It hands back only a batch that is cancelled. */
export class MemoryCounterStore implements CounterStore {
  readonly forgetful = false
  readonly space: Keyspace
  readonly sketches: MemorySketches
  readonly #clock: Clock
  readonly #data: MemoryKeys
  /** A test engine's stand-in for the tables of meters, by `rowKeyOf`. */
  readonly #rows = new Map<string, Tally>()
  readonly #markers = new Map<string, { seq: number; counted: number; reply: Reply }>()

  constructor({ clock, prefix }: ServiceContext) {
    this.space = new Keyspace(prefix, false, false)
    this.#clock = clock
    this.#data = new MemoryKeys(clock)
    this.sketches = new MemorySketches(clock)
  }

  partitionOf(): number {
    return 0
  }

  nodeOf(): Node {
    return NODE
  }

  watch(): void {}

  outage(): undefined {
    return undefined
  }

  async apply(batch: Batch<CounterKeys>, { heard, cancel }: Attempt): Promise<Outcome | undefined> {
    const { writer, after, seq } = batch
    const plan = new BatchPlan(this.space, 0, batch.parts, this.#clock.date())
    const marker = this.#markers.get(writer) ?? { seq: 0, reply: {} as Reply }
    if (marker.seq >= seq) return plan.outcomeOf(marker.seq === seq ? marker.reply : {}, 0)
    if (marker.seq !== after || (marker.reply.cancelled && !heard)) return undefined
    const reply: Reply = cancel ? { cancelled: true } : this.#run(plan)
    if (!cancel) for (const part of batch.parts) if (isMeter(part.counter.definition.sql)) this.#addRows(part)
    this.#markers.set(writer, { seq, counted: cancel ? batch.countedBefore : batch.counted, reply })
    // A large flush must leave room for the thread's other work, as it does when it waits for Redis.
    await this.#clock.nextTurn()
    return plan.outcomeOf(reply, 0)
  }

  slotOf(): number {
    return 0
  }

  /** No reply can be lost, so there is no receipt. */
  async write(request: WriteRequest): Promise<WriteOutcome> {
    const plan = new WritePlan(this.space, request, this.#clock.date())
    const outcome = plan.outcomeOf(this.#run(plan))
    // The plan takes a meter's event for a counter's, which tells whether it is new.
    for (const [i, { counter, id, action }] of request.commands.entries()) {
      const tally = outcome.answers[i] === Answer.YES && tallyIn(action)
      if (tally) this.#addRows({ counter, ids: [id], deltas: [tally] })
    }
    return outcome
  }

  async readMarker(_: number, writer: string): Promise<Marker> {
    const { seq = 0, counted = 0 } = this.#markers.get(writer) ?? {}
    return { incarnation: '', seq, counted }
  }

  servers(): string | undefined {
    return ''
  }

  async calendarOf({ calendar }: CounterKeys): Promise<Calendar> {
    return calendar
  }

  async read(_: number, { writer, name, keys, fields }: Query): Promise<Reading> {
    const text = (value: Delta | undefined): string | null => (value === undefined ? null : String(value))
    const values = keys.map((key, i) => {
      if (!fields?.[i].length) return text(this.#data.get<Delta>(key))
      const hash = this.#data.get<Map<string, Delta>>(key)
      return fields[i].map((field) => text(hash?.get(field)))
    })
    const { seq = 0, reply } = this.#markers.get(writer) ?? {}
    return {
      seq,
      handedBack: reply?.cancelled ?? false,
      shards: this.#data.map<number>(this.space.shardCounts(0)).get(name) ?? 1,
      values,
    }
  }

  async readRow(meter: CounterKeys, id: string, writer: string): Promise<RowReading> {
    const { seq = 0, reply } = this.#markers.get(writer) ?? {}
    const { sum, max } = meter.definition.sql as SqlMeter
    const row =
      this.#rows.get(rowKeyOf(meter, id)) ??
      new Tally(
        0,
        sum.length,
        [...sum, ...max].map(() => undefined),
      )
    return { seq, handedBack: reply?.cancelled ?? false, row }
  }

  async lowest(_: number, key: string, limit: number): Promise<[string, number][]> {
    return best(this.#ranked(key), limit).map(([id, count]) => [id, -Number(count)])
  }

  async position(_: number, key: string, member: string): Promise<number | null> {
    const score = this.#board(key)?.get(member)
    if (score === undefined) return null
    let before = 0
    for (const entry of this.#ranked(key)) if (byRank(entry, [member, -score]) < 0) before++
    return before
  }

  async scores(_: number, key: string, members: string[]): Promise<(number | null)[]> {
    const board = this.#board(key)
    return members.map((member) => board?.get(member) ?? null)
  }

  async scanMembers(_: number, key: string): Promise<Page<[string, number]>> {
    await this.#clock.nextTurn()
    return { items: [...(this.#board(key) ?? [])], next: undefined }
  }

  async scanKeys(pieces: string[], cursor: unknown = 0): Promise<Page<string>> {
    const { items, next } = this.#data.keysOf(cursor as number)
    return { items: items.filter((key) => consistsOf(key, pieces)), next }
  }

  async values(keys: string[]): Promise<(string | null)[]> {
    return keys.map((key) => this.#data.get<Delta>(key)?.toString() ?? null)
  }

  async mayHaveShards({ shards }: CounterKeys): Promise<boolean> {
    return shards > 1
  }

  close(): void {
    this.#data.close()
    this.sketches.close()
  }

  #addRows({ counter, ids, deltas }: Pick<Part<CounterKeys>, 'counter' | 'ids' | 'deltas'>): void {
    for (const [i, tally] of deltas.entries()) {
      const key = rowKeyOf(counter, ids[i])
      if (tally !== 0) this.#rows.set(key, merge(this.#rows.get(key) ?? 0, tally) as Tally)
    }
  }

  #run({ keys, operations }: Plan): Reply {
    const run = new Run(this.#data, this.sketches, keys, this.#clock.date())
    for (const operation of operations) run.perform(operation)
    return run
  }

  #board(key: string): Map<string, number> | undefined {
    return this.#data.get(key)
  }

  *#ranked(key: string): Generator<Ranked> {
    for (const [id, score] of this.#board(key) ?? []) yield [id, -score]
  }
}

function rowKeyOf({ index }: CounterKeys, id: PlainId): string {
  return `${index}${id}`
}

function consistsOf(key: string, pieces: string[]): boolean {
  return key.startsWith(pieces[0]) && key.endsWith(pieces.at(-1)!) && pieces.every((piece) => key.includes(piece))
}
