import { show } from '../../base/check.js'
import type { Clock } from '../../base/clock.js'
import { parseDelta, plainId } from '../../base/count.js'
import { HotlaneError } from '../../base/errors.js'
import { type Definition, keyAround } from '../shared/definition.js'
import type { EntriesPage } from '../shared/protocol.js'
import type { CounterKeys } from '../stores/keys.js'
import type { ScanStore, Page } from '../stores/store.js'
import { exact } from '../shared/commands.js'
import type { CounterReader } from './reader.js'
import { type Steadily, steadyReads } from './steady.js'

const SCANS_PER_PAGE = 8
/** Long keys end a page sooner, since the caller looks at its heap only between pages. */
const CHARACTERS_PER_PAGE = 2 ** 19

/** The caller keeps it between pages, so a listing that is abandoned leaves nothing behind on this thread. */
interface Progress {
  stage: 'shards' | 'totals'
  cursor: unknown
  /** What comes before and after the id, in keys that fit the counter's pattern and are not its own. */
  foreign: string[][]
  /** The store's, when a listing of totals began. */
  servers?: string
}

/**
 * Lists a counter's totals. From keys an id can come more than once, and the first time counts: ids that have
 * further shards come first, with their sums, since some have no first shard.
 */
export class EntryLister {
  readonly #clock: Clock
  readonly #steadily: Steadily
  readonly #store: ScanStore
  readonly #reader: CounterReader
  readonly #defined: () => readonly Definition[]

  constructor(
    context: { clock: Clock; timeoutMs: number },
    store: ScanStore,
    reader: CounterReader,
    defined: () => readonly Definition[],
  ) {
    this.#clock = context.clock
    this.#steadily = steadyReads(store, context)
    this.#store = store
    this.#reader = reader
    this.#defined = defined
  }

  /** `flush` comes before the first page of keys. Later pages cannot be repeated after a failover, so they reject. */
  async page(counter: CounterKeys, prefix: string, from: unknown, flush?: () => Promise<void>): Promise<EntriesPage> {
    if (counter.definition.sql && this.#store.scanRows)
      return entriesOfRows(counter, prefix, await this.#store.scanRows(counter, from))
    if (from === undefined) {
      return this.#steadily(async (servers) => {
        await flush?.()
        return this.#next(counter, prefix, { ...(await this.#begin(counter)), servers })
      })
    }
    const page = await this.#next(counter, prefix, from as Progress)
    if (this.#store.servers() === (from as Progress).servers) return page
    const problem = 'a server failed over, restarted or joined during the listing, which could miss ids'
    throw new HotlaneError('STORE_UNAVAILABLE', `${problem}; list them again`)
  }

  #next(counter: CounterKeys, prefix: string, progress: Progress): Promise<EntriesPage> {
    return progress.stage === 'shards'
      ? this.#shards(counter, prefix, progress)
      : this.#totals(counter, prefix, progress)
  }

