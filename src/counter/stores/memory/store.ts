import type { Calendar } from '../../../base/calendar.js'
import type { Clock } from '../../../base/clock.js'
import type { Delta } from '../../../base/count.js'
import type { Batch } from '../../../delivery/batch.js'
import type { Attempt, Marker, Node, Outcome } from '../../../delivery/destination.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import { type CounterKeys, Keyspace } from '../keys.js'
import type { Reply } from '../operations.js'
import { Plan } from '../plan.js'
import type { CounterStore, Query, Reading } from '../store.js'
import { MemoryKeys } from './keys.js'
import { Run } from './run.js'

const NODE: Node = { session: { serverId: 'memory' } }

/** The embedded store: one partition, which is always there. It hands back only a batch that is cancelled. */
export class MemoryCounterStore implements CounterStore {
  readonly forgetful = false
  readonly space: Keyspace
  readonly #clock: Clock
  readonly #data: MemoryKeys
  readonly #markers = new Map<string, { seq: number; counted: number; reply: Reply }>()

  constructor({ clock, prefix }: ServiceContext) {
    this.space = new Keyspace(prefix, false)
    this.#clock = clock
    this.#data = new MemoryKeys(clock)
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
    const plan = new Plan(this.space, 0, batch.parts, batch.commands, this.#clock.date())
    const marker = this.#markers.get(writer) ?? { seq: 0, reply: {} as Reply }
    if (marker.seq >= seq) return plan.outcomeOf(marker.seq === seq ? marker.reply : {}, 0)
    if (marker.seq !== after || (marker.reply.cancelled && !heard)) return undefined
    const run = new Run(this.#data, plan.keys, this.#clock.date())
    if (!cancel) for (const operation of plan.operations) run.perform(operation)
    const reply: Reply = cancel ? { cancelled: true } : run
    this.#markers.set(writer, { seq, counted: cancel ? batch.countedBefore : batch.counted, reply })
    // A large flush must leave room for the thread's other work, as it does when it waits for Redis.
    await this.#clock.nextTurn()
    return plan.outcomeOf(reply, 0)
  }

  async readMarker(_: number, writer: string): Promise<Marker> {
    const { seq = 0, counted = 0 } = this.#markers.get(writer) ?? {}
    return { incarnation: '', seq, counted }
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

  async lowest(_: number, key: string, limit: number): Promise<[string, number][]> {
    let best: [string, number][] = []
    let worst: [string, number] | undefined
    for (const entry of this.#data.get<Map<string, number>>(key) ?? []) {
      if (worst && compare(entry, worst) > 0) continue
      if (best.push(entry) <= 2 * limit) continue
      best = best.sort(compare).slice(0, limit)
      worst = best.at(-1)
    }
    return best.sort(compare).slice(0, limit)
  }

  async position(_: number, key: string, member: string): Promise<number | null> {
    const board = this.#data.get<Map<string, number>>(key)
    const score = board?.get(member)
    if (!board || score === undefined) return null
    let before = 0
    for (const entry of board) if (compare(entry, [member, score]) < 0) before++
    return before
  }

  close(): void {
    this.#data.close()
  }
}

/** As Redis orders a sorted set: ties by their UTF-8 bytes, which differs from the order of JavaScript's strings. */
function compare([a, aScore]: [string, number], [b, bScore]: [string, number]): number {
  if (aScore !== bScore) return aScore - bScore
  let at = 0
  while (at < a.length && a[at] === b[at]) at++
  return (a.codePointAt(at) ?? -1) - (b.codePointAt(at) ?? -1)
}
