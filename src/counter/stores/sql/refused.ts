import type { Amount } from '../../../base/amounts.js'
import { plainId } from '../../../base/count.js'
import { hasCode, HotlaneError } from '../../../base/errors.js'
import { type Count, merge, negate } from '../../../base/tally.js'
import { amountOf } from '../../../delivery/batch.js'
import type { SqlTarget } from '../../shared/definition.js'
import type { RefusedFilter, RefusedPage } from '../../shared/protocol.js'
import type { RefusedStore } from '../store.js'
import { droppedOf } from './receipt.js'
import { type Kept, type Remainder, RETRY_MS, type Selection, type Tables } from './refused-table.js'
import { type JobOptions, statementLimitMs, TableJob, type WriterContext } from './table-job.js'
import type { TableState } from './table-state.js'
import { newWrite, POSTPONED, rowsOf, type SqlCounter, type Write } from './write.js'

/** What refused amounts need of their store. */
export interface RefusedOwner {
  stateOf(target: SqlTarget): TableState
  /** Runs a task in the turn of a table, or of none. */
  write<T>(state: TableState | undefined, task: (tables: Tables) => Promise<T>): Promise<T>
  /** Tries again for `timeoutMs`, through an outage. */
  persist<T>(task: () => Promise<T>): Promise<T>
}

/** What became of some amounts. Those that are `waiting` were handed back untried. */
interface Tally {
  applied: number
  left: number
  waiting: Kept[]
  /** Whether any of those was only postponed. */
  moving: boolean
}

const LISTED_AT_ONCE = 1000
/** Each may take a round trip of its own, while the table's batches wait for their turn. */
const RETRIED_AT_ONCE = 200
const FIRST_PAUSE_MS = 250
const MAX_PAUSE_MS = 8000
/** After its own retries an engine rests this many times as long as they took. */
const REST = 4
const POLL_MS = 50

/**
 * Lists, retries and discards the amounts that are set aside. A retry holds an amount's row in hotlane's table, and changes
 * it in the same transaction as the application's row. That alone makes it exactly once, from any number of processes.
 */
export class RefusedAmounts implements RefusedStore {
  lostCounts = 0
  around: RefusedStore['around'] = (_name, _ids, write) => write()
  readonly #context: WriterContext
  readonly #owner: RefusedOwner
  /** The counters whose amounts this engine is trying again, and when it last heard that there are some. */
  readonly #stirredAt = new Map<SqlCounter, number>()
  #closed = false

  constructor(context: WriterContext, owner: RefusedOwner) {
    this.#context = context
    this.#owner = owner
  }

  async list(filter: RefusedFilter, after: string = ''): Promise<RefusedPage> {
    const page = await this.#owner.persist(() => this.#page(filter, after, LISTED_AT_ONCE))
    const amounts = page.map((kept) => ({ ...amountIn(kept), reason: kept.reason, at: new Date(kept.refusedAtMs) }))
    return { amounts, next: page.at(LISTED_AT_ONCE - 1)?.fingerprint }
  }

  /** A row that is locked is waited for, and a slow one gets nearly all of `timeoutMs`. */
  async retry(filter: RefusedFilter): Promise<{ applied: number; left: number }> {
    const { clock, timeoutMs } = this.#context
    const options = { limitMs: Math.max(Math.ceil(timeoutMs * 0.8), statementLimitMs(timeoutMs)), insistent: true }
    const total = { applied: 0, left: 0 }
    let waitUntil = Infinity
    for await (const page of this.#pages(filter, RETRIED_AT_ONCE)) {
      for (let amounts of byCounter(page)) {
        const counter = { definition: { name: amounts[0].name, sql: amounts[0].target } }
        while (amounts.length > 0) {
          const tally = await this.#owner.persist(() => this.#apply(counter, amounts, {}, options))
          total.applied += tally.applied
          total.left += tally.left
          amounts = tally.waiting
          if (amounts.length === 0 || tally.moving) continue
          waitUntil = Math.min(waitUntil, clock.now() + timeoutMs)
          if (clock.now() > waitUntil) break
          await clock.sleep(POLL_MS)
        }
        total.left += amounts.length
      }
    }
    return total
  }

