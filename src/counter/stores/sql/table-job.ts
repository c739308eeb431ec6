import { show } from '../../../base/check.js'
import type { Delta } from '../../../base/count.js'
import { hasCode, HotlaneError } from '../../../base/errors.js'
import { Answer } from '../../shared/commands.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import { isRefusal, Refusal } from '../../../sql/link.js'
import { DEFAULT_DEDUPE_MS } from '../../shared/definition.js'
import type { Catalog } from './catalog.js'
import { combine, type Entry } from './draft.js'
import { type Key, misfitOf, rowKeyOf } from './ids.js'
import type { Shape } from './inspect.js'
import { inUtc } from './mysql.js'
import type { OwnTables } from './own-tables.js'
import type { Wait } from './row-waits.js'
import { Steps } from './steps.js'
import type { Amounts, Column } from './syntax.js'
import { RowLocker } from './table-rows.js'
import type { Care, TableState } from './table-state.js'
import { Surprise, TableWrites, type Trouble } from './table-writes.js'
import { byColumns, valuesOf } from './values.js'
import { eventsOf, refuse, type SqlCounter, type Write } from './write.js'

/** What outlasts a transaction. */
export interface WriterContext extends ServiceContext {
  readonly catalog: Catalog
  /** Figures for `stats`. */
  readonly totals: { rollbacks: number }
}

export interface JobOptions {
  /** The time limit of each statement. */
  limitMs: number
  /** No write may be put off for lack of time. */
  whole?: boolean
  /** Rows that were slow lately are tried all the same. */
  insistent?: boolean
}

/** The writes that need the server, with the key of each and the places of its columns. */
interface Sorted {
  shape: Shape
  columns: Column[]
  writes: (Pick<Entry, 'write' | 'columns' | 'amounts'> & { key: Key })[]
  /** The place of each key among them all. */
  places: Map<Key, number>
}

/** For fewer rows, locking first costs less than a try that fails and leaves an error in the server's log. */
const BLIND_FROM = 100
const LEAST_LIMIT_MS = 500

/** A slow row is found within four statements that run into this limit, and so before a `flush` gives up. */
export function statementLimitMs(timeoutMs: number): number {
  return Math.ceil(Math.max(timeoutMs / 6, LEAST_LIMIT_MS))
}

/** One transaction on one of the application's tables. It is tried again, each time with more care, until it commits. */
export class TableJob {
  /** How long the slowest statement took that no single row is to blame for. */
  slowestMs = 0
  readonly limitMs: number
  readonly #context: WriterContext
  readonly #own: OwnTables
  readonly #state: TableState
  readonly #options: JobOptions
  /** For each counter, or else why its writes must wait. */
  readonly #shapes = new Map<SqlCounter, Shape | HotlaneError>()
  #care: Care
  #trouble: Trouble | undefined
  #wait: Wait | undefined
  #mayWait = true
  /** What the try under way is doing to the table. */
  #step: 'adding' | 'waiting' | 'locking' | 'writing' | undefined

  constructor(context: WriterContext, own: OwnTables, state: TableState, options: JobOptions) {
    this.#context = context
    this.#own = own
    this.#state = state
    this.#options = options
    this.limitMs = options.limitMs
    this.#care = state.care
  }

