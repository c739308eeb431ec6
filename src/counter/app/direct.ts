import type { Clock } from '../../base/clock.js'
import type { PlainId } from '../../base/count.js'
import { HotlaneError } from '../../base/errors.js'
import type { ClientContext } from '../../runtime/app/client.js'
import type { Route } from '../../runtime/app/direct-redis.js'
import type { Remote } from '../../runtime/app/service-port.js'
import type { Arena } from '../shared/arena.js'
import type { Action } from '../shared/commands.js'
import type { CounterMemory, DirectCalls, Clearance } from '../shared/protocol.js'
import { WriteLog } from '../shared/write-log.js'
import { CounterKeys, Keyspace } from '../stores/keys.js'
import { DirectStore } from '../stores/redis/direct.js'
import { DirectLine, type LineOwner } from './direct-line.js'

/** While the service thread has something to restore, it is asked this often. */
const ASK_MS = 100
/**
 * How long a thread does without a clearance after it has handed over writes. Each request that is handed over leaves a
 * receipt, which is kept for minutes and examined after every reconnect, so a flush per call must not make one each.
 */
const REST_MS = 1000
const MAX_CALLS = 1_000_000

/**
 * Decides which of a thread's awaited calls use its own connection to Redis, and keeps each counter's writes in order.
 *
 * Such a call needs nothing that only the service thread knows. So its counter has never had batched counts in this
 * process, and keeps no time, shards or rows; and the thread has a `Clearance` for the server.
 */
export class Direct implements LineOwner {
  readonly clock: Clock
  readonly remote: Remote<DirectCalls>
  readonly route: Route<DirectStore | undefined>
  readonly report: ClientContext['report']
  readonly wakeService: () => void
  #log: WriteLog | undefined
  readonly #arena: Arena
  readonly #space: Keyspace
  readonly #hasRedis: boolean
  /** By index: null for a counter that will never qualify. */
  readonly #counters: (CounterKeys | null | undefined)[] = []
  readonly #lines = new Map<number, DirectLine>()
  /** The lines that have calls. */
  readonly #busy = new Set<DirectLine>()
  #clearance: Clearance | undefined
  #askedAt = -Infinity
  #calls = 0
  /** Writes on their way through the port, to counters that may qualify. */
  #detours = 0

  constructor(context: ClientContext, memory: CounterMemory, arena: Arena, remote: Remote<DirectCalls>) {
    this.clock = context.clock
    this.remote = remote
    this.report = context.report
    this.wakeService = () => context.control.wake()
    this.#arena = arena
    this.#space = new Keyspace(memory.prefix, false)
    this.#hasRedis = memory.stores.registry === true
    this.route = context.direct.toRedis<DirectStore | undefined>(
      undefined,
      (store, redis) => new DirectStore(store, redis, this.#space, () => this.clearance),
    )
  }

  get log(): WriteLog {
    return (this.#log ??= new WriteLog())
  }

  /** Undefined while there is none, in which case one is asked for. */
  get clearance(): Clearance | undefined {
    if (this.#clearance?.epoch === this.#arena.clearanceEpoch) return this.#clearance
    if (this.clock.now() - this.#askedAt >= ASK_MS) void this.#ask()
    return undefined
  }

  get held(): boolean {
    return this.#detours > 0
  }

  /** Resolves to the store's answer. */
  write(counter: CounterKeys, id: PlainId, action: Action, mayJournal: boolean): Promise<string> {
    if (this.#calls >= MAX_CALLS)
      throw new HotlaneError('FULL', `${MAX_CALLS} calls are waiting; await some before making more`)
    const slot = counter.slotOf(id, 0)
    if (!this.#lines.has(slot)) this.#lines.set(slot, new DirectLine(slot, this))
    const line = this.#lines.get(slot)!
    this.#calls++
    this.#busy.add(line)
    return line.add(counter, id, action, mayJournal)
  }

  /** For a write that the service thread makes. It comes after the counter's earlier writes, and before its later ones. */
  detour<T>(index: number, write: () => Promise<T>): Promise<T> {
    if (this.#counters[index] === null || !this.#hasRedis) return write()
    this.handOver()
    this.qualified(index)
    if (this.#counters[index] === null) return write()
    return this.#holdFor(write())
  }

  /** The id's total, by `viaPort` unless Redis has a plain answer at once. */
  read(index: number, id: PlainId, viaPort: () => Promise<number>): Promise<number> {
    const counter = this.qualified(index)
    if (!counter || this.held) return viaPort()
    const read = (): Promise<number> =>
      this.clearance ? this.route(async (store) => (await store?.total(counter, id)) ?? viaPort()) : viaPort()
    const earlier = this.#lines.get(counter.slotOf(id, 0))?.lastWrite(counter, id)
    return earlier ? earlier.then(read, read) : read()
  }

  /** Leaves every write to the service thread, so that a flush or the end of the engine or the process covers it. */
  handOver(): void {
    if (this.#busy.size > 0 && this.#clearance)
      [this.#clearance, this.#askedAt] = [undefined, this.clock.now() + REST_MS]
    for (const line of this.#busy) line.handOver()
  }

  ended(line: DirectLine, calls: number): void {
    this.#calls -= calls
    if (line.empty) this.#busy.delete(line)
  }

  /** Undefined if the counter's writes have to take a `detour`. */
  qualified(index: number): CounterKeys | undefined {
    const known = this.#counters[index]
    if (known === null || !this.#hasRedis) return undefined
    if (this.#arena.isBatched(index)) {
      if (known) this.handOver()
      return void (this.#counters[index] = null)
    }
    if (known) return known
    const definition = this.#arena.definitions.current(index)
    if (definition.borrow === 'wanted') return undefined
    const counter = new CounterKeys(definition, index, this.#space)
    const isPlain = !counter.timed && counter.shards === 1 && !definition.sql
    // Whether a board is within a write's reach is known only with a clearance.
    if (isPlain && definition.windows && !this.clearance) return undefined
    return (
      (this.#counters[index] = isPlain && !(definition.windows && counter.boardApart) ? counter : null) ?? undefined
    )
  }

  #holdFor<T>(write: Promise<T>): Promise<T> {
    const end = (): void => {
      if (--this.#detours === 0) for (const line of this.#busy) line.wake()
    }
    this.#detours++
    write.then(end, end)
    return write
  }

  async #ask(): Promise<void> {
    this.#askedAt = Infinity
    const clearance = await this.remote.call('clearance', this.log.memory).catch(() => undefined)
    this.#askedAt = this.clock.now()
    if (!clearance?.serverIds.length) return
    if (clearance.sharded !== this.#space.sharded) this.#resort()
    this.#space.sharded = clearance.sharded
    this.#clearance = clearance
  }

  /** Keys turn out to go by slots. Later writes must not overtake those that were made as if there were one. */
  #resort(): void {
    this.handOver()
    void this.#holdFor(Promise.all([...this.#lines.values()].flatMap((line) => line.handedOver ?? [])))
    for (const [index, counter] of this.#counters.entries())
      if (counter?.definition.windows) this.#counters[index] = undefined
  }
}
