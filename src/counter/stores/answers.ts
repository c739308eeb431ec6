import type { HotlaneError } from '../../base/errors.js'
import { parseDelta, plus } from '../../base/count.js'
import { Answer } from './store.js'
import type { Action } from '../../delivery/batch.js'

/** Of the writes that turn out to meet shards, only an increment without bounds goes ahead. */
export function tookEffect(action: Action, answer: string | HotlaneError): boolean {
  if (typeof answer !== 'string') return false
  return answer[0] === Answer.YES || (answer[0] === Answer.SHARDED && action.kind === 'incr' && !action.bounds)
}

/**
 * Which of the store's answers belongs to which command. Increments of one id that stand together are sent
 * as their sum, so a hot id costs one write per batch, and each gets the total it would have had in its turn.
 */
export class Answers {
  /** Per command: the place of its answer, and its amount if it joined an earlier one there. */
  readonly #places: number[] = []
  readonly #joinedBy: number[] = []
  #count = 0

  /** The next command has an answer of its own. Returns its place. */
  expect(): number {
    this.join(this.#count, 0)
    return this.#count++
  }

  join(place: number, by: number): void {
    this.#places.push(place)
    this.#joinedBy.push(by)
  }

  /** One answer for each command, in order. */
  spread(fromStore: readonly string[]): readonly string[] {
    if (this.#count === this.#places.length) return fromStore
    const latest = [...fromStore]
    const answers = this.#places.map(() => '')
    for (let i = answers.length - 1; i >= 0; i--) {
      const place = this.#places[i]
      const answer = (answers[i] = latest[place])
      const total = this.#joinedBy[i] !== 0 && answer[0] === Answer.YES && parseDelta(answer.slice(1))
      // Lua has rounded a total past 2^53, so nothing exact follows from one.
      if (typeof total === 'number') latest[place] = Answer.YES + plus(total, -this.#joinedBy[i])
    }
    return answers
  }
}
