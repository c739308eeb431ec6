import type { Amount } from '../../base/amounts.js'
import { type Step, STEPS } from '../../base/calendar.js'
import { show } from '../../base/check.js'
import { type Delta, parseDelta, type PlainId, plus } from '../../base/count.js'
import { MINUTE_MS } from '../../base/duration.js'
import { HotlaneError } from '../../base/errors.js'
import { isMeter } from '../../base/meter-rows.js'
import {
  amountOf,
  amountsOf,
  Answer,
  BOARD,
  type Command,
  type Group,
  hasAmounts,
  HISTORY,
  type Part,
} from '../../delivery/batch.js'
import type { Outcome } from '../../delivery/destination.js'
import { SLOT_COUNT } from '../../redis/shared/target.js'
import { BOARD_RETENTION_MS, DEFAULT_DEDUPE_MS } from '../shared/definition.js'
import type { CounterKeys, Keyspace } from './keys.js'
import { BUCKET_INDEX, MemberLists } from './members.js'
import {
  type Adds,
  type BoardRef,
  type BucketSpec,
  HANDED_BACK,
  type Incr,
  MOVED,
  type Once,
  type Operation,
  type Reply,
  type ShardsRef,
} from './operations.js'
import { expiryOf, liveWindows } from './ranges.js'

/** A hash that is written to keeps old buckets for up to this share of their retention longer. */
const TRIM_SLACK = 1 / 8
/** A larger amount goes by itself, so that its overflow is not that of its neighbours. */
const MAX_MERGED = 2 ** 32

/** An operation that takes more ids, with the steps of history that it writes. */
interface Run<T extends Adds> {
  group: Group<CounterKeys>
  operation: T
  steps: Step[]
  /** For increments without bounds: where each id is among the deltas and the answers, and its sum so far. */
  sums?: Map<PlainId, { at: number; answer: number; sum: number }>
}

/** A batch spelled out as keys and operations, and the way back from a store's reply to the batch's outcome. */
export class Plan {
  readonly keys: string[]
  readonly operations: Operation[] = []
  readonly #parts: Part<CounterKeys>[]
  /** The commands that are not withdrawn. */
  readonly #asked: Command<CounterKeys>[]
  /** For each: the place of its answer, and its amount if it joined an earlier command there. */
  readonly #places: number[] = []
  readonly #joinedBy: number[] = []
  /** By their places in the batch, the parts of distinct counts. */
  #lists: Map<number, MemberLists> | undefined
  /** Whose total each key is. It is made only when one has been refused. */
  #totals: Map<string, [CounterKeys, PlainId]> | undefined
  #answers = 0
  readonly #space: Keyspace
  readonly #nowMs: number
  /** Keys that several operations name. */
  #shared: Map<number, number> | undefined
  /** Where the keys of each counter's all-time board begin. */
  #boards: Map<CounterKeys, number> | undefined
  /** The operation whose keys are last in `keys`, so that more can follow. */
  #run: Run<Incr | Once> | undefined

