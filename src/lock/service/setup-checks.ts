import { hash } from 'node:crypto'
import { invalid, show } from '../../base/check.js'
import type { Clock } from '../../base/clock.js'
import type { KeyOwner } from '../../base/count.js'
import type { HotlaneError } from '../../base/errors.js'
import { Warnings } from '../../base/warnings.js'
import type { ServiceContext } from '../../runtime/service/service.js'
import { INTEGER, type LockNode, lockValue } from '../stores/store.js'
import type { AttemptFailure } from '../shared/attempt.js'

/** The keys in which the engine's store keeps the application's data. */
export interface DataKeys {
  /** Goes by this process's definitions, and is cheap. */
  ownerOf(key: string): KeyOwner | undefined
  /** Goes by other processes' too. */
  anyOwnerOf(key: string): Promise<KeyOwner | undefined>
}

/** Starts every value that hotlane puts in a lock's key. */
const MARK = 'hl1:'
const REMEDY = "give the lock a key of its own, such as one that starts with 'lock:'"

/** Finds the mistakes that show only while locks are in use, and warns of each once. */
export class SetupChecks {
  readonly #clock: Clock
  readonly #nodes: readonly LockNode[]
  readonly #restartGuardMs: number
  readonly #data: DataKeys | undefined
  readonly #warnings: Warnings
  /** Starts the values of every engine with this one's prefix. */
  readonly #prefixMark: string
  readonly #valueStart: string
  #values = 0

  /** `data` is undefined where the locks have servers of their own. */
  constructor(context: ServiceContext, nodes: readonly LockNode[], restartGuardMs: number, data: DataKeys | undefined) {
    this.#clock = context.clock
    this.#nodes = nodes
    this.#restartGuardMs = restartGuardMs
    this.#data = data
    this.#warnings = new Warnings(context.report)
    this.#prefixMark = `${MARK}${hash('sha1', context.prefix).slice(0, 8)}:`
    this.#valueStart = this.newValueStart()
  }

  newValueStart(): string {
    return `${this.#prefixMark}${this.#clock.uniqueId()}-`
  }

  /** A value for one attempt alone, by which `checkHolder` can tell its prefix and its number of permits. */
  newValue(permits: number = 1): string {
    return lockValue(this.#valueStart, ++this.#values, permits)
  }

  /** Compares a holder with the caller that found it in one of `keys`. */
  checkHolder(value: string, keys: readonly string[], permits: number): void {
    if (!value.startsWith(MARK)) return
    const theirs = Number(/\/(\d+)$/.exec(value)?.[1] ?? 1)
    if (theirs !== permits) {
      this.#warnings.once(
        'permits',
        `${keys.length === 1 ? '' : 'a key taken with '}${show(keys[0])} is asked for with ${permits} here, ` +
          `and held by a caller that gave ${theirs}. Up to ${Math.max(permits, theirs)} can hold it at once; ` +
          'give every caller the same number',
        `${permits} and ${theirs}`,
      )
    }
    // A lock's key has no prefix, but all that goes with it does.
    if (value.startsWith(this.#prefixMark)) return
    this.#warnings.once(
      'prefix',
      'an engine with another prefix takes the same lock. They exclude each other, but share neither ' +
        'fencing tokens nor a queue, and of permits only the first; give them one prefix, or different lock keys',
    )
  }

  checkTtl(ttlMs: number): void {
    if (this.#restartGuardMs === 0 || ttlMs <= this.#restartGuardMs) return
    this.#warnings.once(
      'locks.restartGuard',
      `a restarted node votes again after ${this.#restartGuardMs} ms, while a lock with a ttl of ${ttlMs} ms ` +
        'may still be held; raise it above the longest ttl',
      'any ttl',
    )
  }

  /** Warns, once for each counter, of a key in which it may come to count. */
  checkKeys(keys: readonly string[]): void {
    for (const key of keys) {
      const owner = this.#data?.ownerOf(key)
      if (!owner) continue
      this.#warnings.once(
        'keys',
        `${clash(key, owner)}, so on Redis each would block the other; ${REMEDY}`,
        owner.counter,
      )
    }
  }

  /** Whether a failure is worth the round trip of `findData`. */
  suspectsData(failure: AttemptFailure): boolean {
    if (failure.kind === 'taken') return INTEGER.test(failure.by ?? '')
    return failure.kind === 'unreachable' && failure.reason.includes('WRONGTYPE')
  }

  /** Resolves to an error if one of the keys holds data, for which no wait would end. */
  async findData(keys: readonly string[]): Promise<HotlaneError | undefined> {
    const answers = await Promise.all(keys.map((key) => Promise.all(this.#nodes.map((node) => node.dataIn(key)))))
    for (const [index, key] of keys.entries()) {
      const kinds = answers[index].filter((kind) => kind !== undefined)
      // The other nodes are still a majority.
      if (kinds.length * 2 < this.#nodes.length) continue
      if (kinds[0] === 'another type') {
        return invalid('keys', `the lock key ${show(key)} holds a value that is no string (WRONGTYPE); ${REMEDY}`)
      }
      const owner = await this.#data?.anyOwnerOf(key)
      // Some libraries' locks are numbers too, but they expire.
      if (kinds[0] === 'expiring integer' && !owner?.expires) continue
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
