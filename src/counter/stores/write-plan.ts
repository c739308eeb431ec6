import { STEPS } from '../../base/calendar.js'
import { show } from '../../base/check.js'
import { type Delta, parseDelta, type PlainId, plus } from '../../base/count.js'
import { HotlaneError } from '../../base/errors.js'
import { Answer, type Command } from '../shared/commands.js'
import { DEFAULT_DEDUPE_MS } from '../shared/definition.js'
import type { CounterKeys, Keyspace } from './keys.js'
import { BUCKET_INDEX } from './members.js'
import { HANDED_BACK, type Incr, type Once, type Reply, type ShardsRef } from './operations.js'
import { keyOf, Plan, type Run } from './plan.js'
import { liveWindows } from './ranges.js'
import type { WriteOutcome, WriteRequest } from './store.js'

/** A larger amount goes by itself, so that its overflow is not that of its neighbours. */
const MAX_MERGED = 2 ** 32

interface SumRun extends Run<Incr | Once> {
  /** For increments without bounds: where each id is among the deltas and the answers, and its sum so far. */
  sums?: Map<PlainId, { at: number; answer: number; sum: number }>
}

/** A request of awaited writes as keys and operations, and the way back from a store's reply to their answers. */
export class WritePlan extends Plan {
  readonly #commands: WriteRequest['commands']
  /** For each: the place of its answer, and its amount if it joined an earlier command there. */
  readonly #places: number[] = []
  readonly #joinedBy: number[] = []
  #answers = 0
  /** Where the sets of each part of a counter's events begin. A request is for one slot. */
  #sets: Map<CounterKeys, number[]> | undefined
  /** The operation whose keys are last in `keys`, so that more can follow. */
  #run: SumRun | undefined

  constructor(space: Keyspace, { ticket, commands }: WriteRequest, nowMs: number) {
    super(space, ticket.slot, nowMs)
    this.#commands = commands
    // What commands share is listed ahead of their totals, so that neighbours can share operations.
    for (const command of commands) {
      if (command.action.kind === 'once') this.#eventSets(command, command.action.fingerprint)
      if (command.action.kind === 'incr') this.shardCounts(ticket.slot)
    }
    for (const command of commands) this.#addCommand(command, ticket.slot)
  }

  outcomeOf(reply: Reply): WriteOutcome {
    const { answers = [], fault } = reply
    if (fault === undefined) {
      const spread = this.#spread(answers).map((answer, i) => named(answer, this.#commands[i]))
      return { answers: spread, dropped: this.droppedOf(reply) }
    }
    const message = `a bug in hotlane's script broke a request off: ${fault}`
    const error = new HotlaneError('OUTCOME_UNKNOWN', message, { cause: new Error(fault) })
    return { answers: this.#commands.map(() => error), dropped: [] }
  }

  /**
   * One answer for each command. Increments of one id that stand together are sent as their sum, so a hot id costs one
   * write per request, and each gets the total that it would have had in its turn.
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

  /** The next command's answer is a new one, or that at `place`. Returns the place. */
  #expect(place: number = this.#answers++, joinedBy: number = 0): number {
    this.#places.push(place)
    this.#joinedBy.push(joinedBy)
    return place
  }

  #addCommand(command: Command<CounterKeys>, slot: number): void {
    const { counter, id, shard, action } = command
    if (action.kind === 'incr' && !action.bounds) return this.#merge(this.#runFor(command, slot), id, action.by)
    this.#expect()
    if (action.kind === 'incr' || action.kind === 'once') {
      const run = this.#runFor(command, slot)
      if (action.kind === 'once' && run.operation.op === 'once') {
        run.operation.fingerprints.push(action.fingerprint)
        run.operation.sets.push(this.#eventSets(command, action.fingerprint))
      }
      return this.extend(run, id, action.by)
    }
    this.#run = undefined
    if (action.kind === 'declare') return this.declare(counter, slot)
    if (action.kind === 'unrank') return this.#unrank(counter, id)
    const board = this.boardOf(command, [String(id)])
    const shards = this.shardsOf(counter, slot)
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

  #merge(run: SumRun, id: PlainId, by: number): void {
    const { deltas } = run.operation
    run.sums ??= new Map()
    const known = run.sums.get(id)
    if (known && Math.abs(known.sum) + Math.abs(by) <= MAX_MERGED) {
      deltas[known.at] = String((known.sum += by))
      return void this.#expect(known.answer, by)
    }
    run.sums.set(id, { at: deltas.length, answer: this.#expect(), sum: by })
    this.extend(run, id, by)
  }

  /** Neighbours that differ only in id and amount share an operation. */
  #runFor(command: Command<CounterKeys>, slot: number): SumRun {
    const { counter, minute, shard, action } = command
    const bounds = action.kind === 'incr' ? action.bounds : undefined
    const shards = action.kind === 'incr' ? this.shardCounts(slot) : undefined
    const last = this.#run
    if (last?.group.counter === counter && last.group.minute === minute && last.group.shard === shard) {
      const { operation } = last
      const lastBounds = operation.op === 'incr' ? operation.bounds : undefined
      if (operation.op === action.kind && lastBounds?.[0] === bounds?.[0] && lastBounds?.[1] === bounds?.[1])
        return last
    }
    const windows = counter.timed && !counter.boardApart ? this.windowsOf(command) : undefined
    if (shards) {
      const fields = { op: 'incr' as const, shards: [shards, counter.definition.name] as ShardsRef, bounds, windows }
      return (this.#run = this.begin(command, fields))
    }
    const windowMs = counter.definition.dedupeMs ?? DEFAULT_DEDUPE_MS
    return (this.#run = this.begin(command, { op: 'once' as const, fingerprints: [], sets: [], windowMs, windows }))
  }

  #unrank(counter: CounterKeys, id: PlainId): void {
    const key = this.keys.length + 1
    for (const window of counter.definition.windows!) {
      for (const start of liveWindows(counter.calendar, window, this.nowMs))
        this.keys.push(counter.board(window, start))
    }
    this.operations.push({ op: 'unrank', key, count: this.keys.length - key + 1, member: String(id) })
  }

  #eventSets({ counter, id }: Command<CounterKeys>, fingerprint: string): number {
    this.#sets ??= new Map()
    if (!this.#sets.has(counter)) this.#sets.set(counter, [])
    const part = counter.eventPart(fingerprint)
    return (this.#sets.get(counter)![part] ??= this.keys.push(...counter.eventSets(counter.slotOf(id, 0), part)) - 2)
  }
}

/** Puts the key in front of a complaint. */
function named(answer: string, command: Command<CounterKeys>): string | HotlaneError {
  if (answer[0] !== HANDED_BACK && answer[0] !== Answer.REFUSED) return answer
  const complaint = `key ${show(keyOf(command, command.id))}: ${answer.slice(1)}`
  return answer[0] === HANDED_BACK ? new HotlaneError('STORE_REJECTED', complaint) : Answer.REFUSED + complaint
}
