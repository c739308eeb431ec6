// Reads a counter without an engine, which would store its definition, and in SQL make tables. Nothing here writes.
import { Calendar, checkTimeZone, type Step } from '../base/calendar.js'
import { invalid, meantBy, show } from '../base/check.js'
import { plus, type Delta, plainId } from '../base/count.js'
import { MINUTE_MS } from '../base/duration.js'
import type { HotlaneError } from '../base/errors.js'
import { countMembers, countPoints } from '../counter/service/distinct-reader.js'
import { EntryLister } from '../counter/service/entries.js'
import { CounterReader } from '../counter/service/reader.js'
import { exact } from '../counter/shared/commands.js'
import { checkDefinition, type Definition } from '../counter/shared/definition.js'
import { uniqueEntries } from '../counter/shared/entries.js'
import type { Span } from '../counter/shared/protocol.js'
import { CounterKeys } from '../counter/stores/keys.js'
import { edgesOfSpan, pointsOf } from '../counter/stores/ranges.js'
import { RedisCounterStore } from '../counter/stores/redis/store.js'
import { Outbox } from '../delivery/outbox.js'
import type { RedisClient } from '../redis/client.js'
import type { ServiceContext } from '../runtime/service/service.js'
import { Link } from '../sql/link.js'
import { type Flag, type Given } from './command.js'
import { contextOf, openRedis } from './connect.js'
import { SqlTotals } from './sql-totals.js'
import { databaseOf, REDIS_FLAGS, SQL_FLAGS, storeOf } from './store-flags.js'

export const COUNTER_FLAGS: Record<string, Flag> = {
  ...REDIS_FLAGS,
  'key-pattern': { value: 'TEXT', help: "the counter's keyPattern, if the store has no definition" },
  ...SQL_FLAGS,
  table: { value: 'NAME', help: "the counter's sql.table, for an engine without Redis" },
  column: { value: 'NAME', help: "its sql.column (default: the counter's name)" },
  'id-column': { value: 'NAME', help: 'its sql.id (default id)' },
}

const FOR_EVER = { minute: null, hour: null, day: null }

export interface Totals {
  total(id: string): Promise<number>
  entries(prefix: string): AsyncIterable<{ id: string; count: number }>
}

export interface Series {
  step: Step
  timeZone: string
  /** Of all buckets together: their sum, or the members of a distinct count. */
  count: number
  buckets: { start: Date; label: string; count: number }[]
}

export interface StoredCounter {
  totals: Totals
  distinct?: boolean
  /** Undefined if it is known to have none. */
  history?: {
    retentionMs: Record<Step, number | null>
    /** Without a definition, neither whether it has history is known, nor for how long. */
    assumed: boolean
    calendar(): Promise<Calendar>
    series(id: string, span: Span, step: Step): Promise<Series>
  }
  /** Set if only its name says where it is. Then finding nothing more likely means a wrong name than a count of 0. */
  unknown?: (finding: string) => HotlaneError
}

/** Connects, finds the counter that the operand NAME names, and disconnects once `use` has ended. */
export async function withCounter<T>(given: Given, use: (counter: StoredCounter) => Promise<T>): Promise<T> {
  const context = contextOf(given)
  const typed = typedDefinition(given, context.prefix)
  const opened: { close(): void }[] = []
  const inSql = async (definition: Definition): Promise<Totals> => {
    const target = databaseOf(given)
    const where = `the totals of ${show(definition.name)} are in the table ${show(definition.sql?.table)}`
    if (!target) throw invalid('--sql', `${where}; name its database here, or in DATABASE_URL`)
    const link = await Link.connect(target, context)
    opened.push(link)
    return new SqlTotals(link, definition, context)
  }
  try {
    if (typed.sql) return await use({ totals: await inSql(typed) })
    if (!storeOf(given)) throw invalid('--redis', 'name a server here, or in REDIS_URL; without Redis, give --table')
    const keys = new KeyReader(context, await openRedis(given, context))
    opened.push(keys)
    const all = await keys.store.registry.latest()
    const stored = all.find(({ name }) => name === typed.name)
    const moved = typed.keyPattern && { keyPattern: typed.keyPattern, sql: undefined }
    const definition = stored ? { ...stored, ...moved } : { ...typed, retentionMs: FOR_EVER }
    const counter = keys.counter(definition)
    if (definition.sql) counter.totals = await inSql(definition)
    if (!stored && !typed.keyPattern) counter.unknown = (finding) => unknownCounter(typed.name, finding, all)
    return await use(counter)
  } finally {
    for (const each of opened) each.close()
  }
}