  async discard(filter: RefusedFilter): Promise<number> {
    let count = 0
    for await (const page of this.#pages(filter, LISTED_AT_ONCE)) {
      count += (await this.#owner.persist(() => this.#remove(page, filter))).length
    }
    return count
  }

  /** Deletes the amounts whose lifetime has ended, and reports them. */
  async prune(): Promise<void> {
    const selection = { expiredAtMs: await this.#time() }
    const tell = (removed: Kept[]): void => {
      for (const amounts of byCounter(removed)) {
        const [{ name, target, id, reason }] = amounts
        const counts = amounts.map(amountIn)
        const rows = rowsOf({ counter: { definition: { name, sql: target } }, id: plainId(id) }, amounts.length)
        const message = `dropped the counts for ${rows}, which were set aside 30 days ago: ${reason}`
        const size = amounts.reduce((sum, { amount }) => sum + Math.abs(Number(amount)), 0)
        this.#lose(size, new HotlaneError('COUNTS_LOST', message, { counts }))
      }
    }
    for await (const page of this.#pages(selection, LISTED_AT_ONCE)) await this.#remove(page, selection, tell)
  }

  /** This engine has written to a counter that has amounts which were refused lately. They may fit now, or soon. */
  stir(counter: SqlCounter): void {
    const isNew = !this.#stirredAt.has(counter)
    this.#stirredAt.set(counter, this.#context.clock.now())
    if (isNew) void this.#keepTrying(counter)
  }

  async tryOnceMore(): Promise<void> {
    await Promise.all([...this.#stirredAt.keys()].map((counter) => this.#sweep(counter)))
  }

  close(): void {
    this.#closed = true
  }

  async #keepTrying(counter: SqlCounter): Promise<void> {
    const { clock } = this.#context
    let [startedAt, endedAt, hasMore] = [clock.now(), clock.now(), true]
    const stirredAt = (): number => this.#stirredAt.get(counter)!
    // The longer nothing has been written, the longer the pause.
    const isDue = (): boolean => {
      const pauseMs = Math.min(Math.max(endedAt - stirredAt(), FIRST_PAUSE_MS), MAX_PAUSE_MS)
      return this.#closed || clock.now() - endedAt >= Math.max(pauseMs, REST * (endedAt - startedAt))
    }
    while (stirredAt() >= startedAt || (hasMore && endedAt - stirredAt() < RETRY_MS)) {
      await clock.until(isDue, Infinity, POLL_MS)
      if (this.#closed) break
      startedAt = clock.now()
      hasMore = await this.#sweep(counter)
      endedAt = clock.now()
    }
    this.#stirredAt.delete(counter)
  }

  /** Tries once what was refused lately. False if there was none. An outage is for the batches to report. */
  async #sweep(counter: SqlCounter): Promise<boolean> {
    const options = { limitMs: statementLimitMs(this.#context.timeoutMs) }
    let hasMore = false
    try {
      const selection = { retrying: { counter, nowMs: await this.#time() } }
      for await (const page of this.#pages(selection, RETRIED_AT_ONCE)) {
        for (let amounts = page; amounts.length > 0;) {
          const { left, waiting, moving } = await this.#apply(counter, amounts, selection, options)
          hasMore ||= left + waiting.length > 0
          amounts = moving ? waiting : []
        }
      }
      return hasMore
    } catch (error) {
      if (!(error instanceof HotlaneError)) this.#context.report(error)
      return true
    }
  }

  /** One transaction. Amounts that another process has dealt with since they were listed are in no figure. */
  #apply(counter: SqlCounter, listed: Kept[], selection: Selection, options: JobOptions): Promise<Tally> {
    const ids = listed.map(({ id }) => plainId(id))
    return this.around(counter.definition.name, ids, () => this.#transact(counter, listed, selection, options))
  }

  #transact(counter: SqlCounter, listed: Kept[], selection: Selection, options: JobOptions): Promise<Tally> {
    const state = this.#owner.stateOf(counter.definition.sql!)
    const partOf = (kept: Kept): Count => (selection.retrying ? kept.retrying : kept.amount)
    const writeOf = (kept: Kept): Write => newWrite(counter, plainId(kept.id), undefined, partOf(kept))
    return this.#owner.write(state, async ({ own, refused }) => {
      const job = new TableJob(this.#context, own, state, options)
      return job.run(listed.map(writeOf), async () => {
        await own.beginUnmarked(job.limitMs)
        const held = await refused.lock({ ...selection, fingerprints: listed.map(({ fingerprint }) => fingerprint) })
        const writes = held.map(writeOf)
        await job.apply(writes, 0)
        const { tally, remainders } = judge(held, writes, selection.retrying !== undefined)
        await this.#commit(own, refused.leave(remainders), () => {
          for (const { size, reason } of droppedOf(writes)) this.#lose(size, reason)
        })
        return tally
      })
    })
  }

  /** Resolves to those that were still there. */
  #remove(listed: Kept[], selection: Selection, tell?: (removed: Kept[]) => void): Promise<Kept[]> {
    return this.#owner.write(undefined, async ({ own, refused }) => {
      try {
        await own.beginUnmarked(statementLimitMs(this.#context.timeoutMs))
        const held = await refused.lock({ ...selection, fingerprints: listed.map(({ fingerprint }) => fingerprint) })
        await this.#commit(own, refused.leave(held.map((kept) => ({ ...kept, amount: 0 }))), () => tell?.(held))
        return held
      } catch (error) {
        await own.rollBack()
        throw error
      }
    })
  }

  /** `tell` reports what the transaction drops. No receipt says whether it has committed, and a loss must not go unseen. */
  #commit(own: Tables['own'], statements: string[], tell: () => void): Promise<void> {
    return own.commit(statements, this.#context.report).then(tell, (error: unknown) => {
      if (hasCode(error, 'OUTCOME_UNKNOWN')) tell()
      throw error
    })
  }

  async *#pages(selection: Selection, length: number): AsyncGenerator<Kept[]> {
    for (let after: string | undefined = ''; after !== undefined;) {
      const from: string = after
      const page: Kept[] = await this.#owner.persist(() => this.#page(selection, from, length))
      if (page.length > 0) yield page
      after = page.at(length - 1)?.fingerprint
    }
  }

