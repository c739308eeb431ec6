import { coalesce } from '../../base/coalesce.js'
import type { PlainId } from '../../base/count.js'
import type { Outbox } from '../../delivery/outbox.js'
import type { BoardState } from '../stores/board-state.js'
import type { CounterKeys } from '../stores/keys.js'

const IDS_PER_CALL = 2000
/** Past this many, a sweep takes the place of the list. */
const MAX_IDS = 200_000
/** Well within the 15 s after which the store takes a writer for dead. */
const ANNOUNCED_MS = 8000
/** Totals wait no longer for a board's server. */
const ANNOUNCE_WAIT_MS = 1000

/**
 * Tells the store which totals of one counter this process has changed, where the board is out of the write's reach: on
 * a Cluster, and in SQL. An id is listed after its write, since whoever updates the board then reads the new total.
 * A process can die in between, so it announces itself before it writes, and signs off once it has listed all.
 */
export class BoardMarks {
  readonly #counter: CounterKeys
  readonly #state: BoardState
  readonly #outbox: Outbox
  #ids = new Set<string>()
  #sweep = false
  /** Writes that have begun, and whose ids are not in `#ids` yet. */
  #writes = 0
  #wroteAt = -Infinity
  #signOff = false
  /** When the store was last told that this process is writing, unless it has signed off since. */
  #announcedAt: number | undefined
  #announcing: Promise<void> | undefined

  constructor(counter: CounterKeys, state: BoardState, outbox: Outbox) {
    this.#counter = counter
    this.#state = state
    this.#outbox = outbox
  }

  /** Whether the store has yet to hear something. */
  get owing(): boolean {
    return this.#ids.size > 0 || this.#sweep || this.#announcedAt !== undefined
  }

  /** A write is about to leave. It has to wait for the promise, if there is one, which never rejects. */
  begin(): Promise<void> | undefined {
    const { clock } = this.#outbox.context
    this.#writes++
    this.#wroteAt = clock.now()
    this.#signOff = false
    if (this.#wroteAt - (this.#announcedAt ?? -Infinity) < ANNOUNCED_MS) return this.#announcing
    this.#announcedAt = this.#wroteAt
    const end = (): undefined => (this.#announcing = undefined)
    return (this.#announcing = clock.within(this.send(), ANNOUNCE_WAIT_MS, () => new Error('late')).then(end, end))
  }

  /** That write has been applied, or never will be. */
  end(ids: Iterable<PlainId>): void {
    this.#writes--
    this.#wroteAt = this.#outbox.context.clock.now()
    this.#add(ids)
  }

  /** A server has forgotten writes, which may have been totals or ids. After a long outage they are old by now. */
  doubt(): void {
    this.#sweep ||= this.#wroteAt > -Infinity
  }

  /** Sends what is owed, and signs off if no write is under way or has been for `idleMs`. */
  settle(idleMs: number): Promise<void> {
    this.#signOff ||= this.#outbox.context.clock.now() - this.#wroteAt >= idleMs
    return this.send()
  }

  /** Resolves once the store has the id of every write that had ended by the call. */
  readonly send = coalesce(async () => {
    if (!this.owing) return
    const [ids, sweep, { writer, context }] = [[...this.#ids], this.#sweep, this.#outbox]
    const signsOff = this.#signOff && this.#writes === 0
    ;[this.#ids, this.#sweep] = [new Set(), false]
    this.#announcedAt = signsOff ? undefined : context.clock.now()
    try {
      for (let from = 0; from === 0 || from < ids.length; from += IDS_PER_CALL) {
        const last = from + IDS_PER_CALL >= ids.length
        const some = ids.slice(from, from + IDS_PER_CALL)
        await this.#state.mark(this.#counter, { ids: some, writer, writing: !(last && signsOff), sweep: last && sweep })
      }
    } catch (error) {
      this.#add(ids)
      this.#sweep ||= sweep
      throw error
    }
  })

  #add(ids: Iterable<PlainId>): void {
    for (const id of ids) {
      if (this.#ids.size < MAX_IDS) this.#ids.add(String(id))
      else this.#sweep = true
    }
  }
}
