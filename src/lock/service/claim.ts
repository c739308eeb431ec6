import { Bug, type Place, type Request, type Vote } from '../stores/store.js'
import type { Quorum, Tally } from './quorum.js'

export type Failure =
  /** A majority names the same holder, or the same earlier waiter. */
  | { readonly kind: 'taken'; readonly by?: string }
  /** A majority answered, but nobody is known to have it. Asking again soon may win. */
  | { readonly kind: 'contested' }
  /** `late`: the nodes did answer, but not within this claim's ttl. `bug`: they are not to blame. */
  | { readonly kind: 'unreachable'; readonly reason: string; readonly late?: boolean; readonly bug?: Error }

export type Extension = { readonly kind: 'extended' | 'lost' } | Extract<Failure, { kind: 'unreachable' }>

/** What a node may have of a claim. */
type Trace = 'nothing' | 'asked' | 'keys' | 'releasing'

/**
 * One attempt at a lock and, if it wins, the lock: Redlock with a fencing token.
 *
 * The token is the highest that the deciding grants returned. It is safe once a majority has stored
 * it while holding this claim's keys, since every later majority meets one of those nodes and gets a
 * higher one. If a majority returned exactly that token, this is so already. Otherwise it is written
 * back, and a node counts only if
 *
 * - it still holds the keys: else a rival may have passed through it before the token arrived; and
 * - its grant went into the maximum: else a rival may have passed through it before the grant did.
 *
 * Either rival could end up with the same token. Neither condition relies on time, so tokens stay in
 * order even when a node's clock jumps and expires a key early.
 */
export class Claim {
  fence = 0
  /** On the quorum's clock. It never falls. */
  validUntil = 0
  /** Whether the token took a second round. */
  wroteBack = false
  readonly #quorum: Quorum
  readonly #keys: readonly string[]
  readonly #value: string
  readonly #place: Place
  readonly #traces: Trace[]
  #over = false

  constructor(quorum: Quorum, keys: readonly string[], value: string, place: Place) {
    this.#quorum = quorum
    this.#keys = keys
    this.#value = value
    this.#place = place
    this.#traces = quorum.nodes.map(() => 'nothing')
  }

