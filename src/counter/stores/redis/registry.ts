import { Batcher } from '../../../base/batcher.js'
import { STEPS } from '../../../base/calendar.js'
import { invalid, show } from '../../../base/check.js'
import type { Timer } from '../../../base/clock.js'
import { type Deferred, deferred } from '../../../base/deferred.js'
import { CENTURY_MS, HOUR_MS } from '../../../base/duration.js'
import { HotlaneError } from '../../../base/errors.js'
import { isMeter } from '../../../base/meter-rows.js'
import type { RedisClient } from '../../../redis/client.js'
import { type Request, Script } from '../../../redis/script.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import { bareOf, type Definition, type Retention } from '../../shared/definition.js'
import type { CounterKeys, Keyspace } from '../keys.js'
import type { CounterRegistry } from '../store.js'
import { differences } from './differences.js'
import defineLua from './lua/define.lua.js'
import { borrowedFrom, definitionIn, latestIn, lineTextOf, textIn } from './stored-definitions.js'

const DEFINE = new Script(defineLua)

const PACE = { lookMs: 2000, repeatMs: 30_000 }
/** A retention that has not been confirmed for so many looks trims nothing. */
const FRESH_LOOKS = 3
/** A running process states its retention again, long before the store would forget it. */
const RESTATE_MS = HOUR_MS
const NAMES_PER_CALL = 100
const MAX_NAMES = 16_384
const MAX_DEFINITIONS_PER_NAME = 4
/** Leaves room for other errors, of which only so many are passed on. The names left out get a later turn. */
const EVENTS_PER_LOOK = 3

interface Entry {
  readonly name: string
  /** Its place among this process's definitions. A counter of an adopted journal may have none. */
  place?: number
  /** The name's lines at the last visit. Undefined before the first. */
  lines?: string[]
  /** The longest retention that any process has stated, and when it last rose, in the store's epoch seconds. */
  longest?: { retentionMs: Retention | undefined; raisedAt: number }
  /** The registry's version after the last visit, unless the entry needs another. */
  version?: string
  visitedAt: number
  /** When `longest` was last known to be current. */
  confirmedAt: number
  toldAt: number
}

type Found = [lines: string, noRoom: 0 | 1, raisedAt: number, ...longestMs: number[]]

/**
 * The counters' definitions in Redis. A process that gives no options borrows one, processes that disagree on a name
 * learn of each other, and all learn the longest retention that any has stated.
 *
 * A process that visits a name and finds another definition first puts its own there, with a new nonce. So two that
 * disagree keep displacing each other, and a nonce that has changed between two visits shows that its definition is
 * in use now. That takes no clock and no list of processes, and one that has ended or died leaves nothing to expire.
 *
 * While all agree a look is one HGET of the version. What Redis does not take is offered again at the next look.
 */
export class Registry implements CounterRegistry {
  readonly #redis: RedisClient
  readonly #keys: string[]
  readonly #prefix: string
  readonly #context: ServiceContext
  readonly #pace: typeof PACE
  readonly #timer: Timer
  /** By name, the longest unvisited first. */
  readonly #entries = new Map<string, Entry>()
  readonly #questions: Batcher<0, { entry: Entry; answered: Deferred<unknown> }>
  #defined: readonly Definition[] = []
  /** How many of those have been sent. */
  #announced = 0
  #looking = false
  #eventsLeft = EVENTS_PER_LOOK
  #closed = false

