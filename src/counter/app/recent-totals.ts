import type { LRUCache } from 'lru-cache'
import { lazyLru } from '../../base/libraries.js'
import type { Clock } from '../../base/clock.js'
import { type Id, idText } from '../../base/id.js'

type Answer = { askedAt: number; total: Promise<number> }

const MAX_IDS = 10_000

/** One thread's recent answers for one counter, for reads with `maxAge`. Callers share a read that is under way. */
export class RecentTotals {
  readonly #clock: Clock
  #answers: LRUCache<string, Answer> | undefined

  constructor(clock: Clock) {
    this.#clock = clock
  }

  find(id: string, maxAgeMs: number | undefined): Promise<number> | undefined {
    if (!maxAgeMs) return undefined
    const answer = this.#answers?.get(id)
    return answer && this.#clock.now() - answer.askedAt <= maxAgeMs ? answer.total : undefined
  }

  /** A read without `maxAge` only replaces an older answer, so that the next read cannot be lower than this one. */
  keep(id: string, total: Promise<number>, maxAgeMs: number | undefined): Promise<number> {
    if (!this.wants(id, maxAgeMs)) return total
    const answers = (this.#answers ??= lazyLru<string, Answer>({ max: MAX_IDS })())
    answers.set(id, { askedAt: this.#clock.now(), total })
    total.catch(() => answers.peek(id)?.total === total && answers.delete(id))
    return total
  }

  wants(id: string, maxAgeMs: number | undefined): boolean {
    return Boolean(maxAgeMs) || (this.#answers?.has(id) ?? false)
  }

  forget(id: Id): void {
    this.#answers?.delete(idText(id))
  }
}