  #page(selection: Selection, after: string, length: number): Promise<Kept[]> {
    return this.#owner.write(undefined, async ({ refused }) =>
      refused.exists ? refused.page(selection, after, length) : [],
    )
  }

  #lose(size: number, reason: HotlaneError): void {
    this.lostCounts += size
    this.#context.report(reason)
  }

  #time(): Promise<number> {
    return this.#owner.write(undefined, ({ own }) => own.time())
  }
}

/** What these writes leave of the amounts that they were made from. `unasked` ones were made from the recent part only. */
function judge(held: Kept[], writes: Write[], unasked: boolean): { tally: Tally; remainders: Remainder[] } {
  const tally: Tally = { applied: 0, left: 0, waiting: [], moving: false }
  const remainders: Remainder[] = []
  for (const [i, kept] of held.entries()) {
    const { verdict, delta, shortfall } = writes[i]
    if (hasCode(verdict, 'STORE_REJECTED')) {
      tally.left++
      remainders.push({ ...kept, reason: verdict.message })
    } else if (typeof verdict !== 'string') {
      tally.waiting.push(kept)
      tally.moving ||= verdict === POSTPONED
    } else {
      const refused = shortfall && shortfall.fate !== 'dropped' ? shortfall : undefined
      // A meter's row takes all of a tally or none of it.
      const rest = typeof delta === 'object' ? 0 : merge(kept.amount, negate(delta))
      const amount = merge(rest, refused?.amount ?? 0)
      const isUntouched = amount === kept.amount && refused?.fate === 'retried'
      const retrying = isUntouched ? kept.retrying : unasked && refused?.fate === 'retried' ? refused.amount : 0
      const reason = refused?.why ?? kept.reason
      tally[refused ? 'left' : 'applied']++
      if (amount !== kept.amount || retrying !== kept.retrying || reason !== kept.reason) {
        remainders.push({ fingerprint: kept.fingerprint, amount, retrying, reason })
      }
    }
  }
  return { tally, remainders }
}

function amountIn({ name, target, id, amount }: Kept): Amount {
  return amountOf({ definition: { name, sql: target } }, id, amount)
}

function byCounter(amounts: Kept[]): Iterable<Kept[]> {
  const groups = new Map<string, Kept[]>()
  for (const kept of amounts) {
    const key = JSON.stringify([kept.name, kept.target])
    if (!groups.get(key)?.push(kept)) groups.set(key, [kept])
  }
  return groups.values()
}
