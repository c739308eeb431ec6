import type { Clock } from '../../../base/clock.js'
import { type Delta, parseDelta, plus } from '../../../base/count.js'
import { HotlaneError } from '../../../base/errors.js'
import { Tally, type Values } from '../../../base/tally.js'
import { Answer } from '../../shared/commands.js'
import { isRefusal, Refusal } from '../../../sql/link.js'
import { type Change, Draft, type Entry, type Verdict } from './draft.js'
import type { Steps } from './steps.js'
import type { Amounts, Column, Syntax, Table } from './syntax.js'
import { DOUBLE, piecesOf, type Row, type Value, valuesByPlace } from './table-rows.js'
import type { TableState } from './table-state.js'
import { type Cause, POSTPONED, refuse, rowsOf } from './write.js'

/** What one try at writing a table works with. */
export interface Round {
  readonly clock: Clock
  readonly syntax: Syntax
  readonly steps: Steps
  readonly state: TableState
  readonly table: Table
  readonly columns: Column[]
  /** The time limit of each statement. */
  readonly limitMs: number
  /** How long the search for rows that fail may go on, before the writes that it has not reached are handed back. */
  readonly searchMs: number
  /** The events that have been counted. It adds to them. */
  readonly events: Set<string>
}

/** Reading back has shown that a statement did something else than it was told, to these rows if it is known which. */
export class Surprise extends Error {
  readonly rows: Set<Row>

  constructor(rows: Set<Row> = new Set()) {
    super('the rows did not take what they were given')
    this.rows = rows
  }
}

export type Trouble = Refusal | Surprise

/** What a statement did. The lists are by the place of an id, and have the values of every row that has that id. */
interface Effect {
  affected: number
  before: Value[][][]
  after: Value[][][]
}

/** A try that is given up costs its whole time limit, so such a search takes few levels. */
const SLOW_PIECES = 32
/** Halving this few rows takes no more round trips than a lenient write and its sequel. */
const SIFT_FROM = 8
const MAX_PROBES = 64
const ALTERED: Cause = { why: 'a trigger or a rule changed what its row took', fate: 'dropped' }
const SKIPPED: Cause = { why: 'a trigger or a rule passed over its row', fate: 'dropped' }

/**
 * Gives each write to a table its verdict, by what the server really does. All writes are first tried together, with all
 * columns in one statement, since each UPDATE makes a new version of a row. If that fails, or reading back shows other
 * values than expected, it is undone and the rows are tried apart. Only a write that ran alone is ever blamed.
 */
export class TableWrites {
  /** How long the slowest statement took that no single row is to blame for. */
  slowestMs = 0
  readonly #round: Round
  readonly #busy: Entry[] = []
  #searchUntil = Infinity
  #timedOutMs = 0
  /** Whether a statement has been kept or a write refused; and whether a row has turned out to wait for a lock. */
  #moved = false
  #blocked = false
  #sifted = false
  #tableChecked = false

  constructor(round: Round) {
    this.#round = round
  }

