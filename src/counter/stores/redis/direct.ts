import { parseDelta, type PlainId } from '../../../base/count.js'
import { HotlaneError } from '../../../base/errors.js'
import type { Clock } from '../../../base/clock.js'
import type { Policy, RedisClient } from '../../../redis/client.js'
import type { Connection } from '../../../redis/connection.js'
import { Merger } from '../../../redis/merger.js'
import type { Clearance } from '../../shared/protocol.js'
import type { CounterKeys, Keyspace } from '../keys.js'
import type { Reading, WriteOutcome, WriteRequest } from '../store.js'
import { RedisCalls, type Send } from './calls.js'

type Reader = Merger<PlainId, Reading | undefined, number | undefined>

/** The share of the timeout after which the service thread takes over. */
const PATIENCE = 1 / 8
const READS_PER_SCRIPT = 64
/** More reads than this are left to the service thread, whose scripts span the slots of a Cluster's node. */
const MAX_CLUSTER_READS = 8

/** Counters on an application thread's own connection. It calls only the servers that the thread has a clearance for. */
export class DirectStore {
  readonly #clock: Clock
  readonly #redis: RedisClient
  readonly #calls: RedisCalls
  readonly #clearance: () => Clearance | undefined
  readonly #patienceMs: number
  readonly #ask: Send
  readonly #readers = new Map<CounterKeys, Reader>()
  #reads = 0

  constructor(
    { clock, timeoutMs }: { clock: Clock; timeoutMs: number },
    redis: RedisClient,
    space: Keyspace,
    clearance: () => Clearance | undefined,
  ) {
    this.#clock = clock
    this.#redis = redis
    this.#calls = new RedisCalls(space, clock)
    this.#clearance = clearance
    this.#patienceMs = timeoutMs * PATIENCE
    const policy: Policy = { repeatable: true, patienceMs: this.#patienceMs, before: (node) => this.#admit(node) }
    this.#ask = (slot, request) => redis.send(slot, request, policy)
  }

  async incarnationOf(slot: number): Promise<string> {
    return (await this.#calls.readMarker(slot, '', this.#ask)).incarnation
  }

  /** As `WriteStore.write`. `mayLeave` is asked just before, and told which server the request goes to. */
  write(request: WriteRequest, mayLeave: (serverId: string) => boolean): Promise<WriteOutcome | undefined> {
    const before = (node: Connection): undefined => this.#admit(node, mayLeave)
    return this.#calls.write(request, (slot, each) =>
      this.#redis.send(slot, each, { patienceMs: this.#patienceMs, before }),
    )
  }

  /** Undefined unless a cleared server has the whole total in one key. */
  total(counter: CounterKeys, id: PlainId): Promise<number | undefined> | undefined {
    if (this.#redis.sharded && this.#reads >= MAX_CLUSTER_READS) return undefined
    if (!this.#readers.has(counter)) {
      const send = (slot: number, ids: PlainId[]): Promise<Reading | undefined> => this.#read(counter, slot, ids)
      this.#readers.set(counter, new Merger({ clock: this.#clock, maxCalls: READS_PER_SCRIPT, send, split: totalsIn }))
    }
    this.#reads++
    return this.#readers.get(counter)!.add(counter.slotOf(id, 0), id)
  }

  async #read(counter: CounterKeys, slot: number, ids: PlainId[]): Promise<Reading | undefined> {
    const [clearance, keys] = [this.#clearance(), ids.map((id) => counter.total(id, 0))]
    try {
      const query = { writer: '', name: counter.definition.name, counter, ids, keys, slots: [] }
      const reading = await this.#calls.read(slot, query, this.#ask, true, false)
      return clearance === this.#clearance() ? reading : undefined
    } catch {
      // The service thread tries for longer, and says what is wrong.
      return undefined
    } finally {
      this.#reads -= ids.length
    }
  }

  /** It throws what no request policy takes for an outage, so that the call is not tried again. */
  #admit({ session }: Connection, mayLeave?: (serverId: string) => boolean): undefined {
    const { serverId } = session!
    if (this.#clearance()?.serverIds.includes(serverId) && (mayLeave?.(serverId) ?? true)) return undefined
    throw new HotlaneError('STORE_REJECTED', 'the service thread has yet to examine this server')
  }
}

function totalsIn(reading: Reading | undefined, ids: PlainId[]): (number | undefined)[] {
  return ids.map((_, i) => {
    const value = reading?.shards === 1 ? (reading.values[i] ?? '0') : undefined
    const total = typeof value === 'string' ? parseDelta(value) : undefined
    return typeof total === 'number' ? total : undefined
  })
}
