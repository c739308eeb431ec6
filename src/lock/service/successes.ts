import { closedError, HotlaneError } from '../../base/errors.js'
import type { VoteRequest } from '../stores/store.js'
import { unreachable } from '../shared/attempt.js'
import type { Quorum, VoteCount } from '../shared/quorum.js'

const MAX_RETRY_MS = 100

/**
 * The record of what `once` has run. A success is stored on a majority before its lock is released, and the next
 * holder asks a majority, so it meets a node that knows. One such node is proof, since nothing else is ever stored.
 */
export class Successes {
  readonly #quorum: Quorum
  readonly #timeoutMs: number
  #closed = false

  /** A vote that too few answer is repeated for `timeoutMs`. */
  constructor(quorum: Quorum, timeoutMs: number) {
    this.#quorum = quorum
    this.#timeoutMs = timeoutMs
  }

  async recall(key: string): Promise<boolean> {
    const request: VoteRequest = { op: 'recall', keys: [key], part: 'done', value: '' }
    const { yes } = await this.#vote(request, (votes) => votes.yes > 0 || votes.no >= this.#quorum.size)
    return yes > 0
  }

  async remember(key: string, ttlMs: number): Promise<void> {
    const request: VoteRequest = { op: 'remember', keys: [key], part: 'done', value: '', ttlMs }
    await this.#vote(request, (votes) => votes.yes >= this.#quorum.size)
  }

  close(): void {
    this.#closed = true
  }

  async #vote(request: VoteRequest, settles: (votes: VoteCount) => boolean): Promise<VoteCount> {
    const quorum = this.#quorum
    const { clock } = quorum
    const enough = (votes: VoteCount): boolean => settles(votes) || votes.pending === 0
    const deadline = clock.now() + this.#timeoutMs
    for (let tries = 0; !this.#closed; tries++) {
      const votes = await new Promise<VoteCount>((resolve) => quorum.ask(request, enough, resolve))
      if (settles(votes)) return votes
      const { bug, reason } = unreachable(quorum, votes, 0)
      if (bug || clock.now() >= deadline) throw bug ?? new HotlaneError('NO_QUORUM', reason)
      await clock.sleep(clock.backoffMs(tries, MAX_RETRY_MS))
    }
    throw closedError()
  }
}
