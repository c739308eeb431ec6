import type { Clock } from '../../base/clock.js'
import type { LockSettings } from './settings.js'
import type { LockNode, Vote, VoteRequest } from '../stores/store.js'

/** Redis expires keys to the millisecond, at either end of the ttl. */
const EXPIRY_PRECISION_MS = 2

/** The votes of one round. */
export class VoteCount {
  readonly byNode: (Vote | undefined)[] = []
  yes = 0
  no = 0
  pending: number

  constructor(nodes: number) {
    this.pending = nodes
  }

  add(node: number, vote: Vote): void {
    this.byNode[node] = vote
    this.pending--
    if (typeof vote === 'number') this.yes++
    else if (typeof vote === 'string') this.no++
  }

  count(vote: Vote): number {
    let count = 0
    for (const other of this.byNode) if (other === vote) count++
    return count
  }
}

/** The nodes, and the arithmetic of a majority among them. */
export class Quorum {
  readonly nodes: readonly LockNode[]
  readonly size: number
  readonly clock: Clock
  readonly settings: LockSettings

  constructor(nodes: readonly LockNode[], settings: LockSettings, clock: Clock) {
    this.nodes = nodes
    this.size = Math.floor(nodes.length / 2) + 1
    this.clock = clock
    this.settings = settings
  }

  /** For how long keys may be relied on, from the moment they were asked for. */
  validityMs(ttlMs: number): number {
    return ttlMs - ttlMs * this.settings.driftFactor - EXPIRY_PRECISION_MS
  }

  /** A majority has said yes; or it no longer can, and it is clear whether a majority answers at all. */
  readonly decided = (votes: VoteCount): boolean =>
    votes.yes >= this.size || (votes.yes + votes.pending < this.size && this.heard(votes))

  /** A majority has answered, or no longer can. */
  readonly heard = ({ yes, no, pending }: VoteCount): boolean => yes + no >= this.size || yes + no + pending < this.size

  /** So many have said no that the rest are no majority. */
  denied(votes: VoteCount): boolean {
    return this.nodes.length - votes.no < this.size
  }

  /**
   * Asks all nodes at once. Calls `done` once, in a later tick, as soon as `enough` holds or the
   * nodes' time is up. Later votes are not counted.
   */
  poll(
    ask: (node: number, answer: (vote: Vote) => void) => void,
    enough: (votes: VoteCount) => boolean,
    done: (votes: VoteCount) => void,
  ): void {
    const votes = new VoteCount(this.nodes.length)
    let state: 'asking' | 'waiting' | 'done' = 'asking'
    for (let node = 0; node < this.nodes.length; node++) {
      ask(node, (vote) => {
        if (state === 'done') return
        votes.add(node, vote)
        // A node that is known to be away is answered for at once, while others are yet to be asked.
        if (state === 'waiting' && enough(votes)) finish()
      })
    }
    state = 'waiting'
    const finish = (): void => {
      state = 'done'
      timer.cancel()
      done(votes)
    }
    // After a pause of this thread, timers come before the replies that have arrived meanwhile.
    const lastCall = (): void => void (timer = this.clock.after(0, finish))
    let timer = enough(votes) ? this.clock.after(0, finish) : this.clock.after(this.settings.nodeTimeoutMs, lastCall)
  }

  /** Polls with a request that leaves nothing to undo. `note` sees each vote before it is counted. */
  ask(
    request: VoteRequest,
    enough: (votes: VoteCount) => boolean,
    done: (votes: VoteCount) => void,
    note?: (vote: Vote) => void,
  ): void {
    const send = (node: number, answer: (vote: Vote) => void): void => {
      const obstacle = this.nodes[node].obstacle(request.keys)
      if (obstacle) return answer(obstacle)
      this.nodes[node].send(request, (vote) => {
        note?.(vote)
        answer(vote)
      })
    }
    this.poll(send, enough, done)
  }

  /** Why a round had too few answers. `taken` is how many of the others refused a lock. */
  explain(votes: VoteCount, taken: number): string {
    const reasons = votes.byNode.filter((vote) => vote instanceof Error).map(({ message }) => message)
    if (votes.pending > 0 && this.nodes.length - reasons.length >= this.size) {
      reasons.push(`${votes.pending} did not answer within locks.nodeTimeout, ${this.settings.nodeTimeoutMs} ms`)
    }
    if (taken > 0) reasons.push(`${taken} said that it is taken`)
    return `a vote needs ${this.size} of ${this.nodes.length} lock nodes: ${reasons.join('; ')}`
  }
}
