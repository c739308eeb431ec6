import type { LockNode, Vote } from '../stores/store.js'
import type { Clock } from './clock.js'

/** Redis expires keys to the millisecond, at either end of the ttl. */
const EXPIRY_PRECISION_MS = 2

/** The votes of one round, by node. */
export class Tally {
  readonly votes: (Vote | undefined)[] = []
  yes = 0
  no = 0
  pending: number

  constructor(nodes: number) {
    this.pending = nodes
  }

  add(node: number, vote: Vote): void {
    this.votes[node] = vote
    this.pending--
    if (typeof vote === 'number') this.yes++
    else if (typeof vote === 'string') this.no++
  }

  count(vote: Vote): number {
    let count = 0
    for (const other of this.votes) if (other === vote) count++
    return count
  }

  /** The reason for which at least this many nodes said no, if there is one. */
  refusalOf(nodes: number): string | undefined {
    return this.votes.find((vote): vote is string => typeof vote === 'string' && this.count(vote) >= nodes)
  }
}

export interface QuorumSettings {
  readonly driftFactor: number
  readonly nodeTimeoutMs: number
}

/** The nodes, and the arithmetic of a majority among them. */
export class Quorum {
  readonly nodes: readonly LockNode[]
  readonly size: number
  readonly clock: Clock
  readonly #settings: QuorumSettings

  constructor(nodes: readonly LockNode[], settings: QuorumSettings, clock: Clock) {
    this.nodes = nodes
    this.size = Math.floor(nodes.length / 2) + 1
    this.clock = clock
    this.#settings = settings
  }

  /** For how long keys may be relied on, from the moment they were asked for. */
  validityMs(ttlMs: number): number {
    return ttlMs - ttlMs * this.#settings.driftFactor - EXPIRY_PRECISION_MS
  }

  /** A majority has said yes; or it no longer can, and it is clear whether a majority answers at all. */
  readonly decided = (tally: Tally): boolean =>
    tally.yes >= this.size || (tally.yes + tally.pending < this.size && this.heard(tally))

  /** A majority has answered, or no longer can. */
  readonly heard = ({ yes, no, pending }: Tally): boolean => yes + no >= this.size || yes + no + pending < this.size

  /** So many have said no that the rest are no majority. */
  denied(tally: Tally): boolean {
    return this.nodes.length - tally.no < this.size
  }

  /**
   * Asks all nodes at once. Calls `done` once, in a later tick, as soon as `enough` holds or the
   * nodes' time is up. Later votes leave the tally alone.
   */
  poll(
    ask: (node: number, answer: (vote: Vote) => void) => void,
    enough: (tally: Tally) => boolean,
    done: (tally: Tally) => void,
  ): void {
    const tally = new Tally(this.nodes.length)
    let state: 'asking' | 'waiting' | 'done' = 'asking'
    for (let node = 0; node < this.nodes.length; node++) {
      ask(node, (vote) => {
        if (state === 'done') return
        tally.add(node, vote)
        // A node that is known to be away is answered for at once, while others are yet to be asked.
        if (state === 'waiting' && enough(tally)) finish()
      })
    }
    state = 'waiting'
    const finish = (): void => {
      state = 'done'
      cancelTimer()
      done(tally)
    }
    const cancelTimer = this.clock.after(enough(tally) ? 0 : this.#settings.nodeTimeoutMs, finish)
  }

  /** Why a round had too few answers. */
  explain(tally: Tally): string {
    const reasons = tally.votes.filter((vote) => vote instanceof Error).map(({ message }) => message)
    if (tally.pending > 0 && this.nodes.length - reasons.length >= this.size) {
      reasons.push(`${tally.pending} did not answer within locks.nodeTimeout, ${this.#settings.nodeTimeoutMs} ms`)
    }
    if (tally.no > 0) reasons.push(`${tally.no} said that it is taken`)
    return `a vote needs ${this.size} of ${this.nodes.length} lock nodes: ${reasons.join('; ')}`
  }
}
