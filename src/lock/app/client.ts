import { Tracer } from '../../base/diagnostics.js'
import { addAbortListener } from 'node:events'
import { invalid, show } from '../../base/check.js'
import type { Duration } from '../../base/duration.js'
import { closedError, HotlaneError } from '../../base/errors.js'
import { Warnings } from '../../base/warnings.js'
import type { Client, ClientContext } from '../../runtime/app/client.js'
import type { Remote } from '../../runtime/app/service-port.js'
import { LockMemory } from '../shared/memory.js'
import type { Acquired, LockCalls, LossNotice } from '../shared/protocol.js'
import { HeldLock, type Lock, nameKeys } from './lock.js'
import { type OnceResult, runOnce } from './once.js'
import {
  type CheckedOptions,
  checkKeys,
  checkLockOptions,
  checkOnceKey,
  checkOnceOptions,
  type LockOptions,
  type OnceOptions,
} from './options.js'
import { OwnVotes } from './own-votes.js'

/** Not re-entrant. Too few reachable nodes is NO_QUORUM, never "busy". */
export interface Locks {
  /** Rejects with LOCK_BUSY once `wait` is up. Several keys are taken all or none. */
  acquire(keys: string | string[], options?: LockOptions): Promise<Lock>
  /** null when somebody else holds it, or is next in line for it. */
  tryAcquire(keys: string | string[], options?: Omit<LockOptions, 'wait'>): Promise<Lock | null>
  /** Always releases. Rejects with LOCK_LOST if the lock was lost during the work. */
  run<T>(keys: string | string[], work: (lock: Lock) => T | Promise<T>, options?: LockOptions): Promise<T>
  /**
   * Runs `work` in one process of the fleet, and remembers its success. The key names one occurrence:
   * 'report:2026-12-01'. A caller that arrives meanwhile waits, and takes over if the first one throws or dies.
   * `ran: false` means that it has succeeded; an expired `wait` is LOCK_BUSY. `wait` and `maxHold` default to no limit.
   */
  once<T>(
    key: string,
    work: (lock: Lock) => T | Promise<T>,
    options?: Omit<LockOptions, 'permits'> & {
      /** How long a success is remembered. Default '24h'. */
      remember?: Duration
    },
  ): Promise<{ ran: true; value: T } | { ran: false }>
}

/** One thread's locks. */
export class LockClient implements Client {
  readonly locks: Locks = {
    acquire: (keys, options) => this.#acquire(keys, options, false),
    tryAcquire: async (given, options) => {
      const keys = checkKeys(given)
      return this.#tracer.call('tryAcquire', keys, () => this.#request(keys, this.#check(keys, options, false), false))
    },
    run: (keys, work, options) => this.#run(keys, work, options),
    once: (key, work, options) => this.#once(key, work, options),
  }
  readonly #context: ClientContext
  readonly #tracer: Tracer
  readonly #service: Remote<LockCalls>
  readonly #memory: LockMemory
  readonly #votes: OwnVotes
  readonly #warnings: Warnings
  /** For each lock, what tells it that it is lost. */
  readonly #held = new Map<number, (reason: string) => void>()
  #lastId = 0

  constructor(context: ClientContext, memory: SharedArrayBuffer, isData: (key: string) => boolean) {
    this.#context = context
    this.#tracer = new Tracer('lock', undefined, context.latencies)
    this.#memory = new LockMemory(memory)
    this.#warnings = new Warnings(context.report)
    this.#service = context.port.open<LockCalls, LossNotice>('locks', ([id, reason]) => this.#held.get(id)?.(reason))
    this.#votes = new OwnVotes(context, this.#service, this.#memory, isData)
  }

