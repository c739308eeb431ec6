import { setImmediate as nextTurn } from 'node:timers/promises'
import { type Delta, parseDelta, plus } from '../../../base/count.js'
import { MemoryKeys } from './keys.js'
import {
  type Adds,
  Answer,
  type BucketSpec,
  type CounterStore,
  type Incr,
  type Marker,
  type Once,
  type Operation,
  type Plan,
  type Query,
  type Reading,
  type Reply,
  type ShardsRef,
  type StoreNode,
} from '../store.js'

const NODE: StoreNode = { session: { serverId: 'memory', startedAtMs: 0 } }
const OVERFLOW = 'ERR increment or decrement would overflow'

/** The embedded store. It has one writer and loses no reply, so every batch arrives once and in order. */
export class MemoryStore implements CounterStore {
  readonly forgetful = false
  readonly #data = new MemoryKeys()
  #marker: Marker = { incarnation: '', seq: 0, counted: 0 }

  nodeOf(): StoreNode {
    return NODE
  }

  watch(): void {}

  outage(): undefined {
    return undefined
  }

  isLasting(): boolean {
    return true
  }

  async apply(_: number, { incarnation, seq, counted, cancel, keys, operations }: Plan): Promise<Reply> {
    const run = new Run(this.#data, keys)
    for (const operation of operations) run.perform(operation)
    this.#marker = { incarnation, seq, counted }
    // A large flush must leave room for the thread's other work, as it does when it waits for Redis.
    await nextTurn()
    return cancel ? { cancelled: true } : run
  }

  async readMarker(): Promise<Marker> {
    return this.#marker
  }

  async lacks(_: number, keys: string[]): Promise<boolean> {
    return keys.every((key) => this.#data.get(key) === undefined)
  }

  async read(_: number, { shardCounts, name, keys, fields }: Query): Promise<Reading> {
    const text = (value: Delta | undefined): string | null => (value === undefined ? null : String(value))
    const values = keys.map((key, i) => {
      if (!fields?.[i].length) return text(this.#data.get<Delta>(key))
      const hash = this.#data.get<Map<string, Delta>>(key)
      return fields[i].map((field) => text(hash?.get(field)))
    })
    return {
      seq: this.#marker.seq,
      handedBack: false,
      shards: this.#data.map<number>(shardCounts).get(name) ?? 1,
      values,
    }
  }

  async settle(_: number, key: string, offer?: { value: string }): Promise<string | null> {
    return this.#data.get<string>(key) ?? (offer ? this.#data.set(key, offer.value) : null)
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

/** One batch being applied: the twin of lua/apply.lua. */
class Run implements Reply {
  readonly answers: string[] = []
  readonly refusals: NonNullable<Reply['refusals']> = []
  readonly #data: MemoryKeys
  readonly #keys: string[]

  constructor(data: MemoryKeys, keys: string[]) {
    this.#data = data
    this.#keys = keys
  }

  perform(op: Operation): void {
    const data = this.#data
    switch (op.op) {
      case 'add':
        return op.deltas.forEach((delta, i) => {
          if (this.#add(op, i) === undefined) this.refusals.push([totalAt(op, i), delta, OVERFLOW])
        })
      case 'incr':
        return op.deltas.forEach((_, i) => this.answers.push(this.#incr(op, i)))
      case 'once':
        return op.deltas.forEach((_, i) => this.answers.push(this.#once(op, i)))
      case 'put':
        if (data.get(this.#key(op.key)) !== undefined && op.ifAbsent) return void this.answers.push(Answer.NO)
        this.#store(this.#key(op.key), parseDelta(op.value)!, op.ttlMs)
        return void this.answers.push(Answer.YES)
      case 'remove':
        for (let i = 0; i < op.count; i++) data.delete(this.#key(op.key + i))
        return void this.answers.push(Answer.YES + this.#shardCount(op.shards))
      case 'declare':
        data.map(this.#key(op.shards[0])).set(op.shards[1], op.count)
        if (op.answer) this.answers.push(Answer.YES)
        return
      case 'rank':
        return op.expiries.forEach((expireAtMs, place) => {
          const board = data.map<number>(this.#key(op.key + place))
          op.members.forEach((member, i) => setScore(board, member, (board.get(member) ?? 0) + Number(op.deltas[i])))
          if (expireAtMs) data.expireAt(this.#key(op.key + place), expireAtMs)
        })
      case 'rerank':
        for (let i = 0; i < op.count; i++) {
          const key = this.#key(op.key + i)
          if (op.score !== '0' || data.get(key)) setScore(data.map(key), op.member, Number(op.score))
        }
        return void this.answers.push(Answer.YES)
    }
  }

  #key(position: number): string {
    return this.#keys[position - 1]
  }

  #shardCount([key, name]: ShardsRef): number {
    return this.#data.map<number>(this.#key(key)).get(name) ?? 1
  }

  #store(key: string, total: Delta, ttlMs: number | undefined): void {
    this.#data.set(key, total)
    if (ttlMs && this.#data.expiryOf(key) === undefined) this.#data.expireAt(key, Date.now() + ttlMs)
  }

  /** Returns the new total, or undefined if it would leave 64 bits. */
  #add(op: Adds, i: number): Delta | undefined {
    const at = totalAt(op, i)
    const delta = parseDelta(op.deltas[i])!
    const total = plus(this.#data.get<Delta>(this.#key(at)) ?? 0, delta)
    if (typeof total === 'bigint' && BigInt.asIntN(64, total) !== total) return undefined
    this.#store(this.#key(at), total, op.ttlMs)
    op.history?.forEach((bucket, step) => this.#addToHistory(this.#key(at + 1 + step), bucket, delta))
    return total
  }

  #addToHistory(key: string, [field, expireAtMs, before]: BucketSpec, delta: Delta): void {
    const hash = this.#data.map<Delta>(key)
    const count = hash.get(field)
    hash.set(field, plus(count ?? 0, delta))
    if (count !== undefined || expireAtMs === 0) return
    this.#data.expireAt(key, Math.max(expireAtMs, this.#data.expiryOf(key) ?? 0))
    // Buckets are mostly made in order, so the old ones are in front.
    for (const oldest of hash.keys()) if (Number(oldest) >= before || !hash.delete(oldest)) break
  }

  #incr(op: Incr, i: number): string {
    if (op.bounds) {
      const stored = this.#data.get<Delta>(this.#key(totalAt(op, i))) ?? 0
      const delta = Number(op.deltas[i])
      const next = plus(stored, delta)
      if ((delta < 0 && next < op.bounds[0]) || (delta > 0 && next > op.bounds[1])) return Answer.NO + stored
    }
    const total = this.#add(op, i)
    if (total === undefined) return Answer.REFUSED + OVERFLOW
    return this.#shardCount(op.shards) > 1 ? Answer.SHARDED : Answer.YES + total
  }

  #once(op: Once, i: number): string {
    const data = this.#data
    const fingerprint = op.fingerprints[i]
    const sets = [0, 1, 2].map((turn) => this.#key(op.sets[i] + turn))
    if (sets.some((key) => data.get<Map<string, true>>(key)?.has(fingerprint))) return Answer.NO
    if (this.#add(op, i) === undefined) return Answer.REFUSED + OVERFLOW
    let current = sets.find((key) => (data.expiryOf(key) ?? 0) >= Date.now() + op.windowMs)
    if (current === undefined) {
      current = sets.find((key) => data.get(key) === undefined) ?? sets[0]
      data.expireAt(current, Date.now() + Math.ceil(op.windowMs * 1.5))
    }
    data.map<true>(current).set(fingerprint, true)
    return Answer.YES
  }
}

function totalAt({ key, history }: Adds, i: number): number {
  return key + i * (1 + (history?.length ?? 0))
}

function setScore(board: Map<string, number>, member: string, score: number): void {
  if (score === 0) board.delete(member)
  else board.set(member, score)
}
