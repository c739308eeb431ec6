import type { Clock } from '../../../base/clock.js'
import { parseDelta, type PlainId } from '../../../base/count.js'
import { HotlaneError } from '../../../base/errors.js'
import { Tally, toMaximum } from '../../../base/tally.js'
import type { Numbers } from '../../../delivery/batch.js'
import type { Row } from '../../../sql/driver.js'
import type { Link } from '../../../sql/link.js'
import type { CounterKeys } from '../keys.js'
import { HANDED_BACK } from '../operations.js'
import type { Reading, RowReading } from '../store.js'
import type { Catalog } from './catalog.js'
import { misfitOf, rowKeyOf } from './ids.js'
import { inUtc } from './mysql.js'
import { OwnTables } from './own-tables.js'
import type { Column } from './syntax.js'
import { DOUBLE } from './table-rows.js'
import type { Turns } from './turns.js'
import { rowOf } from './write.js'

const MAX_IDS = 2000

/** Whose marker is read with the values. */
type ChainName = Pick<Numbers, 'writer' | 'partition'>

/** For each id: the values of its columns, which it lacks if there is no such row, or why it cannot be read. */
interface Found extends Pick<Reading, 'seq' | 'handedBack'> {
  columns: Column[]
  spellings: (string | undefined)[]
  rows: (Row | HotlaneError)[]
}

/** A statement that waits for its turn, until the last of its callers gives up at `deadline`. */
interface Shared {
  ids: PlainId[]
  deadline: number
  reading: Promise<Found>
}

/** Reads totals and meters' rows. Those of a counter that are asked for while the connection is busy share its next statement. */
export class Totals {
  readonly #turns: Turns
  readonly #catalog: Catalog
  readonly #clock: Clock
  readonly #waiting = new Map<CounterKeys, Shared>()

  constructor(turns: Turns, catalog: Catalog, clock: Clock) {
    this.#clock = clock
    this.#turns = turns
    this.#catalog = catalog
  }

  /** A counter has one writer, which is the engine's own. */
  async read(counter: CounterKeys, ids: PlainId[], chain: ChainName, deadline: number): Promise<Reading> {
    const { seq, handedBack, rows, spellings } = await this.#share(counter, ids, chain, deadline)
    return {
      seq,
      handedBack,
      shards: 1,
      spellings,
      values: rows.map((row) => (row instanceof HotlaneError ? row : (row[0] ?? null))),
    }
  }

  async readRow(meter: CounterKeys, id: string, chain: ChainName, deadline: number): Promise<RowReading> {
    const {
      seq,
      handedBack,
      columns,
      rows: [row],
    } = await this.#share(meter, [id], chain, deadline)
    if (row instanceof HotlaneError) throw row
    const values = columns.map(({ name, rises }, i) => {
      const text = row.at(i) ?? null
      if (text === null) return undefined
      const value = parseDelta(text)
      if (value !== undefined && !rises) return value
      if (typeof value === 'number') return toMaximum(value, false)
      throw new HotlaneError(
        'STORE_REJECTED',
        `${rowOf({ counter: meter, id })}: its ${name} holds no number that can be given exactly`,
      )
    })
    const areDates = columns.filter(({ rises }) => rises).map(({ stepMs }) => stepMs !== undefined)
    return { seq, handedBack, areDates, row: new Tally(0, columns.length - areDates.length, values) }
  }

  async #share(counter: CounterKeys, ids: PlainId[], chain: ChainName, deadline: number): Promise<Found> {
    const waiting = this.#waiting.get(counter)
    const shared = waiting && waiting.ids.length + ids.length <= MAX_IDS ? waiting : this.#queue(counter, chain)
    shared.deadline = Math.max(shared.deadline, deadline)
    const end = shared.ids.push(...ids)
    const reading = await shared.reading
    const own = <T>(all: T[]): T[] => all.slice(end - ids.length, end)
    return { ...reading, rows: own(reading.rows), spellings: own(reading.spellings) }
  }

  #queue(counter: CounterKeys, chain: ChainName): Shared {
    const ids: PlainId[] = []
    const leave = (): unknown => this.#waiting.get(counter)?.ids === ids && this.#waiting.delete(counter)
    const reading = this.#turns
      .run('read', chain.partition, (link) => {
        leave()
        // Behind a locked table, statements would otherwise gather faster than they fail.
        if (this.#clock.now() > shared.deadline)
          throw new HotlaneError('STORE_UNAVAILABLE', `${link.target.place} did not answer in time`)
        return this.#select(link, counter, ids, chain)
      })
      .finally(leave)
    const shared: Shared = { ids, deadline: -Infinity, reading }
    this.#waiting.set(counter, shared)
    return shared
  }

  /** One statement, so the values and the marker are of one moment. */
  async #select(link: Link, counter: CounterKeys, ids: PlainId[], { writer, partition }: ChainName): Promise<Found> {
    await this.#catalog.requireOwnTables(link)
    const own = new OwnTables(link)
    const shape = await this.#catalog.shapeOf(link, counter.definition.sql!)
    const { table, columns } = shape
    const keys = ids.map((id) => rowKeyOf(id, shape))
    const select = own.syntax.select(
      table,
      keys.filter((key) => key !== undefined),
      columns,
    )
    const read = (): Promise<Row[]> =>
      link.rows(own.syntax.alone(`${select} ${own.unionWithMarker(writer, partition, columns.length)}`))
    const rows = await (shape.zoned ? inUtc(link, read) : read())
    const byPlace: Row[][] = []
    for (const row of rows) (byPlace[Number(row[0])] ??= []).push(row)
    const [, seq = 0, outcome] = byPlace.at(0)?.[0] ?? []
    let place = 0
    const spellings: Reading['spellings'] = []
    const values = ids.map((id, i) => {
      const found = keys[i] === undefined ? undefined : (byPlace.at(++place) ?? [])
      spellings.push(found?.at(0)?.[1] ?? undefined)
      if (found && found.length < 2) return found.at(0)?.slice(2) ?? []
      const why = found ? DOUBLE.why : misfitOf(id, shape)
      return new HotlaneError('STORE_REJECTED', `${rowOf({ counter, id })}: ${why}`)
    })
    return { seq: Number(seq), handedBack: outcome === HANDED_BACK, columns, rows: values, spellings }
  }
}