function typedDefinition(given: Given, prefix: string): Definition {
  const [name, keyPattern, table, column, id] = ['NAME', 'key-pattern', 'table', 'column', 'id-column'].map(
    (flag) => given.get(flag)?.[0],
  )
  const stray = table === undefined && ['column', 'id-column'].find((flag) => given.has(flag))
  if (stray) throw invalid(`--${stray}`, 'goes with --table')
  const sql = table === undefined ? undefined : { table, column: column ?? name!, id }
  return checkDefinition(name!, { keyPattern, sql }, prefix)
}

function unknownCounter(name: string, finding: string, all: Definition[]): HotlaneError {
  const names = all.map((each) => each.name)
  const meant = meantBy(name, names)
  const guess = meant ? `did you mean ${show(meant)}? Otherwise check` : 'see hotlane list, check'
  const remedy = `${guess} --prefix, or give --key-pattern or --table`
  return invalid('NAME', `the store has no definition of ${show(name)}, and ${finding}; ${remedy}`)
}

/** The engine's own readers, over an outbox that stays empty. */
class KeyReader {
  readonly store: RedisCounterStore
  readonly #context: ServiceContext
  readonly #redis: RedisClient
  readonly #outbox: Outbox

  constructor(context: ServiceContext, redis: RedisClient) {
    this.#context = context
    this.#redis = redis
    this.store = new RedisCounterStore(context, redis)
    const totals = { batches: 0, writes: 0, retries: 0, replays: 0, lostCounts: 0 }
    this.#outbox = new Outbox({ ...context, destination: this.store, totals }, context.clock.uniqueId())
    this.#outbox.ownRoutes()
    this.store.watch(() => this.#outbox.reconnected())
    this.store.routes.forgoProbe()
  }

  counter(definition: Definition): StoredCounter {
    const { store } = this
    const { name, retentionMs, distinct } = definition
    const keys = new CounterKeys(definition, 0, store.space)
    const reader = new CounterReader(store, this.#outbox)
    const lister = new EntryLister(this.#context, store, reader, () => [])
    const calendarOf = (): Promise<Calendar> => this.#calendarOf(keys)
    const series = async (id: string, span: Span, step: Step): Promise<Series> => {
      const calendar = await calendarOf()
      const history = { calendar, retentionMs: retentionMs!, nowMs: this.#context.clock.date() }
      const points = pointsOf(history, ...edgesOfSpan(history, span, step), step)
      const all = points.flatMap(({ buckets }) => buckets)
      const counts = distinct
        ? await countPoints(store.sketches, keys, id, points)
        : (await reader.buckets(keys, plainId(id), all)).map((count) => exact(count, keys, id))
      const count = distinct
        ? await countMembers(store.sketches, keys, [id], all)
        : exact(
            counts.reduce<Delta>((sum, each) => plus(sum, each), 0),
            keys,
            id,
          )
      const buckets = points.map(({ start }, i) => ({
        start: new Date(start * MINUTE_MS),
        label: calendar.label(step, start),
        count: counts[i],
      }))
      return { step, timeZone: calendar.timeZone, count, buckets }
    }
    const totals: Totals = {
      total: (id) => (distinct ? countMembers(store.sketches, keys, [id]) : reader.total(keys, plainId(id))),
      entries(prefix) {
        if (distinct) throw invalid('NAME', `${show(name)} is a distinct count, and only counters can be exported`)
        return uniqueEntries((from) => lister.page(keys, prefix, from), undefined)
      },
    }
    const assumed = retentionMs === FOR_EVER
    return { totals, distinct, history: retentionMs && { retentionMs, assumed, calendar: calendarOf, series } }
  }

  close(): void {
    this.#outbox.stop()
    this.store.close()
    this.#redis.close()
  }

  /** History is in the zone of whoever wrote it first, whatever a later definition says. */
  async #calendarOf(keys: CounterKeys): Promise<Calendar> {
    const zone = await this.#redis.send(keys.boardSlot, { args: ['get', keys.zone()] }, { repeatable: true })
    return typeof zone === 'string' ? new Calendar(checkTimeZone(zone)) : keys.calendar
  }
}