  /** `known` is what an earlier try at the same writes met. Unless the steps are isolating, it throws any `Trouble`. */
  async write(entries: Entry[], known: Trouble | undefined): Promise<void> {
    const { clock, state, searchMs, limitMs, steps } = this.#round
    if (steps.isolating) this.#searchUntil = clock.now() + searchMs
    if (isRefusal(known, 'too large')) this.#timedOutMs = limitMs
    const suspects = new Set(entries.flatMap(({ row }) => (state.isSuspect(row.key) ? row : [])))
    if (steps.isolating && suspects.size > 0) await this.#settleEach(apart(entries, suspects))
    else if (known instanceof Refusal && entries.length > 1) await this.#search(entries, known)
    else await this.#settle(entries)
    this.slowestMs = Math.max(this.slowestMs, this.#timedOutMs)
    if (this.#busy.length === 0) return
    const rows = rowsOf(this.#busy[0].write, new Set(this.#busy.map(({ row }) => row)).size)
    const reason = new HotlaneError('STORE_UNAVAILABLE', `the counts for ${rows} wait: locked by another transaction`)
    for (const { write } of this.#busy) write.verdict = reason
  }

  async #settle(entries: Entry[]): Promise<void> {
    const { clock, steps } = this.#round
    // However slow the link, each transaction gets further than the last.
    if ((this.#moved || this.#blocked) && clock.now() > this.#searchUntil) {
      for (const { row } of entries) row.barred ??= this.#moved ? POSTPONED : 'busy'
    }
    if (entries.length === 1 && steps.isolating) return this.#alone(entries[0])
    const draft = this.#draft(entries)
    const trouble = await this.#together(draft)
    if (trouble) await this.#search(entries, trouble)
    else if (draft.later.length > 0) await this.#settle(draft.later)
  }

  async #settleEach(pieces: Entry[][]): Promise<void> {
    for (const piece of pieces) await this.#settle(piece)
  }

  /** The writes of one row stay in their order. */
  async #search(entries: Entry[], trouble: Trouble): Promise<void> {
    this.#round.state.needed('isolating')
    if (trouble instanceof Refusal) await this.#checkTable(entries[0].columns[0])
    const rows = [...byRow(entries).values()]
    if (rows.length === 1) return this.#settleEach(piecesOf(entries, this.#wasSlow(trouble) ? SLOW_PIECES : 2))
    const maySift = !this.#sifted && rows.length >= SIFT_FROM && !isRefusal(trouble, 'too large', 'locked', 'conflict')
    const suspects = trouble instanceof Surprise ? trouble.rows : maySift ? await this.#sift(entries) : undefined
    if (suspects?.size) return this.#settleEach(apart(entries, suspects))
    await this.#settleEach(piecesOf(rows, this.#wasSlow(trouble) ? SLOW_PIECES : 2).map((piece) => piece.flat()))
  }

  /** A statement that fails without any row, as for a right that is gone, is no row's fault. This throws its failure. */
  async #checkTable(column: number): Promise<void> {
    if (this.#tableChecked) return
    this.#tableChecked = true
    const { syntax, steps, table, columns, limitMs } = this.#round
    const results = await steps.run([
      syntax.bounded(syntax.update(table, [], new Map([[columns[column], []]])), limitMs, false),
    ])
    if (results instanceof Refusal) throw results
    steps.undo()
  }

  /** The rows that would probably fail. It is only a hint, which saves the round trips of halving. */
  async #sift(entries: Entry[]): Promise<Set<Row>> {
    this.#sifted = true
    const suspects = new Set<Row>()
    for (const change of this.#draft(entries).changes) {
      const effect = await this.#run(change, 'lenient')
      if (effect instanceof Refusal) break
      for (const row of differing(change, effect)) suspects.add(row)
    }
    this.#round.steps.undo()
    return suspects
  }

  /** Applies the whole draft, or nothing of it. */
  async #together(draft: Draft): Promise<Trouble | undefined> {
    const { steps, state } = this.#round
    const found = new Map<Row, Value[]>()
    for (const change of draft.changes) {
      const effect = await this.#run(change, 'together')
      if (effect instanceof Refusal) return effect
      const surprise = differing(change, effect)
      if (surprise.size > 0 || effect.affected > change.rows.length) {
        if (!steps.isolating) throw new Surprise(surprise)
        steps.undo()
        return new Surprise(surprise)
      }
      change.rows.forEach((row, place) => found.set(row, effect.after[place][0]))
    }
    if (draft.changes.length > 0) await this.#keep()
    for (const [row, values] of found) row.values = values
    if (found.size === 1) state.acquit(draft.changes[0].rows[0].key)
    for (const [entry, verdict] of draft.verdicts) this.#give(entry, verdict)
    return undefined
  }