  /** One page of the ids that have a total, some perhaps twice. */
  async ids(counter: CounterKeys, from: unknown): Promise<Page<string>> {
    if (counter.definition.sql && this.#store.scanRows) {
      const { items, next } = await this.#store.scanRows(counter, from)
      return { items: items.filter(([, value]) => Number(value) !== 0).map(([id]) => id), next }
    }
    const progress = (from as Progress | undefined) ?? (await this.#begin(counter))
    if (progress.stage === 'shards') return this.#shardIds(counter, progress)
    const [head, tail] = keyAround(counter.definition, this.#store.space.prefix)
    const { items, next } = await this.#store.scanKeys([head, tail], progress.cursor)
    const ids = ownKeys(items, head, tail, progress.foreign).map((key) =>
      key.slice(head.length, key.length - tail.length),
    )
    return { items: ids, next: next && { ...progress, cursor: next } }
  }

  async #begin(counter: CounterKeys): Promise<Progress> {
    const { space, registry } = this.#store
    const [stored = [], sharded] = await Promise.all([registry?.latest(), this.#store.mayHaveShards(counter)])
    const [head, tail] = keyAround(counter.definition, space.prefix)
    const narrower = [...this.#defined(), ...stored]
      .filter(({ name, sql }) => name !== counter.definition.name && !sql)
      .map((definition) => keyAround(definition, space.prefix))
      .filter(([before, after]) => before.startsWith(head) && after.endsWith(tail) && before + after !== head + tail)
    const foreign = [[`${space.prefix}hl:`, tail], ...narrower]
    return { stage: sharded ? 'shards' : 'totals', cursor: undefined, foreign }
  }

  async #shards(counter: CounterKeys, prefix: string, progress: Progress): Promise<EntriesPage> {
    const { items, next } = await this.#shardIds(counter, progress)
    const ids = items.filter((id) => id.startsWith(prefix))
    return { ids, counts: await Promise.all(ids.map((id) => this.#reader.total(counter, plainId(id)))), next }
  }

  async #shardIds(counter: CounterKeys, progress: Progress): Promise<Page<string>> {
    const { items, next } = await this.#store.scanKeys(counter.shardPattern(), progress.cursor)
    const ids = items.flatMap((key) => counter.idOfShard(key) ?? [])
    return { items: ids, next: { ...progress, stage: next ? 'shards' : 'totals', cursor: next } }
  }

  async #totals(counter: CounterKeys, prefix: string, { cursor, foreign, servers }: Progress): Promise<EntriesPage> {
    const [head, tail] = keyAround(counter.definition, this.#store.space.prefix)
    const [ids, counts]: [string[], number[]] = [[], []]
    const read = async (found: string[]): Promise<void> => {
      // The next scan leaves first, so that the store and this thread work at the same time.
      await this.#clock.nextTurn()
      const keys = ownKeys(found, head, tail, foreign)
      const values = await this.#store.values(keys)
      for (let i = 0; i < keys.length; i++) {
        const count = values[i] === null ? undefined : parseDelta(values[i]!)
        // Where keys stand in for rows, a 0 is left out as a row's is.
        if (count === undefined || (count === 0 && counter.definition.sql)) continue
        const id = keys[i].slice(head.length, keys[i].length - tail.length)
        ids.push(id)
        counts.push(exact(count, counter, id))
      }
    }
    const reads: Promise<void>[] = []
    let characters = 0
    do {
      const { items, next } = await this.#store.scanKeys([head + prefix, tail], cursor)
      cursor = next
      for (const key of items) characters += key.length
      reads.push(read(items))
      // It may fail before it is awaited.
      reads.at(-1)!.catch(() => {})
    } while (cursor && reads.length < SCANS_PER_PAGE && characters < CHARACTERS_PER_PAGE)
    await Promise.all(reads)
    return { ids, counts, next: cursor && { stage: 'totals', cursor, foreign, servers } }
  }
}

function notWhole({ definition }: CounterKeys, id: string): never {
  throw new HotlaneError('STORE_REJECTED', `the row of ${show(id)} in ${show(definition.name)} holds no integer`)
}

export function entriesOfRows(counter: CounterKeys, prefix: string, rows: Page<[string, string | null]>): EntriesPage {
  const counted = rows.items.filter(([id, value]) => id.startsWith(prefix) && Number(value) !== 0)
  const counts = counted.map(([id, value]) => countOfRow(counter, id, value!))
  return { ids: counted.map(([id]) => id), counts, next: rows.next }
}

export function countOfRow(counter: CounterKeys, id: string, value: string): number {
  return exact(parseDelta(value) ?? notWhole(counter, id), counter, id)
}

function ownKeys(keys: string[], head: string, tail: string, foreign: string[][]): string[] {
  return keys.filter((key) => fits(key, head, tail) && !foreign.some((each) => fits(key, each[0], each[1])))
}

function fits(key: string, head: string, tail: string): boolean {
  return key.length > head.length + tail.length && key.startsWith(head) && key.endsWith(tail)
}