  /** Looks up the columns of these writes. Then it runs `transaction`, which begins, calls `apply` and commits. */
  async run<T>(writes: Write[], transaction: () => Promise<T>): Promise<T> {
    const startedAt = this.#context.clock.now()
    for (const { counter } of writes) {
      if (!this.#shapes.has(counter)) this.#shapes.set(counter, await this.#shapeOf(counter, writes, startedAt))
    }
    const isZoned = [...this.#shapes.values()].some((shape) => !(shape instanceof HotlaneError) && shape.zoned)
    return isZoned ? inUtc(this.#own.link, () => this.#persist(transaction)) : this.#persist(transaction)
  }

  async #persist<T>(transaction: () => Promise<T>): Promise<T> {
    for (;;) {
      this.#step = undefined
      try {
        return await transaction()
      } catch (error) {
        await this.#own.rollBack()
        this.#context.totals.rollbacks++
        const { open, target } = this.#own.link
        if (!open && error instanceof Surprise)
          throw new HotlaneError('STORE_UNAVAILABLE', `the connection to ${target.place} was lost before the commit`)
        if (!open || !this.#learn(error)) throw error
      }
    }
  }

  /** Gives each write its verdict. `nowMs` is on the server's clock. */
  async apply(writes: Write[], nowMs: number): Promise<void> {
    const sorted = this.#sort(writes)
    if (!sorted) return
    const { places, shape } = sorted
    const awaited = sorted.writes.find(({ write }) => write.action)
    const urgent = (places.size === 1 ? sorted.writes[0] : awaited)?.key
    this.#wait = this.#mayWait ? this.#state.waits.choose((key) => places.has(key), urgent) : undefined
    const mayBeBlind = this.#care === 'blind' && places.size >= BLIND_FROM && shape.table.unique && !this.#wait
    if (mayBeBlind && !awaited && this.#own.syntax.updateIfPlain) await this.#addBlindly(sorted)
    else await this.#lockAndWrite(sorted, nowMs)
    this.#step = undefined
  }

  async #shapeOf(counter: SqlCounter, writes: Write[], startedAt: number): Promise<Shape | HotlaneError> {
    const [{ catalog }, { link }, given] = [this.#context, this.#own, counter.definition.sql!]
    try {
      const shape = await catalog.shapeOf(link, given)
      const misfits = (write: Write): boolean =>
        write.counter === counter && (write.key = rowKeyOf(write.id, shape)) === undefined
      // A migration may have changed the type, so no count is refused on old knowledge.
      if (!writes.some(misfits)) return shape
      for (const write of writes) if (write.counter === counter) write.key = undefined
      return await catalog.shapeOf(link, given, startedAt)
    } catch (error) {
      if (!hasCode(error, 'STORE_REJECTED') || !link.open) throw error
      return holdUp(counter, error)
    }
  }

  /** Gives a verdict to the writes that need no server for it. Undefined if that leaves none. */
  #sort(writes: Write[]): Sorted | undefined {
    let sorted: Sorted | undefined
    const placesIn = new Map<Shape, number[]>()
    for (const write of writes) {
      const shape = this.#shapes.get(write.counter)!
      write.verdict = write.shortfall = undefined
      if (shape instanceof HotlaneError) {
        write.verdict = shape
        continue
      }
      const key = write.key ?? rowKeyOf(write.id, shape)
      if (key === undefined) {
        refuse(write, { why: misfitOf(write.id, shape), fate: 'kept' })
        continue
      }
      sorted ??= { shape, columns: [], writes: [], places: new Map() }
      if (!placesIn.has(shape)) placesIn.set(shape, placeColumns(shape.columns, sorted.columns))
      if (!sorted.places.has(key)) sorted.places.set(key, sorted.places.size)
      let columns = placesIn.get(shape)!
      let amounts = typeof write.delta === 'object' ? valuesOf(write.delta, shape.columns) : undefined
      if (amounts?.includes(undefined)) {
        columns = columns.filter((_, i) => amounts![i] !== undefined)
        amounts = amounts.filter((amount) => amount !== undefined)
      }
      sorted.writes.push({ write, key, columns, amounts })
    }
    return sorted
  }

  /** Adds counts without locking their rows first or reading them back. It throws unless each id is one row of its own. */
  async #addBlindly({ shape, columns, writes, places }: Sorted): Promise<void> {
    const [{ link, syntax }, { clock }] = [this.#own, this.#context]
    this.#step = 'adding'
    const deltas = columns.map((): (Delta | undefined)[] => [])
    for (const { write, key, columns: own, amounts } of writes) {
      const place = places.get(key)!
      own.forEach((column, i) => {
        deltas[column][place] = combine(columns[column], deltas[column][place], amounts?.[i] ?? (write.delta as Delta))
      })
      write.verdict = Answer.YES
    }
    const [keys, all] = [[...places.keys()], new Map(columns.map((column, i) => [column, deltas[i]])) as Amounts]
    // A meter's rows are new in every period, and a counter's seldom are.
    const upserts = writes.every(({ write, amounts }) => amounts && write.counter.definition.sql!.missing === 'insert')
    const statements = upserts
      ? byColumns(keys, all).map((group) => syntax.upsertIfPlain!(shape.table, ...group))
      : [syntax.updateIfPlain!(shape.table, keys, all)]
    const startedAt = clock.now()
    const results = await link.query(
      [syntax.bounded(statements.join('; '), this.limitMs, true), ...syntax.checkNow].join('; '),
    )
    this.slowestMs = clock.now() - startedAt
    const written = results.slice(0, results.length - syntax.checkNow.length).slice(-statements.length)
    if (written.reduce((rows, { affected }) => rows + affected, 0) !== places.size) throw new Surprise()
  }

  async #lockAndWrite({ shape: { table, filtered }, columns, writes, places }: Sorted, nowMs: number): Promise<void> {
    const [own, state, { clock, prefix }, { limitMs, whole, insistent }] = [
      this.#own,
      this.#state,
      this.#context,
      this.#options,
    ]
    const [{ link, syntax }, keys, wait] = [own, [...places.keys()], this.#wait]
    this.#step = 'waiting'
    const waitedFor = wait && (await link.rows(syntax.lock(table, [wait.key], columns, wait.ms)))

    this.#step = 'locking'
    if (keys.some((key) => state.isSuspect(key))) this.#care = 'isolating'
    const steps = new Steps(link, this.#care === 'isolating')
    await steps.begin()
    const rows = await new RowLocker(syntax, steps, table, columns).lock(keys, waitedFor, filtered)
    for (const [key, row] of rows) {
      if (row.barred === 'busy') state.waits.wasBusy(key)
      else state.waits.wasFree(key)
      if (!insistent) row.barred ??= state.restingVerdict(row.key)
    }
    const entries = inOrder(writes).map(({ write, key, columns, amounts }): Entry => {
      write.rowId = rows.get(key)!.ownId
      return { write, row: rows.get(key)!, columns, amounts, events: eventsOf(write, key, prefix) }
    })
    // A counter's event is of one row, so whoever holds that row is the only one to write its fingerprint.
    const fingerprints = entries.flatMap((entry) => entry.events)
    if (fingerprints.length > 0) await steps.keep()
    // A meter's can come again in the next period, which is another row.
    if (fingerprints.length > 0 && entries[0].amounts) await own.holdEvents(fingerprints).then(() => steps.keep())
    const events = fingerprints.length > 0 ? await own.knownEvents(fingerprints, nowMs) : new Set<string>()

    this.#step = 'writing'
    const searchMs = whole ? Infinity : limitMs
    const writer = new TableWrites({ clock, syntax, steps, state, table, columns, limitMs, searchMs, events })
    await writer.write(entries, this.#trouble)
    this.slowestMs = writer.slowestMs
    await steps.end()

    this.#step = undefined
    const counted = entries.filter((entry) => entry.events.length > 0 && entry.write.verdict === Answer.YES)
    const expiryOf = ({ counter }: Write): number =>
      Math.min(Math.ceil(nowMs + (counter.definition.dedupeMs ?? DEFAULT_DEDUPE_MS)), 2 ** 53)
    const expiries = counted.flatMap((entry) => entry.events.map((event) => [event, expiryOf(entry.write)] as const))
    if (expiries.length > 0) await own.rememberEvents(new Map(expiries))
  }

  /** Changes what the next try does, so that there are only so many. False if there is to be none. */
  #learn(error: unknown): boolean {
    const step = this.#step
    if (!step || !(error instanceof Refusal || error instanceof Surprise)) return false
    const mayBeRow = step === 'writing' || (step === 'locking' ? this.#mayBeRow(error) : step === 'adding')
    if (step === 'waiting') {
      this.#state.waits.wasInVain(this.#wait!)
      this.#mayWait = false
    } else if (step === 'adding' && (error instanceof Surprise || isRefusal(error, 'locked'))) {
      this.#state.needed((this.#care = 'locking'))
    } else if (mayBeRow && this.#care !== 'isolating') {
      this.#care = 'isolating'
      this.#trouble = step === 'locking' ? undefined : error
    } else if (error instanceof Refusal && !isRefusal(error, 'conflict')) {
      if (isRefusal(error, 'too large')) this.slowestMs = this.limitMs
      for (const counter of this.#shapes.keys()) this.#shapes.set(counter, holdUp(counter, error))
      this.#context.catalog.forget()
    } else return false
    return true
  }

  /** A statement that skips locked rows can wait only for its table, unless it is looking for rows that a policy closes. */
  #mayBeRow(error: Trouble): boolean {
    const filtered = [...this.#shapes.values()].some((shape) => !(shape instanceof HotlaneError) && shape.filtered)
    return isRefusal(error, 'data') || (filtered && isRefusal(error, 'locked'))
  }
}

/** The place of each among `all`, which gains those that it lacks. */
function placeColumns(columns: Column[], all: Column[]): number[] {
  return columns.map((column) => {
    const place = all.findIndex(({ name }) => name === column.name)
    return place < 0 ? all.push(column) - 1 : place
  })
}

/** Counts have no order among themselves, so those that may make a row go ahead of those that need it. */
function inOrder(writes: Sorted['writes']): Sorted['writes'] {
  const inserts = ({ write }: { write: Write }): boolean =>
    !write.action && write.counter.definition.sql!.missing === 'insert'
  return [...writes.filter(inserts), ...writes.filter((each) => !inserts(each))]
}

/**
 * Why a counter's writes are handed back. For a locked table it throws instead, so that the whole batch waits: to hand back
 * a backlog would take one wait for the lock for each batch.
 */
function holdUp({ definition }: SqlCounter, error: HotlaneError): HotlaneError {
  const waiting = `the counts for ${show(definition.sql!.table)} wait`
  if (isRefusal(error, 'locked')) {
    throw new HotlaneError('STORE_UNAVAILABLE', `${waiting}: the table is locked, as by a migration`)
  }
  const code = isRefusal(error, 'too large') ? 'STORE_UNAVAILABLE' : 'STORE_REJECTED'
  return new HotlaneError(code, `${waiting}: ${error.message}`)
}