  constructor(redis: RedisClient, space: Keyspace, context: ServiceContext, pace: typeof PACE = PACE) {
    this.#redis = redis
    this.#keys = [space.key(0, 'definitions'), space.key(0, 'retentions')]
    this.#prefix = space.prefix
    this.#context = context
    this.#pace = pace
    this.#timer = context.clock.every(pace.lookMs, () => void this.#look().catch(this.#failed))
    this.#questions = new Batcher(context.clock, NAMES_PER_CALL, (_, questions) => {
      const visit = this.#visit([...new Set(questions.map(({ entry }) => entry))], this.#insist)
      for (const { answered } of questions) visit.then(answered.resolve, answered.reject)
    })
    redis.watch(() => this.announce(this.#defined))
  }

  /** Sends the definitions that are new, at once, so that a process that soon ends leaves them too. */
  announce(defined: readonly Definition[]): void {
    // A meter has nothing in Redis.
    const all = (this.#defined = defined.filter(({ sql }) => !isMeter(sql)))
    while (this.#announced < all.length && this.#connected) {
      const fresh = all
        .slice(this.#announced, this.#announced + NAMES_PER_CALL)
        .map(({ name }) => Object.assign(this.#entryOf(name), { place: this.#announced++, version: undefined }))
      this.#visit(fresh, this.#attempt).catch(this.#failed)
    }
  }

  async latest(): Promise<Definition[]> {
    const fields = (await this.#insist({ args: ['hgetall', this.#keys[0]] })) as Record<string, string>
    return Object.values(fields).flatMap((lines) => latestIn(lines.split('\n')) ?? [])
  }

  async borrow(own: Definition): Promise<Definition> {
    const entry = this.#entryOf(own.name)
    await this.#ask(entry)
    return borrowedFrom(own, entry.lines!)
  }

  /** Tells a counter with history what it must keep. It returns a promise only if Redis has yet to be asked. */
  retain(counter: CounterKeys): Promise<void> | undefined {
    const entry = this.#entryOf(counter.definition.name)
    const tell = (): undefined => {
      const trims = this.#context.clock.now() - entry.confirmedAt <= FRESH_LOOKS * this.#pace.lookMs
      counter.keepAtLeast(entry.longest!.retentionMs, { raisedAt: entry.longest!.raisedAt, trims })
    }
    return entry.longest ? tell() : this.#ask(entry).then(tell)
  }

  /** Text that changes whenever a process defines the name without a leaderboard. */
  async unranked(name: string): Promise<string> {
    const entry = this.#entryOf(name)
    if (!entry.lines) await this.#ask(entry)
    const lines = entry.lines!.filter((line) => !definitionIn(line)?.windows)
    return lines.map((line) => line.slice(0, line.indexOf(' '))).join(' ')
  }

  async shorten(name: string): Promise<void> {
    const entry = this.#entryOf(name)
    entry.place ??= this.#defined.findIndex((each) => each.name === name)
    if (await this.#visit([entry], this.#insist, 'shorten')) return
    throw new HotlaneError('STORE_REJECTED', `Redis at ${this.#redis.name} refused to write ${show(this.#keys[1])}`)
  }

  close(): void {
    this.#closed = true
    this.#timer.cancel()
  }

  get #connected(): boolean {
    return !this.#closed && this.#redis.nodeOf(0)?.session !== undefined
  }

  #entryOf(name: string): Entry {
    if (!this.#entries.has(name))
      this.#entries.set(name, { name, visitedAt: -Infinity, confirmedAt: -Infinity, toldAt: -Infinity })
    return this.#entries.get(name)!
  }

  readonly #attempt = (request: Request): Promise<unknown> => this.#redis.attempt(0, request)
  readonly #insist = (request: Request): Promise<unknown> => this.#redis.send(0, request, { repeatable: true })

  /** A visit that somebody waits for. */
  #ask(entry: Entry): Promise<unknown> {
    const answered = deferred<unknown>()
    this.#questions.add(0, { entry, answered })
    return answered.promise
  }

  async #look(): Promise<void> {
    if (this.#looking || this.#entries.size === 0 || !this.#connected) return
    this.#looking = true
    this.#eventsLeft = EVENTS_PER_LOOK
    try {
      const askedAt = this.#context.clock.now()
      const version = (await this.#attempt({ args: ['hget', this.#keys[0], ''] })) ?? ''
      const due: Entry[] = []
      for (const entry of this.#entries.values()) {
        if (entry.version === version) entry.confirmedAt = askedAt
        if (entry.version !== version || (entry.longest?.retentionMs && askedAt - entry.visitedAt > RESTATE_MS))
          due.push(entry)
      }
      if (due.length > 0 && this.#connected) await this.#visit(due.slice(0, NAMES_PER_CALL), this.#attempt)
    } finally {
      this.#looking = false
    }
  }

  /** Resolves to false if Redis refused what it had to write. */
  async #visit(entries: Entry[], send: (request: Request) => Promise<unknown>, action?: 'shorten'): Promise<boolean> {
    const { clock } = this.#context
    const askedAt = clock.now()
    const args = [clock.uniqueId().slice(0, 8), MAX_NAMES, MAX_DEFINITIONS_PER_NAME, Math.floor(clock.date() / 1000)]
    const owns = entries.map(({ place = -1 }): Definition | undefined => this.#defined[place])
    for (const [i, entry] of entries.entries()) {
      this.#entries.delete(entry.name)
      this.#entries.set(entry.name, entry)
      const own = owns[i]
      args.push(entry.name, own ? lineTextOf(own) : '', action ?? (!own ? 'read' : own.borrow ? 'offer' : 'state'))
    }
    const [version, refused, found] = (await send(DEFINE.request(this.#keys, args))) as [string, 0 | 1, Found[]]
    for (const [i, entry] of entries.entries()) {
      const [text, noRoom, raisedAt, ...longestMs] = found[i]
      const seen = entry.lines
      entry.lines = text === '' ? [] : text.split('\n')
      entry.longest = { retentionMs: retentionOf(longestMs), raisedAt }
      entry.version = refused ? undefined : version
      entry.visitedAt = entry.confirmedAt = askedAt
      const own = owns[i]
      if (own?.borrow) this.#checkBorrowed(entry, own)
      else if (own && noRoom) this.#tellNoRoom(entry, own)
      else if (own) this.#compare(entry, own, seen, refused === 1)
    }
    return !refused
  }

  #compare(entry: Entry, own: Definition, seen: string[] | undefined, refused: boolean): void {
    // One that cannot write displaces nobody, so it would never see a nonce change.
    const lines = seen ? entry.lines!.filter((line) => !seen.includes(line)) : entry.lines!.slice(0, Number(refused))
    const others = lines.filter((line) => textIn(line) !== lineTextOf(own)).flatMap((line) => definitionIn(line) ?? [])
    const found = new Set(others.flatMap((other) => differences(own, other, this.#prefix)))
    if (found.size === 0) return
    const problem = `another process defines ${show(entry.name)} differently: ${[...found].join('; ')}`
    this.#tell(entry, `${problem}. Each counts by its own options; give them all the same`)
  }

  /** A borrower displaces nothing, so it compares what it took with what it would take now. */
  #checkBorrowed(entry: Entry, own: Definition): void {
    const found = own.borrow === 'taken' ? differences(own, borrowedFrom(own, entry.lines!), this.#prefix) : []
    if (found.length === 0) return
    entry.version = undefined
    const problem = `${show(entry.name)} has been defined anew since this process took its definition: ${found.join('; ')}`
    this.#tell(entry, `${problem}. Restart this process, or give it the options`)
  }

  #tellNoRoom(entry: Entry, own: Definition): void {
    if (differences(own, bareOf(own), this.#prefix).length === 0 || entry.toldAt > -Infinity) return
    const problem = `Redis keeps the definitions of ${MAX_NAMES} names, and has no room for ${show(entry.name)}`
    this.#tell(entry, `${problem}. Give every process its options, and put what varies in the id`)
  }

  #tell(entry: Entry, message: string): void {
    const { clock, report } = this.#context
    if (this.#closed || this.#eventsLeft === 0 || clock.now() - entry.toldAt < this.#pace.repeatMs) return
    entry.toldAt = clock.now()
    this.#eventsLeft--
    report(invalid('counter', message))
  }

  /** An outage or a refusal is for those to report whom it holds up. */
  readonly #failed = (error: unknown): void => {
    if (!(error instanceof HotlaneError)) this.#context.report(error)
  }
}

function retentionOf(longestMs: number[]): Retention | undefined {
  if (longestMs.at(-1) === 0) return undefined
  return Object.fromEntries(
    STEPS.map((step, i) => [step, longestMs[i] > CENTURY_MS ? null : longestMs[i]]),
  ) as Retention
}