  constructor(
    space: Keyspace,
    partition: number,
    parts: Part<CounterKeys>[],
    commands: Command<CounterKeys>[],
    nowMs: number,
  ) {
    this.keys = [space.markers(partition)]
    this.#space = space
    this.#nowMs = nowMs
    this.#parts = parts
    this.#asked = commands.filter((command) => !command.withdrawn)
    parts.forEach((part, index) => this.#addPart(part, index))
    // What commands share is listed ahead of their totals, so that neighbours can share operations.
    for (const command of this.#asked) {
      const { counter, id, shard, action } = command
      if (action.kind === 'once') this.#eventSets(command, action.fingerprint)
      if (action.kind === 'incr') this.#shardCounts(counter.slotOf(id, shard))
    }
    for (const command of this.#asked) this.#addCommand(command)
  }

  /** The keys that show whether the batch was applied. Readers write those of an all-time board too. */
  get evidence(): string[] {
    const boards = new Set([...(this.#boards?.keys() ?? [])].flatMap((counter) => this.#boardKeys(counter)))
    return this.keys.slice(1).filter((key) => !boards.has(key))
  }

  /** `size` is that of the batch's counts. */
  outcomeOf({ answers, back = [], refusals = [], cancelled, fault }: Reply, size: number): Outcome {
    if (fault !== undefined) return brokenOff(this.#parts, this.#asked, size, fault)
    return {
      cancelled: cancelled ?? false,
      answers: answers ? this.#spread(answers).map((answer, i) => named(answer, this.#asked[i])) : [],
      handedBack: back
        .flatMap((entry) => this.#countsOf(entry))
        .map(([part, from, to, complaint]) => {
          if (complaint === MOVED) return { part, from, to, reason: moving() }
          const group = this.#parts[part]
          const keys = `${show(keyOf(group, group.ids[from]))}${to - from > 1 && group.shard !== BOARD ? ' and others' : ''}`
          return {
            part,
            from,
            to,
            reason: complaint ? rejected(`the counts for key ${keys} wait: ${complaint}`) : undefined,
          }
        }),
      dropped: refusals.map(([key, delta, complaint]) => ({
        size: Math.abs(Number(delta)),
        reason: new HotlaneError(
          'STORE_REJECTED',
          `dropped the counts for key ${show(this.keys[key - 1])}: ${complaint}`,
          {
            counts: this.#amountsAt(this.keys[key - 1], delta),
          },
        ),
      })),
    }
  }

  /**
   * One answer for each command. Increments of one id that stand together are sent as their sum, so a hot id costs one
   * write per batch, and each gets the total that it would have had in its turn.
   */
  #spread(fromStore: readonly string[]): string[] {
    const latest = fromStore.slice(0, this.#answers)
    if (this.#answers === this.#places.length) return latest
    const answers = this.#places.map(() => '')
    const totals = latest.map<Delta | undefined>(() => undefined)
    for (let i = answers.length - 1; i >= 0; i--) {
      const place = this.#places[i]
      const answer = (answers[i] = latest[place])
      if (this.#joinedBy[i] === 0 || answer[0] !== Answer.YES) continue
      const total = totals[place] ?? parseDelta(answer.slice(1))
      // Lua has rounded a total past 2^53, so nothing exact follows from one.
      if (typeof total === 'number') latest[place] = Answer.YES + (totals[place] = plus(total, -this.#joinedBy[i]))
    }
    return answers
  }

  /** Empty for a key that is no total, such as one of history. */
  #amountsAt(key: string, delta: string): Amount[] {
    this.#totals ??= new Map(
      this.#parts.filter(hasAmounts).flatMap((part) => part.ids.map((id) => [keyOf(part, id), [part.counter, id]])),
    )
    const total = this.#totals.get(key)
    return total ? [amountOf(...total, Number(delta))] : []
  }

  /** The store names members by the places of their lists. */
  #countsOf([part, from, to, complaint]: NonNullable<Reply['back']>[number]): NonNullable<Reply['back']> {
    const runs = this.#lists?.get(part)?.countsOf(from, to) ?? [[from, to]]
    return Array.from(runs, ([first, end], i) => [part, first, end, i === 0 || complaint === MOVED ? complaint : ''])
  }

  /** The next command's answer is a new one, or that at `place`. Returns the place. */
  #expect(place: number = this.#answers++, joinedBy: number = 0): number {
    this.#places.push(place)
    this.#joinedBy.push(joinedBy)
    return place
  }

  #addPart(part: Part<CounterKeys>, index: number): void {
    if (part.shard === BOARD) return this.#rank(part, index)
    // Only a test engine's store is given a meter's rows, and it keeps those apart.
    if (isMeter(part.counter.definition.sql)) return
    if (part.counter.definition.distinct) {
      const lists = new MemberLists(part, index, this.keys, this.#nowMs)
      ;(this.#lists ??= new Map()).set(index, lists)
      return void this.operations.push(lists.operation)
    }
    // Other shards are used only once a batch like this one has told every reader of the slot about them.
    if (part.shard === 0 && part.counter.shards > 1)
      for (const slot of new Set(part.ids.map((id) => part.counter.slotOf(id, 0))))
        this.#declare(part.counter, slot, index)
    const run = this.#begin(part, { op: 'add' as const, part: index })
    for (let i = 0; i < part.ids.length; i++) this.#extend(run, part.ids[i], part.deltas[i] as Delta)
  }

  #addCommand(command: Command<CounterKeys>): void {
    const { counter, id, shard, action } = command
    if (action.kind === 'incr' && !action.bounds) return this.#merge(this.#runFor(command), id, action.by)
    this.#expect()
    if (action.kind === 'incr' || action.kind === 'once') {
      const run = this.#runFor(command)
      if (action.kind === 'once' && run.operation.op === 'once') {
        run.operation.fingerprints.push(action.fingerprint)
        run.operation.sets.push(this.#eventSets(command, action.fingerprint))
      }
      return this.#extend(run, id, action.by)
    }
    this.#run = undefined
    if (action.kind === 'declare') return this.#declare(counter, counter.slotOf(id, 0))
    if (action.kind === 'unrank') return this.#unrank(counter, id)
    const board = this.#boardOf(command, [String(id)])
    const shards = this.#shardsOf(counter, counter.slotOf(id, shard))
    const key = this.keys.push(counter.total(counter.idOf(id), shard))
    if (counter.definition.distinct) {
      this.keys.push(counter.bucketStem(counter.idOf(id)) + BUCKET_INDEX)
      this.operations.push({ op: 'remove', key, count: 2, shards, indexed: true })
    } else if (action.kind === 'put') {
      const ttlMs = counter.definition.expireAfterMs
      this.operations.push({
        op: 'put',
        key,
        value: String(action.value),
        ifAbsent: action.ifAbsent,
        shards,
        ttlMs,
        board,
      })
    } else {
      this.keys.push(...STEPS.map((step) => counter.history(id, shard, step)))
      this.operations.push({ op: 'remove', key, count: 1 + STEPS.length, shards, board })
    }
  }

  #merge(run: Run<Adds>, id: PlainId, by: number): void {
    const { deltas } = run.operation
    run.sums ??= new Map()
    const known = run.sums.get(id)
    if (known && Math.abs(known.sum) + Math.abs(by) <= MAX_MERGED) {
      deltas[known.at] = String((known.sum += by))
      return void this.#expect(known.answer, by)
    }
    run.sums.set(id, { at: deltas.length, answer: this.#expect(), sum: by })
    this.#extend(run, id, by)
  }

  /** Neighbours that differ only in id and amount share an operation. */
  #runFor(command: Command<CounterKeys>): Run<Incr | Once> {
    const { counter, minute, shard, action } = command
    const bounds = action.kind === 'incr' ? action.bounds : undefined
    const shards = action.kind === 'incr' ? this.#shardCounts(counter.slotOf(command.id, shard)) : undefined
    const last = this.#run
    if (last?.group.counter === counter && last.group.minute === minute && last.group.shard === shard) {
      const { operation } = last
      const lastBounds = operation.op === 'incr' ? operation.bounds : undefined
      const sameSlot = operation.op !== 'incr' || operation.shards[0] === shards
      if (
        operation.op === action.kind &&
        sameSlot &&
        lastBounds?.[0] === bounds?.[0] &&
        lastBounds?.[1] === bounds?.[1]
      )
        return last
    }
    const windowMs = counter.definition.dedupeMs ?? DEFAULT_DEDUPE_MS
    return (this.#run = shards
      ? this.#begin(command, { op: 'incr' as const, shards: [shards, counter.definition.name] as ShardsRef, bounds })
      : this.#begin(command, { op: 'once' as const, fingerprints: [], sets: [], windowMs }))
  }

  #begin<T extends Omit<Operation & Adds, keyof Adds>>(group: Group<CounterKeys>, fields: T): Run<T & Adds> {
    const { calendar, definition, keptMs, keeping } = group.counter
    const steps: Step[] = []
    const history: BucketSpec[] = []
    const hasHistory = definition.retentionMs && (group.shard === HISTORY || !group.counter.historyApart)
    for (const step of hasHistory ? STEPS : []) {
      const retentionMs = keptMs![step]
      const start = calendar.start(step, group.minute)
      const expireAtMs = expiryOf(calendar, { step, start }, retentionMs)
      if (expireAtMs !== null && expireAtMs <= this.#nowMs) continue
      const before =
        retentionMs === null || !keeping.trims
          ? 0
          : calendar.start(step, Math.max(0, Math.floor((this.#nowMs - retentionMs) / MINUTE_MS)))
      steps.push(step)
      const slack = Math.ceil(((retentionMs ?? 0) * TRIM_SLACK) / MINUTE_MS)
      history.push([String(start), expireAtMs ?? 0, before, slack, keeping.raisedAt])
    }
    const board = this.#boardOf(group, [])
    const operation: T & Adds = Object.assign(fields, { key: this.keys.length + 1, deltas: [] })
    if (board) operation.board = board
    if (definition.expireAfterMs) operation.ttlMs = definition.expireAfterMs
    if (group.shard === HISTORY) operation.historyOnly = true
    if (history.length > 0 || operation.historyOnly) operation.history = history
    this.operations.push(operation as unknown as Operation)
    return { group, operation, steps }
  }

  #extend({ group: { counter, shard }, operation, steps }: Run<Adds>, id: PlainId, delta: Delta): void {
    this.keys.push(counter.total(id, shard))
    for (const step of steps) this.keys.push(counter.history(id, shard, step))
    operation.deltas.push(String(delta))
    operation.board?.ids.push(String(id))
  }

  /** Scores are counts negated. Ascending order then puts the highest first, and ties in the order of their ids. */
  #rank({ counter, minute, ids, deltas }: Part<CounterKeys>, part: number): void {
    const key = this.keys.length + 1
    const expiries: number[] = []
    for (const window of counter.definition.windows ?? []) {
      const start = counter.calendar.start(window, minute)
      const expireAtMs = expiryOf(counter.calendar, { step: window, start }, BOARD_RETENTION_MS[window])!
      if (expireAtMs <= this.#nowMs) continue
      this.keys.push(counter.board(window, start))
      expiries.push(expireAtMs)
    }
    if (expiries.length === 0) return
    const scores = deltas.map((delta) => String(-(delta as Delta)))
    this.operations.push({ op: 'rank', part, key, expiries, members: ids.map(String), deltas: scores })
  }

  #unrank(counter: CounterKeys, id: PlainId): void {
    const key = this.keys.length + 1
    for (const window of counter.definition.windows!) {
      for (const start of liveWindows(counter.calendar, window, this.#nowMs))
        this.keys.push(counter.board(window, start))
    }
    this.operations.push({ op: 'unrank', key, count: this.keys.length - key + 1, member: String(id) })
  }

  #boardOf({ counter, shard }: Group<CounterKeys>, ids: string[]): BoardRef | undefined {
    if (!counter.definition.windows || counter.boardApart || shard === HISTORY) return undefined
    this.#boards ??= new Map()
    if (!this.#boards.has(counter)) this.#boards.set(counter, this.keys.push(...this.#boardKeys(counter)) - 3)
    const board = { key: this.#boards.get(counter)!, name: counter.definition.name, ids }
    return shard > 0 || counter.shards > 1 ? { ...board, partial: true } : board
  }

  #boardKeys(counter: CounterKeys): string[] {
    return [...counter.allTimeKeys(), this.#space.shardCounts(0)]
  }

  #declare(counter: CounterKeys, slot: number, part?: number): void {
    this.operations.push({ op: 'declare', shards: this.#shardsOf(counter, slot), count: counter.shards, part })
  }

  #shardsOf(counter: CounterKeys, slot: number): ShardsRef {
    return [this.#shardCounts(slot), counter.definition.name]
  }

  #shardCounts(slot: number): number {
    return this.#shared?.get(-1 - slot) ?? this.#share(-1 - slot, [this.#space.shardCounts(slot)])
  }

  #eventSets({ counter, id }: Command<CounterKeys>, fingerprint: string): number {
    const [slot, part] = [counter.slotOf(id, 0), counter.eventPart(fingerprint)]
    const name = (counter.index * 8 + part) * SLOT_COUNT + slot
    return this.#shared?.get(name) ?? this.#share(name, counter.eventSets(slot, part))
  }

  /** Lists keys that several operations may name, and returns the position of the first. */
  #share(name: number, keys: string[]): number {
    const position = this.keys.push(...keys) - keys.length + 1
    ;(this.#shared ??= new Map()).set(name, position)
    return position
  }
}

function keyOf({ counter, shard }: Group<CounterKeys>, id: PlainId): string {
  return shard === BOARD ? counter.board() : counter.total(counter.idOf(id), shard)
}

function rejected(message: string): HotlaneError {
  return new HotlaneError('STORE_REJECTED', message)
}

function moving(): HotlaneError {
  return new HotlaneError('STORE_UNAVAILABLE', 'a slot of the Cluster is being moved, or has no node')
}

/** Puts the key in front of a complaint. */
function named(answer: string, command: Command<CounterKeys>): string | HotlaneError {
  if (answer[0] !== HANDED_BACK && answer[0] !== Answer.REFUSED) return answer
  if (answer === HANDED_BACK + MOVED) return moving()
  const complaint = `key ${show(keyOf(command, command.id))}: ${answer.slice(1)}`
  return answer[0] === HANDED_BACK ? rejected(complaint) : Answer.REFUSED + complaint
}

/** The script met a bug after its marker had moved. What it had not reached is gone. */
function brokenOff(parts: Part[], asked: Command<CounterKeys>[], size: number, fault: string): Outcome {
  const options = { cause: new Error(fault) }
  const bug = "a bug in hotlane's script broke a batch off"
  const answer = new HotlaneError('OUTCOME_UNKNOWN', `${bug}: ${fault}`, options)
  const reason = new HotlaneError('COUNTS_LOST', `${bug}, so the store lacks up to ${size} counts: ${fault}`, {
    ...options,
    counts: amountsOf([{ parts }]),
  })
  return { cancelled: false, answers: asked.map(() => answer), handedBack: [], dropped: [{ size, reason }] }
}
