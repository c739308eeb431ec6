import { Batcher } from '../../base/batcher.js'
import { type Step, STEPS } from '../../base/calendar.js'
import { show } from '../../base/check.js'
import { type Delta, parseDelta, type PlainId, plainId, plus } from '../../base/count.js'
import { HotlaneError } from '../../base/errors.js'
import type { Count } from '../../base/tally.js'
import { type Batch, type Group, HISTORY } from '../../delivery/batch.js'
import type { Lane } from '../../delivery/lane.js'
import type { Outbox } from '../../delivery/outbox.js'
import { Answer, exact } from '../shared/commands.js'
import type { CounterKeys } from '../stores/keys.js'
import { MOVED } from '../stores/operations.js'
import type { Bucket } from '../stores/ranges.js'
import type { Ranked } from '../stores/ranking.js'
import type { TotalStore, Reading } from '../stores/store.js'
import { type Steadily, steadyReads } from './steady.js'

/** One key to read: a total, or some buckets of one step. */
interface Question {
  id: PlainId
  shard: number
  history: { step: Step; starts: Map<number, number> } | undefined
  /** Shared by the questions whose answers add up: one place for a total, or one for each bucket. */
  sums: Delta[]
  /** For a total as the store has it, without pending counts. */
  stored: Stored | undefined
  since: number
  resolve: (shards: number) => void
  reject: (error: Error) => void
}

interface Stored {
  spelling?: string | undefined
  refused?: boolean
}

const KEYS_PER_SCRIPT = 500
const MAX_BACKOFF_MS = 50
const CANNOT_RUN = `${Answer.REFUSED}cannot run `

/**
 * Reads what the store has and adds what this process has not got there yet, each count once: the store's
 * marker comes with the values, and says which batches they include. The reads of one tick share scripts.
 */
export class CounterReader {
  readonly #store: TotalStore
  readonly #outbox: Outbox
  readonly #steadily: Steadily
  /** The highest shard count that the store has shown for each counter. */
  readonly #shards = new WeakMap<CounterKeys, number>()
  readonly #batchers = new WeakMap<CounterKeys, Batcher<Lane, Question>>()

  constructor(store: TotalStore, outbox: Outbox) {
    this.#store = store
    this.#outbox = outbox
    this.#steadily = steadyReads(store, outbox.context)
  }

  total(counter: CounterKeys, id: PlainId): Promise<number> {
    const read = async (): Promise<number> => {
      const sums: Delta[] = [0]
      await this.#askShards(counter, id, undefined, sums)
      return exact(sums[0], counter, id)
    }
    return (this.#shards.get(counter) ?? counter.shards) > 1 ? this.#steadily(read) : read()
  }

  /**
   * Totals as the store has them, for a board. An id counts 0 if it holds no integer or if the store spells it otherwise,
   * and is left out if this user may not read it.
   */
  async stored(counter: CounterKeys, ids: string[]): Promise<Ranked[]> {
    const read = async (id: string): Promise<Ranked[]> => {
      const [sums, stored]: [Delta[], Stored] = [[0], {}]
      await this.#askShards(counter, plainId(id), undefined, sums, stored)
      const { spelling = id, refused } = stored
      if (refused) return []
      return spelling === id
        ? [[id, sums[0]]]
        : [
            [id, 0],
            [spelling, sums[0]],
          ]
    }
    return (await Promise.all(ids.map(read))).flat()
  }

  /** The count in each bucket. */
  buckets(counter: CounterKeys, id: PlainId, buckets: Bucket[]): Promise<Delta[]> {
    return this.#steadily(async () => {
      const sums: Delta[] = buckets.map(() => 0)
      const asks = STEPS.map(async (step) => {
        const starts = new Map(
          buckets.flatMap((bucket, place) => (bucket.step === step ? [[bucket.start, place] as const] : [])),
        )
        if (starts.size > 0) await this.#askShards(counter, id, { step, starts }, sums)
      })
      await Promise.all(asks)
      return sums
    })
  }

  /** The first shard's slot knows how many there have ever been. Only news of more costs a second round trip. */
  async #askShards(
    counter: CounterKeys,
    id: PlainId,
    history: Question['history'],
    sums: Delta[],
    stored?: Stored,
  ): Promise<void> {
    const since = this.#outbox.context.clock.now()
    const ask = (shard: number): Promise<number> =>
      new Promise((resolve, reject) =>
        this.#queue(counter, { id, shard, history, sums, stored, since, resolve, reject }),
      )
    if (history && counter.historyApart) return void (await ask(HISTORY))
    const askAll = (from: number, to: number): Promise<number[]> =>
      Promise.all(Array.from({ length: to - from }, (_, i) => ask(from + i)))
    const known = this.#shards.get(counter) ?? counter.shards
    const found = known === 1 ? await ask(0) : (await askAll(0, known))[0]
    if (found <= known) return
    this.#shards.set(counter, Math.max(found, this.#shards.get(counter) ?? 0))
    await askAll(known, found)
  }

  #queue(counter: CounterKeys, question: Question): void {
    if (!this.#batchers.has(counter)) {
      const send = (lane: Lane, questions: Question[]): void =>
        void this.#send(counter, lane, questions).catch((error: Error) =>
          questions.forEach(({ reject }) => reject(error)),
        )
      this.#batchers.set(counter, new Batcher(this.#outbox.context.clock, KEYS_PER_SCRIPT, send))
    }
    const lane = this.#outbox.lane(this.#store.partitionOf(counter, question.shard, question.id))
    this.#batchers.get(counter)!.add(lane, question)
  }

  async #send(counter: CounterKeys, lane: Lane, questions: Question[]): Promise<void> {
    const { partition, chain } = lane
    const keys = questions.map(({ id, shard, history }) =>
      history ? counter.history(id, shard, history.step) : counter.total(id, shard),
    )
    const fields = questions.some(({ history }) => history)
      ? questions.map(({ history }) => Array.from(history?.starts.keys() ?? [], String))
      : undefined
    const slots = questions.map(({ id, shard }) => counter.slotOf(id, shard))
    const ids = questions.map(({ id }) => id)
    const query = { writer: this.#outbox.writer, name: counter.definition.name, counter, ids, keys, slots, fields }

    const { acknowledged, revision } = chain
    // Routes may have changed since the questions were sorted into lanes.
    const routed = questions.every(({ id, shard }) => this.#store.partitionOf(counter, shard, id) === partition)
    const reading = routed ? await this.#store.read(partition, query) : undefined
    // The values lack what the marker's own batch handed back, and the lane has to learn which counts those are.
    if (reading?.handedBack) await this.#outbox.hear(lane, reading.seq)
    if (!reading || chain.revision !== revision) return this.#retry(counter, partition, questions)
    if (reading.seq < acknowledged) await this.#outbox.recheck(lane)
    const batches = reading.seq < acknowledged ? undefined : chain.beyond(reading.seq)
    if (!batches) return this.#retry(counter, partition, questions)
    const isHere = (_: Question, i: number): boolean => reading.values[i] !== MOVED
    addUnsent(
      counter,
      lane,
      batches,
      questions.filter((each, i) => !each.stored && isHere(each, i)),
    )
    questions.forEach((question, i) => isHere(question, i) && answer(question, keys[i], reading, i))
    if (reading.values.includes(MOVED))
      this.#retry(
        counter,
        partition,
        questions.filter((each, i) => !isHere(each, i)),
      )
  }

  /** Each may have another lane by then. */
  #retry(counter: CounterKeys, partition: number, questions: Question[]): void {
    const { clock, timeoutMs } = this.#outbox.context
    clock.after(Math.min(clock.now() - questions[0].since, MAX_BACKOFF_MS), () => {
      for (const question of questions) {
        if (clock.now() - question.since < timeoutMs) this.#queue(counter, question)
        else question.reject(this.#outbox.trouble(partition))
      }
    })
  }
}

