import type { CounterKeys } from './keys.js'
import type { Ranked } from './ranking.js'

/** What an all-time board still lacks, in a store that several processes share. Any of them can finish what another began. */
export interface BoardState {
  mark(counter: CounterKeys, marks: Marks): Promise<void>
  claim(counter: CounterKeys, request: ClaimRequest): Promise<Claim>
  /** `sweep` is where the sweep goes on: null at its end, and undefined if this step did not move it. */
  commit(counter: CounterKeys, step: BoardStep, totals: Ranked[], sweep: string | null | undefined): Promise<void>
}

export interface Marks {
  /** Their totals have changed. */
  ids: string[]
  writer: string
  /** Whether the writer may be changing more. If it then falls silent, all totals are swept. */
  writing: boolean
  /** Totals have changed that the writer cannot name. */
  sweep: boolean
}

export interface ClaimRequest {
  /** Only a `reader` leaves a sweep of a filled board to others, and only the `background` does so with a fresh step. */
  role: 'reader' | 'sweeper' | 'background'
  /** From the caller's first claim, so that ids which go stale meanwhile do not keep it waiting. */
  lastTurn: number | undefined
  /** Whether this process has yet to hear of the board. */
  first: boolean
}

export interface Claim {
  lastTurn: number
  filled: boolean
  /** This claim began a sweep. */
  began?: boolean
  /** There is work for the background, now or later. */
  unfinished?: boolean
  /** Undefined once the caller has all that it needs. */
  step?: BoardStep
}

export interface BoardStep {
  token: string
  ids?: string[]
  /** Where a sweep stands. Empty at its start. */
  sweep?: string
}
