import { HotlaneError } from '../../base/errors.js'
import type { QueuePlace, Vote, VoteRequest } from '../stores/store.js'
import type { Quorum, VoteCount } from './quorum.js'

export type AttemptFailure =
  /** A majority names the same holder, or the same earlier waiter. */
  | { readonly kind: 'taken'; readonly by?: string }
  /** A majority answered, but nobody is known to have it. Asking again soon may win. */
  | { readonly kind: 'contested' }
  /** `late`: the nodes did answer, but not within this attempt's ttl. `bug`: they are not to blame. */
  | { readonly kind: 'unreachable'; readonly reason: string; readonly late?: boolean; readonly bug?: Error }

type Unreachable = Extract<AttemptFailure, { kind: 'unreachable' }>

export type Extension = { readonly kind: 'extended' | 'lost' } | Unreachable

export function unreachable(quorum: Quorum, votes: VoteCount, taken: number = votes.no): Unreachable {
  const bug = votes.byNode.find((vote): vote is Error => vote instanceof Error && !(vote instanceof HotlaneError))
  return { kind: 'unreachable', reason: quorum.explain(votes, taken), bug }
}

/** What a node may have of an attempt. */
type NodeState = 'nothing' | 'asked' | 'keys' | 'releasing'

/**
 * One attempt at a lock and, if it wins, the lock: Redlock with a fencing token.
 *
 * The token is the highest that the deciding grants returned. It is safe once a majority has stored
 * it while holding this attempt's keys, since every later majority meets one of those nodes and gets a
 * higher one. If a majority returned exactly that token, this is so already. Otherwise it is written
 * back, and a node counts only if
 *
 * - it still holds the keys: else a rival may have passed through it before the token arrived; and
 * - its grant went into the maximum: else a rival may have passed through it before the grant did.
 *
 * Either rival could end up with the same token. Neither condition relies on time, so tokens stay in
 * order even when a node's clock jumps and expires a key early.
 */
export class LockAttempt {
  fence = 0
  /** On the quorum's clock. It never falls. */
  validUntil = 0
  /** Whether the token took a second round. */
  wroteBack = false
  /** 0 for a plain lock too. */
  readonly permit: number
  readonly #quorum: Quorum
  readonly #keys: readonly string[]
  readonly #value: string
  readonly #place: QueuePlace
  readonly #states: NodeState[]
  #over = false

  constructor(quorum: Quorum, keys: readonly string[], value: string, place: QueuePlace, permit: number = 0) {
    this.permit = permit
    this.#quorum = quorum
    this.#keys = keys
    this.#value = value
    this.#place = place
    this.#states = quorum.nodes.map(() => 'nothing')
  }

  /** Goes on with an attempt that another thread has made, of which any node may have the keys. */
  resume(validUntil: number): this {
    this.validUntil = validUntil
    this.#states.fill('keys')
    return this
  }

  /** Another thread will free the keys. Votes that are still on their way are undone here, in order. */
  disown(): void {
    this.#over = true
  }

  /** Calls `done` without a failure if the lock is won. A failed attempt cleans up after itself, and keeps its place. */
  acquire(ttlMs: number, done: (failure?: AttemptFailure) => void): void {
    const quorum = this.#quorum
    const fail = (failure: AttemptFailure): void => {
      this.#over = true
      const release = this.#releaseRequest(false)
      this.#states.forEach((state, node) => state === 'keys' && this.#releaseOn(node, release))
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
    this.#poll(
      { op: 'grant', keys: this.#keys, part: this.permit, value: this.#value, ttlMs, place: this.#place },
      (grants) => {
        if (grants.yes + grants.no < quorum.size) return fail(unreachable(quorum, grants))
        if (grants.yes < quorum.size) {
          const by = grants.byNode.find((vote) => typeof vote === 'string' && grants.count(vote) >= quorum.size)
          return fail(typeof by === 'string' ? { kind: 'taken', by } : { kind: 'contested' })
        }
        for (const vote of grants.byNode) if (typeof vote === 'number' && vote > this.fence) this.fence = vote
        const agreed = grants.count(this.fence) >= quorum.size
        if (agreed || late()) return conclude(agreed)
        this.#writeBack(grants, (votes) => conclude(votes.yes >= quorum.size))
      },
    )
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
    this.#poll({ op: 'extend', keys: this.#keys, part: this.permit, value: this.#value, ttlMs, retake }, (votes) => {
      if (this.#over || quorum.denied(votes) || quorum.clock.now() >= this.validUntil) return done({ kind: 'lost' })
      if (votes.yes < quorum.size) {
        if (!second && votes.yes + votes.no >= quorum.size) return this.extend(ttlMs, done, true)
        return done(unreachable(quorum, votes))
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
        if (this.#states[node] !== 'nothing') this.#releaseOn(node, request)
        answer(obstacle)
      },
      quorum.heard,
      (votes) => done(quorum.denied(votes)),
    )
  }

  #writeBack(grants: VoteCount, done: (votes: VoteCount) => void): void {
    const quorum = this.#quorum
    const request: VoteRequest = {
      op: 'confirm',
      keys: this.#keys,
      part: this.permit,
      value: this.#value,
      fence: this.fence,
    }
    this.wroteBack = true
    quorum.poll(
      (index, answer) => {
        const node = quorum.nodes[index]
        const wentIntoMaximum = typeof grants.byNode[index] === 'number'
        if (wentIntoMaximum) return node.send(request, answer)
        // The others have no say, but are told too, so that all agree on the next token.
        if (!node.obstacle(this.#keys)) node.send(request, () => {})
        answer('')
      },
      (votes) => votes.yes >= quorum.size || votes.yes + votes.pending < quorum.size,
      done,
    )
  }

  /** Polls with a request that may set the keys, and keeps track of where it may have. */
  #poll(request: VoteRequest, done: (votes: VoteCount) => void): void {
    const quorum = this.#quorum
    const ask = (node: number, answer: (vote: Vote) => void): void => {
      const obstacle = quorum.nodes[node].obstacle(this.#keys)
      if (obstacle) return answer(obstacle)
      this.#states[node] = request.op === 'grant' ? 'asked' : 'keys'
      quorum.nodes[node].send(request, (vote) => {
        this.#note(node, request.op === 'grant' && typeof vote === 'string' ? 'nothing' : 'keys')
        answer(vote)
      })
    }
    quorum.poll(ask, quorum.decided, done)
  }

  /** A vote that comes after the end is undone, unless a release is still on its way behind it. */
  #note(node: number, state: NodeState): void {
    if (this.#states[node] === 'releasing') return
    this.#states[node] = state
    if (this.#over && state === 'keys') this.#releaseOn(node, this.#releaseRequest(false))
  }

  #releaseRequest(leave: boolean): VoteRequest {
    return { op: 'release', keys: this.#keys, part: this.permit, value: this.#value, id: this.#place.id, leave }
  }

  #releaseOn(node: number, request: VoteRequest, answer?: (vote: Vote) => void): void {
    this.#states[node] = 'releasing'
    this.#quorum.nodes[node].send(request, (vote) => {
      this.#states[node] = 'nothing'
      answer?.(vote)
    })
  }
}