/** Adds the counts that the store lacked: those of these batches, and those not yet in one. */
function addUnsent(counter: CounterKeys, lane: Lane, batches: Batch[], questions: Question[]): void {
  const fold = (group: Group, counts: { get(id: PlainId): Count | undefined }): void => {
    for (const { id, shard, history, sums } of questions) {
      const delta = shard === group.shard ? counts.get(id) : undefined
      if (delta === undefined) continue
      const place = history ? history.starts.get(counter.calendar.start(history.step, group.minute)) : 0
      if (place !== undefined) sums[place] = plus(sums[place], delta as Delta)
    }
  }
  for (const group of lane.pending.groups()) if (group.counter === counter) fold(group, group.counts)

  const wanted = batches.length > 0 ? new Set(questions.map(({ id }) => id)) : undefined
  for (const part of batches.flatMap((batch) => batch.parts)) {
    if (part.counter !== counter) continue
    const counts = new Map<PlainId, Delta>()
    part.ids.forEach((id, i) => wanted?.has(id) && counts.set(id, plus(counts.get(id) ?? 0, part.deltas[i] as Delta)))
    if (counts.size > 0) fold(part, counts)
  }
}

function answer({ history, sums, stored, resolve, reject }: Question, key: string, reading: Reading, i: number): void {
  const [value, { shards }] = [reading.values[i], reading]
  if (stored) {
    const text = typeof value === 'string' ? value : ''
    sums[0] = plus(sums[0], parseDelta(text) ?? 0)
    stored.spelling = reading.spellings?.[i]
    stored.refused ||= text.startsWith(CANNOT_RUN)
    return resolve(shards)
  }
  if (value instanceof HotlaneError) return reject(value)
  const places = history ? [...history.starts.values()] : [0]
  for (const [n, text] of (Array.isArray(value) ? value : [value]).entries()) {
    const count = parseDelta(text ?? '0')
    if (count === undefined)
      return reject(new HotlaneError('STORE_REJECTED', `key ${show(key)} ${problemWith(text ?? '')}`))
    sums[places[n]] = plus(sums[places[n]], count)
  }
  resolve(shards)
}

function problemWith(value: string): string {
  if (value.startsWith(`${Answer.REFUSED}WRONGTYPE`)) return 'holds a value of another type'
  if (value.startsWith(CANNOT_RUN)) return `is refused: ${value.slice(1)}`
  return 'holds something that is not an integer'
}
