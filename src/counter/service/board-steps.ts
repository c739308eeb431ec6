import { show } from '../../base/check.js'
import type { Clock } from '../../base/clock.js'
import { coalesce } from '../../base/coalesce.js'
import { HotlaneError } from '../../base/errors.js'
import type { BoardState, BoardStep, Claim, ClaimRequest } from '../stores/board-state.js'
import type { CounterKeys } from '../stores/keys.js'
import type { BoardStore, Page } from '../stores/store.js'
import type { EntryLister } from './entries.js'
import type { CounterReader } from './reader.js'

/** A reader of a filled board helps a sweep that it began for this long, which is all that a small one takes. */
const HELP_MS = 1000
/** And waits this long for a page of a sweep that came with its stale ids. */
const PAGE_WAIT_MS = 250

export interface BoardSources {
  clock: Clock
  timeoutMs: number
  store: BoardStore
  state: BoardState
  reader: CounterReader
  lister: EntryLister
}

/** A sweep visits the board's own members, whose totals may have gone, and then every total. */
interface SweepPlace {
  stage: 'members' | 'totals'
  cursor?: unknown
}

/**
 * Copies one counter's totals to its all-time board, a bounded step at a time: claim some ids, read their totals, commit.
 *
 * An older total must never replace a newer one. So the store has one step open at a time, and takes the first commit of
 * it. Any process may do that step, so nobody waits for one that has died. A total that changes after it was read is
 * listed as stale again, for a later step.
 */
export class BoardSteps {
  /** Whether the store may have work for the background. */
  unfinished = true
  readonly #counter: CounterKeys
  readonly #sources: BoardSources
  #first = true

  constructor(counter: CounterKeys, sources: BoardSources) {
    this.#counter = counter
    this.#sources = sources
  }

  /**
   * Resolves once the board is filled, and has every total that was listed as stale before the call. While a server is
   * known to be away, a filled board does without the totals that cannot be read.
   */
  readonly catchUp = coalesce(async () => {
    const { clock, timeoutMs, store } = this.#sources
    const startedAt = clock.now()
    for (let lastTurn, helpUntil = 0; ;) {
      const { step, filled, began, ...claim } = await this.#claim(
        clock.now() < helpUntil ? 'sweeper' : 'reader',
        lastTurn,
      )
      if (!step) return
      if (!filled && clock.now() - startedAt > timeoutMs) throw stillFilling(this.#counter)
      lastTurn = claim.lastTurn
      if (began) helpUntil = clock.now() + HELP_MS
      const taken = this.#take(step, filled ? PAGE_WAIT_MS : undefined).then(() => true)
      const away = filled && store.outage()
      if (!(await (away ? clock.within(taken, 2 * PAGE_WAIT_MS, () => away).catch(() => false) : taken))) return
    }
  })

  /** Takes one step in the background. False if there is none, or another process is at it. */
  async work(): Promise<boolean> {
    const { step } = await this.#claim('background', undefined)
    if (step) await this.#take(step, undefined)
    return step !== undefined
  }

  async #claim(role: ClaimRequest['role'], lastTurn: number | undefined): Promise<Claim> {
    const claim = await this.#sources.state.claim(this.#counter, { role, lastTurn, first: this.#first })
    this.#first = false
    this.unfinished = claim.unfinished ?? false
    return claim
  }

  async #take(step: BoardStep, pageWaitMs: number | undefined): Promise<void> {
    const { clock, state, reader } = this.#sources
    const commit = async (found: string[], sweep: string | null | undefined): Promise<void> => {
      const ids = [...new Set(found.concat(step.ids ?? []))]
      await state.commit(this.#counter, step, await reader.stored(this.#counter, ids), sweep)
    }
    if (step.sweep === undefined) return commit([], undefined)
    const paging = this.#page(step.sweep ? (JSON.parse(step.sweep) as SweepPlace) : { stage: 'members' })
    let page: Page<string>
    try {
      page = await (pageWaitMs ? clock.within(paging, pageWaitMs, () => stillFilling(this.#counter)) : paging)
    } catch (error) {
      if (pageWaitMs) return commit([], undefined)
      // A cursor may be what fails, as after many failovers.
      await commit([], step.sweep && '')
      throw error
    }
    return commit(page.items, page.next ? JSON.stringify(page.next) : null)
  }

  async #page({ stage, cursor }: SweepPlace): Promise<Page<string>> {
    const [counter, { store, lister }] = [this.#counter, this.#sources]
    if (stage === 'totals') {
      const { items, next } = await lister.ids(counter, cursor)
      return { items, next: next === undefined ? undefined : { stage, cursor: next } }
    }
    const { items, next } = await store.scanMembers(counter.boardSlot, counter.board(), cursor)
    return { items: items.map(([id]) => id), next: { stage: next === undefined ? 'totals' : stage, cursor: next } }
  }
}

function stillFilling({ definition }: CounterKeys): HotlaneError {
  const problem = `the all-time board of ${show(definition.name)} is still being filled from the totals`
  return new HotlaneError('STORE_UNAVAILABLE', `${problem}; that goes on in the background, so try again later`)
}