  /** Calls `done` without a failure if the lock is won. A failed claim cleans up after itself, and keeps its place. */
  acquire(ttlMs: number, done: (failure?: Failure) => void): void {
    const quorum = this.#quorum
    const fail = (failure: Failure): void => {
      this.#abandon()
      done(failure)
    }
    const late = (): boolean => quorum.clock.now() >= this.validUntil
    const conclude = (fenced: boolean): void => {
      if (fenced && !late()) return done()
      const reason = late()
        ? `the votes took longer than a ttl of ${ttlMs} ms allows; raise ttl`
        : 'a node that granted the lock did not confirm its fencing token'
      fail({ kind: 'unreachable', reason, late: late() })
    }
    this.validUntil = quorum.clock.now() + quorum.validityMs(ttlMs)
    this.#poll({ op: 'grant', keys: this.#keys, value: this.#value, ttlMs, place: this.#place }, (grants) => {
      if (grants.yes + grants.no < quorum.size) return fail(this.#unreachable(grants))
      if (grants.yes < quorum.size) {
        const by = grants.refusalOf(quorum.size)
        return fail(by === undefined ? { kind: 'contested' } : { kind: 'taken', by })
      }
      for (const vote of grants.votes) if (typeof vote === 'number' && vote > this.fence) this.fence = vote
      const agreed = grants.count(this.fence) >= quorum.size
      if (agreed || late()) return conclude(agreed)
      this.#writeBack(grants, (tally) => conclude(tally.yes >= quorum.size))
    })
  }

  /**
   * Makes the lock last at least `ttlMs` from now. An extension counts only if it is complete while
   * the lock is still valid, so nobody else can have had a majority in between. That also makes it safe
   * to retake the keys on nodes that lack them, which lets a lock outlive the nodes that granted it.
   * A node that had to retake them says no, so a second round follows if its vote is needed.
   */
  extend(ttlMs: number, done: (extension: Extension) => void, second: boolean = false): void {
    const quorum = this.#quorum
    const askedAt = quorum.clock.now()
    const retake = quorum.nodes.length > 1
    this.#poll({ op: 'extend', keys: this.#keys, value: this.#value, ttlMs, retake }, (tally) => {
      if (this.#over || quorum.denied(tally) || quorum.clock.now() >= this.validUntil) return done({ kind: 'lost' })
      if (tally.yes < quorum.size) {
        if (!second && tally.yes + tally.no >= quorum.size) return this.extend(ttlMs, done, true)
        return done(this.#unreachable(tally))
      }
      this.validUntil = Math.max(this.validUntil, askedAt + quorum.validityMs(ttlMs))
      done({ kind: 'extended' })
    })
  }

  /** Frees the keys on every node. `done` learns whether the nodes showed that the lock was gone already. */
  release(leave: boolean, done: (wasGone: boolean) => void): void {
    const quorum = this.#quorum
    const request = this.#releaseRequest(leave)
    this.#over = true
    quorum.poll(
      (node, answer) => {
        const obstacle = quorum.nodes[node].obstacle(this.#keys)
        if (!obstacle) return this.#releaseOn(node, request, answer)
        // A node that is away gets only what it is owed, so nothing piles up for it.
        if (this.#traces[node] !== 'nothing') this.#releaseOn(node, request)
        answer(obstacle)
      },
      quorum.heard,
      (tally) => done(quorum.denied(tally)),
    )
  }

  #unreachable(tally: Tally): Extract<Failure, { kind: 'unreachable' }> {
    const bug = tally.votes.find((vote) => vote instanceof Bug)?.cause
    return { kind: 'unreachable', reason: this.#quorum.explain(tally), bug }
  }

  #writeBack(grants: Tally, done: (tally: Tally) => void): void {
    const quorum = this.#quorum
    const request: Request = { op: 'confirm', keys: this.#keys, value: this.#value, fence: this.fence }
    this.wroteBack = true
    quorum.poll(
      (index, answer) => {
        const node = quorum.nodes[index]
        const wentIntoMaximum = typeof grants.votes[index] === 'number'
        if (wentIntoMaximum) return node.send(request, answer)
        // The others have no say, but are told too, so that all agree on the next token.
        if (!node.obstacle(this.#keys)) node.send(request, () => {})
        answer('')
      },
      (tally) => tally.yes >= quorum.size || tally.yes + tally.pending < quorum.size,
      done,
    )
  }

  /** Polls with a request that may set the keys, and keeps track of where it may have. */
  #poll(request: Request, done: (tally: Tally) => void): void {
    const quorum = this.#quorum
    const ask = (node: number, answer: (vote: Vote) => void): void => {
      const obstacle = quorum.nodes[node].obstacle(this.#keys)
      if (obstacle) return answer(obstacle)
      this.#traces[node] = request.op === 'grant' ? 'asked' : 'keys'
      quorum.nodes[node].send(request, (vote) => {
        this.#trace(node, request.op === 'grant' && typeof vote === 'string' ? 'nothing' : 'keys')
        answer(vote)
      })
    }
    quorum.poll(ask, quorum.decided, done)
  }

  /** A vote that comes after the end is undone, unless a release is still on its way behind it. */
  #trace(node: number, trace: Trace): void {
    if (this.#traces[node] === 'releasing') return
    this.#traces[node] = trace
    if (this.#over && trace === 'keys') this.#releaseOn(node, this.#releaseRequest(false))
  }

  #abandon(): void {
    this.#over = true
    const request = this.#releaseRequest(false)
    this.#traces.forEach((trace, node) => trace === 'keys' && this.#releaseOn(node, request))
  }

  #releaseRequest(leave: boolean): Request {
    return { op: 'release', keys: this.#keys, value: this.#value, id: this.#place.id, leave }
  }

  #releaseOn(node: number, request: Request, answer?: (vote: Vote) => void): void {
    this.#traces[node] = 'releasing'
    this.#quorum.nodes[node].send(request, (vote) => {
      this.#traces[node] = 'nothing'
      answer?.(vote)
    })
  }
}
