import { show } from '../../base/check.js'
import { Tracer } from '../../base/diagnostics.js'
import type { Duration } from '../../base/duration.js'
import { HotlaneError } from '../../base/errors.js'
import { checkTtl } from './options.js'

export interface Lock extends AsyncDisposable {
  /**
   * Greater than that of every earlier hotlane holder with the same `prefix`. Only a resource that checks it is
   * safe from a paused holder.
   */
  readonly fence: number
  /** Which permit this is, from 0. Compare fences only within one permit. */
  readonly permit: number
  /** Aborts on loss, when this thread next runs its event loop. Its reason is a LOCK_LOST error. */
  readonly signal: AbortSignal
  /** Milliseconds of validity left. Reads shared memory, so it is right inside a long computation. */
  remaining(): number
  /** Throws LOCK_LOST when `remaining()` is 0. */
  assertHeld(): void
  /** Makes the lock last at least `ttl` from now. */
  extend(ttl: Duration): Promise<void>
  /** Prompt, and harmless when repeated or late. */
  release(): Promise<void>
}

/** The service thread's side of one lock. */
interface HeldLockContext {
  remainingMs(): number
  /** Resolves to false if the lock is lost. */
  extend(ttlMs: number): Promise<boolean>
  /** Resolves to true if the lock turned out to be lost. After this call `remainingMs` may be another lock's. */
  release(): Promise<boolean | undefined>
}

const tracer = new Tracer('lock')

export function nameKeys(keys: readonly string[]): string {
  return keys.length === 1 ? show(keys[0]) : `${show(keys[0])} and ${keys.length - 1} more`
}

/** A lock as its holder sees it. Once it has been seen lost it stays lost, even if a renewal was just arriving. */
export class HeldLock implements Lock {
  readonly fence: number
  readonly permit: number
  readonly #keys: readonly string[]
  readonly #context: HeldLockContext
  #loss: HotlaneError | undefined
  #releasing: Promise<void> | undefined
  /** Made on demand, since it costs more than the rest of a lock. */
  #controller: AbortController | undefined

  constructor(keys: readonly string[], fence: number, permit: number, context: HeldLockContext) {
    this.fence = fence
    this.permit = permit
    this.#keys = keys
    this.#context = context
  }

  static lossOf(lock: HeldLock): HotlaneError | undefined {
    return lock.#loss
  }

  /** With `keepKeys` they stay taken until `release`, or the end of their validity. */
  static lose(lock: HeldLock, reason: string, keepKeys: boolean): void {
    if (keepKeys) lock.#interrupt(reason)
    else lock.#lose(reason)
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController()
    if (this.#loss) this.#controller.abort(this.#loss)
    return this.#controller.signal
  }

  remaining(): number {
    if (this.#releasing || this.#loss) return 0
    const remainingMs = this.#context.remainingMs()
    if (remainingMs === 0) this.#lose('it ran out, or could not be renewed')
    return remainingMs
  }

  assertHeld(): void {
    if (this.remaining() > 0) return
    throw this.#loss ?? new HotlaneError('LOCK_LOST', `the lock on ${nameKeys(this.#keys)} has been released`)
  }

  extend(ttl: Duration): Promise<void> {
    return tracer.call('extend', this.#keys, async () => {
      const ttlMs = checkTtl(ttl)
      this.assertHeld()
      if (!(await this.#context.extend(ttlMs)) && !this.#releasing) this.#interrupt('it could not be extended')
      this.assertHeld()
    })
  }

  release(): Promise<void> {
    // Notes a loss that nobody has looked for.
    this.remaining()
    return (this.#releasing ??= tracer.call('release', this.#keys, async () => {
      if (await this.#context.release()) this.#interrupt('its keys were gone from too many nodes')
    }))
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release()
  }

  #lose(reason: string): void {
    if (!this.#releasing) void this.#context.release()
    this.#releasing ??= Promise.resolve()
    this.#interrupt(reason)
  }

  #interrupt(reason: string): void {
    if (this.#loss) return
    this.#loss = new HotlaneError('LOCK_LOST', `the lock on ${nameKeys(this.#keys)} was lost: ${reason}`)
    this.#controller?.abort(this.#loss)
  }
}