  close(): void {
    this.#votes.closed = true
    for (const lose of this.#held.values()) lose('the engine was closed')
    // What is left belongs to `run`. A thread that detaches keeps its port while this call is open.
    if (this.#held.size > 0) this.#service.call('leave', [...this.#held.keys()]).catch(this.#warnings.failed)
  }

  #check(keys: string[], options: LockOptions | undefined, mayWait: boolean): CheckedOptions {
    const checked = checkLockOptions(keys, options, mayWait)
    if (checked.renewForMs === 0 && options?.maxHold !== undefined) {
      this.#warnings.once('maxHold', 'has no effect with renew: false, since the lock ends with its ttl')
    }
    return checked
  }

  async #acquire(given: string | string[], options: LockOptions | undefined, scoped: boolean): Promise<HeldLock> {
    const keys = checkKeys(given)
    const checked = this.#check(keys, options, true)
    return await this.#tracer.call('acquire', keys, async () => {
      const lock = await this.#request(keys, checked, scoped)
      if (lock) return lock
      const { permits, waitMs } = checked
      const what =
        permits === 1 ? `the lock on ${nameKeys(keys)} was` : `the ${permits} permits of ${nameKeys(keys)} were`
      throw new HotlaneError('LOCK_BUSY', `${what} still taken after ${waitMs} ms`)
    })
  }

  async #run<T>(keys: string | string[], work: (lock: Lock) => T | Promise<T>, options?: LockOptions): Promise<T> {
    checkWork(work)
    const lock = await this.#acquire(keys, options, true)
    let result: T
    try {
      result = await work(lock)
    } catch (cause) {
      await lock.release()
      const loss = HeldLock.lossOf(lock)
      throw loss && loss !== cause ? new HotlaneError('LOCK_LOST', loss.message, { cause }) : cause
    }
    await lock.release()
    const loss = HeldLock.lossOf(lock)
    if (loss) throw loss
    return result
  }

  async #once<T>(key: string, work: (lock: Lock) => T | Promise<T>, given?: OnceOptions): Promise<OnceResult<T>> {
    checkOnceKey(key)
    checkWork(work)
    const [rememberMs, options] = checkOnceOptions(given)
    return runOnce(key, work, {
      run: (locked) => this.#run(key, locked, options),
      recall: () => this.#service.call('recall', key),
      remember: () => this.#service.call('remember', key, rememberMs),
    })
  }

  async #request(keys: string[], options: CheckedOptions, scoped: boolean): Promise<HeldLock | null> {
    const { ttlMs, waitMs, renewForMs, signal, permits } = options
    this.#context.assertOpen()
    signal?.throwIfAborted()
    const id = ++this.#lastId
    const call = this.#votes.acquire([id, keys, ttlMs, waitMs, renewForMs, scoped, permits], signal)
    const acquired = await (signal ? this.#cancellable(call, id, signal) : call)
    if (this.#votes.closed) {
      void this.#release(id)
      throw closedError()
    }
    if (!acquired) return null
    const [cell, fence, permit] = acquired
    const lock = new HeldLock(keys, fence, permit, {
      remainingMs: () => Math.max(0, Math.floor(this.#memory.deadline(cell) - this.#context.clock.now())),
      extend: (ms) => {
        this.#votes.handOver(id)
        return this.#service.call('extend', id, ms)
      },
      release: () => this.#release(id),
    })
    this.#held.set(id, (reason) => HeldLock.lose(lock, reason, scoped))
    // This thread may have been too busy to hear of the grant in time.
    lock.assertHeld()
    return lock
  }

  /** Letting go never rejects. A closed engine's locks run out; anything else is worth hearing of. */
  #release(id: number): Promise<boolean | undefined> {
    this.#held.delete(id)
    return this.#votes.release(id).catch(this.#warnings.failed)
  }

  /** The release ends the wait, or the hold if the grant is already on its way. */
  #cancellable(call: Promise<Acquired | null>, id: number, signal: AbortSignal): Promise<Acquired | null> {
    return new Promise((resolve, reject) => {
      const listening = addAbortListener(signal, () => {
        void this.#release(id)
        reject(signal.reason)
      })
      const stop = (): void => listening[Symbol.dispose]()
      call.then(stop, stop)
      call.then(resolve, reject)
    })
  }
}

function checkWork(work: unknown): void {
  if (typeof work !== 'function') throw invalid('work', `expected a function, got ${show(work)}`)
}
