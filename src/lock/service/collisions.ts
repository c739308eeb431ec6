import { invalid, show } from '../../base/check.js'
import type { HotlaneError } from '../../base/errors.js'
import { INTEGER, type LockStore } from '../stores/store.js'
import type { Failure } from './claim.js'

/** The counter and the id whose total a key is, or would be. */
export interface KeyOwner {
  readonly counter: string
  readonly id: string
  /** Whether its totals have an expiry. */
  readonly expires: boolean
}

/** The keys in which the engine's store keeps the application's data. */
export interface DataKeys {
  /** Goes by this process's definitions, and is cheap. */
  ownerOf(key: string): KeyOwner | undefined
  /** Goes by other processes' too. */
  anyOwnerOf(key: string): Promise<KeyOwner | undefined>
}

const REMEDY = "give the lock a key of its own, such as one that starts with 'lock:'"

/** Tells a key that holds data, for which no wait would end, from one that holds somebody's lock. */
export class Collisions {
  readonly #store: LockStore
  readonly #data: DataKeys | undefined
  readonly #report: (error: unknown) => void
  /** The counters that a key has fitted. */
  readonly #named = new Set<string>()

  /** `data` is undefined where the locks have servers of their own. */
  constructor(store: LockStore, data: DataKeys | undefined, report: (error: unknown) => void) {
    this.#store = store
    this.#data = data
    this.#report = report
  }

  /** Warns, once for each counter, of a key in which it may come to count. */
  checkFit(keys: readonly string[]): void {
    for (const key of keys) {
      const owner = this.#data?.ownerOf(key)
      if (!owner || this.#named.has(owner.counter)) continue
      this.#named.add(owner.counter)
      this.#report(invalid('keys', `${clash(key, owner)}, so on Redis each would block the other; ${REMEDY}`))
    }
  }

  /** Whether a failure is worth the round trip of `examine`. */
  suspects(failure: Failure): boolean {
    if (failure.kind === 'taken') return INTEGER.test(failure.by ?? '')
    return failure.kind === 'unreachable' && failure.reason.includes('WRONGTYPE')
  }

  /** Calls `done` with an error if one of the keys holds data. */
  examine(keys: readonly string[], done: (error: Error | undefined) => void): void {
    this.#find(keys).then(done, done).catch(this.#report)
  }

  async #find(keys: readonly string[]): Promise<HotlaneError | undefined> {
    for (const { key, kind } of await this.#store.occupants(keys)) {
      if (kind === 'another type') {
        return invalid('keys', `the lock key ${show(key)} holds a value that is no string (WRONGTYPE); ${REMEDY}`)
      }
      const owner = await this.#data?.anyOwnerOf(key)
      // Some libraries' locks are numbers too, but they expire.
      if (kind === 'expiring integer' && !owner?.expires) continue
      const problem = owner
        ? `${clash(key, owner)}, which has been counted`
        : `the lock key ${show(key)} holds a number that never expires, such as a counter's total`
      return invalid('keys', `${problem}; ${REMEDY}`)
    }
    return undefined
  }
}

function clash(key: string, { counter, id }: KeyOwner): string {
  return `the lock key ${show(key)} is also the key of the counter ${show(counter)} for the id ${show(id)}`
}
