import { type Delta, parseDelta, plus } from '../../../base/count.js'
import { Answer } from '../../shared/commands.js'
import type { Adds, BoardRef, BucketSpec, Incr, Once, Operation, Reply, ShardsRef, WindowsRef } from '../operations.js'
import type { MemoryKeys } from './keys.js'
import type { MemorySketches } from './sketches.js'

const OVERFLOW = 'ERR increment or decrement would overflow'

/** One batch or request being applied: the twin of apply.lua and write.lua in redis/lua. */
export class Run implements Reply {
  readonly answers: string[] = []
  readonly refusals: NonNullable<Reply['refusals']> = []
  readonly #data: MemoryKeys
  readonly #sketches: MemorySketches
  readonly #keys: string[]
  readonly #nowMs: number

  constructor(data: MemoryKeys, sketches: MemorySketches, keys: string[], nowMs: number) {
    this.#nowMs = nowMs
    this.#data = data
    this.#sketches = sketches
    this.#keys = keys
  }

  perform(op: Operation): void {
    const data = this.#data
    switch (op.op) {
      case 'add':
        if ('members' in op) return this.#sketches.add(op, this.#keys)
        return op.deltas.forEach((delta, i) => {
          if (delta !== '0' && this.#add(op, i) === undefined) this.refusals.push([totalAt(op, i), delta, OVERFLOW])
        })
      case 'incr':
        return op.deltas.forEach((_, i) => this.answers.push(this.#incr(op, i)))
      case 'once':
        return op.deltas.forEach((_, i) => this.answers.push(this.#once(op, i)))
      case 'put':
        if (data.get(this.#key(op.key)) !== undefined && op.ifAbsent) return void this.answers.push(Answer.NO)
        this.#rank(op.board, 0, op.key, parseDelta(op.value)!)
        this.#store(this.#key(op.key), parseDelta(op.value)!, op.ttlMs)
        return void this.answers.push(Answer.YES)
      case 'remove':
        this.#rank(op.board, 0, op.key, 0)
        if (op.indexed) this.#sketches.remove(this.#key(op.key), this.#key(op.key + 1))
        else for (let i = 0; i < op.count; i++) data.delete(this.#key(op.key + i))
        return void this.answers.push(Answer.YES + this.#shardCount(op.shards))
      case 'declare':
        data.map(this.#key(op.shards[0])).set(op.shards[1], op.count)
        if (op.part === undefined) this.answers.push(Answer.YES)
        return
      case 'rank':
        return this.#score(op, op.members, op.deltas.map(Number))
      case 'unrank':
        for (let i = 0; i < op.count; i++) data.get<Map<string, number>>(this.#key(op.key + i))?.delete(op.member)
        return void this.answers.push(Answer.YES)
    }
  }

  #score({ key, expiries }: WindowsRef, members: string[], deltas: number[]): void {
    expiries.forEach((expireAtMs, place) => {
      const board = this.#data.map<number>(this.#key(key + place))
      members.forEach((member, i) => setScore(board, member, (board.get(member) ?? 0) + deltas[i]))
      this.#data.expireAt(this.#key(key + place), expireAtMs)
    })
  }

  #key(position: number): string {
    return this.#keys[position - 1]
  }

  #shardCount([key, name]: ShardsRef): number {
    return this.#data.map<number>(this.#key(key)).get(name) ?? 1
  }

  #store(key: string, total: Delta, ttlMs: number | undefined): void {
    this.#data.set(key, total)
    if (ttlMs && this.#data.expiryOf(key) === undefined) this.#data.expireAt(key, this.#nowMs + ttlMs)
  }

  /** Comes before the total at `at` changes. The board takes the difference, which is right for a shard too. */
  #rank(ref: BoardRef | undefined, i: number, at: number, total: Delta): void {
    if (!ref) return
    const board = this.#data.map<number>(this.#key(ref.key))
    const others = ref.partial ? (board.get(ref.ids[i]) ?? 0) + Number(this.#data.get<Delta>(this.#key(at)) ?? 0) : 0
    setScore(board, ref.ids[i], others - Number(total))
  }

  /** Returns the new total, or undefined if it would leave 64 bits. */
  #add(op: Adds, i: number): Delta | undefined {
    const at = totalAt(op, i)
    const delta = parseDelta(op.deltas[i])!
    const total = plus(this.#data.get<Delta>(this.#key(at)) ?? 0, delta)
    if (typeof total === 'bigint' && BigInt.asIntN(64, total) !== total) return undefined
    this.#rank(op.board, i, at, total)
    if (op.windows) this.#score(op.windows, [op.board!.ids[i]], [-Number(delta)])
    if (!op.historyOnly) this.#store(this.#key(at), total, op.ttlMs)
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
    let current = sets.find((key) => (data.expiryOf(key) ?? 0) >= this.#nowMs + op.windowMs)
    if (current === undefined) {
      current = sets.find((key) => data.get(key) === undefined) ?? sets[0]
      data.expireAt(current, this.#nowMs + Math.ceil(op.windowMs * 1.5))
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