  /** The row is read before the statement too, since another row's trigger may have changed it. */
  async #alone(entry: Entry, isFresh: boolean = false): Promise<void> {
    const { clock, steps, state } = this.#round
    const { row, columns } = entry
    const { verdicts, changes } = this.#draft([entry])
    if (changes.length === 0) return this.#give(entry, verdicts[0][1])
    const startedAt = clock.now()
    const effect = await this.#run(changes[0], 'alone')
    state.acquit(row.key)
    if (effect instanceof Refusal) return this.#blame(entry, effect, clock.now() - startedAt)
    const [before = [], after = []] = [effect.before.at(0), effect.after.at(0)]
    if (Math.max(before.length, after.length, effect.affected) > 1) {
      steps.undo()
      return this.#give(entry, (row.barred = DOUBLE))
    }
    if (!isFresh && columns.some((column) => before.at(0)?.[column] !== row.values?.[column])) {
      steps.undo()
      row.values = before.at(0)
      return this.#alone(entry, true)
    }
    const expected = columns.map((column) => changes[0].expected[column]?.[0])
    if (entry.amounts) return this.#believeRow(entry, expected, effect.affected, after.at(0))
    await this.#believe(entry, verdicts[0][1], expected[0]!, effect.affected, after.at(0))
  }

  /** Judges one write by what its row holds now. A trigger may have had effects, so what it altered is never repeated. */
  async #believe(
    entry: Entry,
    verdict: Verdict,
    expected: Delta,
    affected: number,
    after: Value[] | undefined,
  ): Promise<void> {
    const {
      write,
      row,
      columns: [column],
    } = entry
    const { action } = write
    const was = row.values?.[column] ?? 0
    // A row may take its amount and then go out of sight, as when a trigger deletes it at 0.
    const holds = after ? (after[column] ?? 0) : affected > 0 ? expected : was
    const [least, most] = (action?.kind === 'incr' && action.bounds) || []
    if ((holds < was && holds < least!) || (holds > was && holds > most!)) {
      this.#round.steps.undo()
      return this.#give(entry, Answer.NO + was)
    }
    await this.#keep()
    row.values = after
    if (holds === expected) return this.#give(entry, verdict)
    this.#round.state.needed('isolating')
    if (holds === was && affected === 0) return this.#give(entry, SKIPPED)
    if (holds === was && least !== undefined) return this.#give(entry, Answer.NO + was)
    this.#give(entry, action?.kind === 'incr' ? Answer.YES + holds : verdict)
    write.shortfall = { ...ALTERED, amount: plus(expected, -holds) }
  }

  /** The same for a meter's write. `expected` has no value for a column that was to stay as it is. */
  async #believeRow(entry: Entry, expected: Values, affected: number, after: Value[] | undefined): Promise<void> {
    const { write, row, columns } = entry
    const tally = write.delta as Tally
    const before = row.values
    await this.#keep()
    row.values = after
    const isShort = (column: number, i: number): boolean => expected[i] !== undefined && after?.[column] !== expected[i]
    if (after ? !columns.some(isShort) : affected > 0) return this.#give(entry, Answer.YES)
    this.#round.state.needed('isolating')
    if (affected === 0 && columns.every((column) => after?.[column] === before?.[column]))
      return this.#give(entry, SKIPPED)
    this.#give(entry, Answer.YES)
    const lacking = tally.values.map((value, place) => {
      // A meter has its transaction to itself, so its columns have their own places there.
      const i = columns.indexOf(place)
      if (i < 0 || !isShort(columns[i], i)) return undefined
      return place < tally.sums ? plus(expected[i]!, -(after?.[columns[i]] ?? 0)) : value
    })
    write.shortfall = { ...ALTERED, amount: new Tally(tally.adds, tally.sums, lacking) }
  }

  async #blame(entry: Entry, failure: Refusal, tookMs: number): Promise<void> {
    const { state } = this.#round
    const { write, row, columns } = entry
    state.needed('isolating')
    await this.#checkTable(columns[0])
    if (isRefusal(failure, 'locked', 'conflict') || (await this.#wasRaced(row, failure))) {
      this.#blocked = true
      if (this.#wasSlow(failure)) state.rest(row.key, tookMs / 4, 'busy')
      return this.#give(entry, (row.barred = 'busy'))
    }
    this.#moved = true
    if (this.#wasSlow(failure)) {
      row.barred = { why: `its write took too long: ${failure.reply}`, fate: 'retried' }
      state.rest(row.key, tookMs, row.barred)
      this.#timedOutMs = 0
      return this.#give(entry, row.barred)
    }
    const cause: Cause = { why: failure.reply, fate: 'retried' }
    const left = write.action || entry.amounts ? write.delta : await this.#fit(entry)
    if (write.action || left !== 0) refuse(write, cause, left)
    else this.#give(entry, Answer.YES)
  }

  /** Another process may have inserted the row meanwhile, or this one under another spelling. */
  async #wasRaced({ key, values }: Row, failure: Refusal): Promise<boolean> {
    if (values || !isRefusal(failure, 'duplicate')) return false
    const { syntax, steps, table, columns } = this.#round
    const results = await steps.run([syntax.select(table, [key], columns)])
    return !(results instanceof Refusal) && results[0].rows.length > 0
  }

  /** Applies as much of a counter's refused sum as its row takes, as single clicks would have. Resolves to what is left. */
  async #fit({ write, ...entry }: Entry): Promise<Delta> {
    let left = write.delta as Delta
    const sign = left < 0 ? -1n : 1n
    /** The least size that the row, as it stands, is known to refuse. */
    let refused = sign * BigInt(left)
    // Most rows that refuse are at their end already, which one click shows.
    for (let size = 1n, probes = 0; refused > 1n && probes < MAX_PROBES; size = refused / 2n, probes++) {
      const delta = parseDelta(String(sign * size))!
      const trouble = await this.#together(this.#draft([{ ...entry, write: { ...write, delta } }]))
      if (trouble && this.#wasSlow(trouble)) break
      refused = trouble ? size : refused - size
      if (!trouble) left = plus(left, -delta)
    }
    return left
  }

  /** Runs a statement and reads its rows back, in one round trip. */
  async #run({ method, rows, deltas }: Change, how: 'together' | 'alone' | 'lenient'): Promise<Effect | Refusal> {
    const { clock, syntax, steps, table, columns, limitMs } = this.#round
    const keys = rows.map(({ key }) => key)
    const amounts: Amounts = new Map()
    deltas.forEach((list, column) => amounts.set(columns[column], list))
    const write =
      how === 'lenient' ? syntax.lenient(method, table, keys, amounts) : syntax[method](table, keys, amounts)
    const select = syntax.select(table, keys, columns)
    const sequel = [...(how === 'lenient' ? [] : syntax.checkNow), select]
    const startedAt = clock.now()
    // A search that waited at every split would hold the other rows for that long, and never get to them.
    const bounded = syntax.bounded(write, limitMs, steps.isolating)
    const results = await steps.run([...(how === 'alone' ? [select] : []), bounded, ...sequel])
    const tookMs = clock.now() - startedAt
    if (!(results instanceof Refusal)) {
      if (how === 'together') this.slowestMs = Math.max(this.slowestMs, tookMs)
      const before = how === 'alone' ? valuesByPlace(results[0].rows) : []
      return { affected: results.at(-1 - sequel.length)!.affected, before, after: valuesByPlace(results.at(-1)!.rows) }
    }
    // Otherwise the search would end just as it closes in on a slow row.
    if (how !== 'alone' && this.#wasSlow(results)) this.#searchUntil += tookMs
    if (how === 'together' && isRefusal(results, 'too large')) this.#timedOutMs = tookMs
    return results
  }

  #draft(entries: Entry[]): Draft {
    return new Draft(entries, this.#round.events, this.#round.columns)
  }

  async #keep(): Promise<void> {
    await this.#round.steps.keep()
    this.#moved = true
  }

  #give(entry: Entry, verdict: Verdict): void {
    const { write, events } = entry
    if (verdict === 'busy') this.#busy.push(entry)
    else if (typeof verdict === 'string' || verdict instanceof HotlaneError) write.verdict = verdict
    else refuse(write, verdict)
    if (verdict === Answer.YES) for (const event of events) this.#round.events.add(event)
  }

  #wasSlow(trouble: Trouble): boolean {
    return isRefusal(trouble, 'too large') || (isRefusal(trouble, 'locked') && !this.#round.syntax.hasBounds)
  }
}

function differing({ rows, expected }: Change, { after }: Effect): Set<Row> {
  const isAsExpected = (place: number): boolean =>
    after[place]?.length === 1 &&
    expected.every((values, column) => values[place] === undefined || values[place] === after[place][0][column])
  return new Set(rows.filter((_, place) => !isAsExpected(place)))
}

function byRow(entries: Entry[]): Map<Row, Entry[]> {
  const rows = new Map<Row, Entry[]>()
  for (const entry of entries) if (!rows.get(entry.row)?.push(entry)) rows.set(entry.row, [entry])
  return rows
}

/** The writes of all other rows together, and then those of each suspect. */
function apart(entries: Entry[], suspects: Set<Row>): Entry[][] {
  const others = entries.filter(({ row }) => !suspects.has(row))
  return [...(others.length > 0 ? [others] : []), ...byRow(entries.filter(({ row }) => suspects.has(row))).values()]
}
