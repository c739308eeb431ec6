import { randomBytes } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { isDeepStrictEqual } from 'node:util'
import { closedError, HotlaneError } from '../../base/errors.js'
import type { Settings } from '../../engine/shared/settings.js'
import type { Service, ServiceContext } from '../../runtime/service/service.js'
import type { Thread } from '../../runtime/shared/contract.js'
import { OWNER_SEAT } from '../../runtime/shared/control.js'
import { Deadlines, MAX_LOCKS } from '../shared/deadlines.js'
import type { LockStats } from '../shared/stats.js'
import { MemoryStore } from '../stores/memory.js'
import { RedisStore } from '../stores/redis/store.js'
import type { LockStore } from '../stores/store.js'
import { Advice } from './advice.js'
import { systemClock } from './clock.js'
import { Collisions, type DataKeys } from './collisions.js'
import { Contender, type Surroundings } from './contender.js'
import { Crowds } from './crowds.js'
import { Gate } from './gate.js'
import { Pacer } from './pacer.js'
import { Quorum } from './quorum.js'
import { type Grant, type Ledger, Tenure } from './tenure.js'
import { hadOtherThreads } from './threads.js'

/** A lock, by the number that its thread gave it, was lost. The thread answers with `release`. */
export type LossNotice = [id: number, reason: string]

export interface LockCalls {
  /** Resolves to null if the lock stays taken, or if `release` comes first. */
  acquire(
    thread: Thread<LossNotice>,
    id: number,
    keys: string[],
    ttlMs: number,
    waitMs: number,
    renewForMs: number,
    scoped: boolean,
  ): Promise<Grant | null>
  /** Resolves to false if the lock is lost. */
  extend(thread: Thread, id: number, ttlMs: number): Promise<boolean>
  /** Ends a wait or a hold. Resolves to true if the nodes showed that the lock had been lost. */
  release(thread: Thread, id: number): Promise<boolean>
  /** The thread is closing, but runs on. Resolves once these `run` calls have ended, or had their time to. */
  leave(thread: Thread, ids: number[]): Promise<void>
}

/** More would spend their nodes' time in a buffer. Renewals and releases do not count, and never wait for room. */
const MAX_ATTEMPTS_IN_FLIGHT = 256
/** How long closing waits for the work of `run` to end. It is short, since that work may itself await the closing. */
const WORK_GRACE_MS = 1000

/** Keeps the books: which thread waits for or holds what. */
export class LockService implements Service {
  readonly calls: LockCalls = {
    acquire: (...args) => this.#paced(args[0], () => this.#acquire(...args)),
    extend: (thread, id, ttlMs) => this.#paced(thread, () => this.#extend(thread, id, ttlMs)),
    release: (thread, id) => this.#paced(thread, () => this.#release(thread, id)),
    leave: (thread, ids) => this.#leave(thread, ids),
  }
  readonly #context: ServiceContext & { settings: Settings }
  readonly #processId = randomBytes(9).toString('base64url')
  readonly #pacers = new WeakMap<Thread, Pacer>()
  /** Locks whose work may go on after their thread has detached. */
  readonly #outlasting = new WeakSet<Tenure>()
  readonly #store: LockStore
  readonly #around: Surroundings
  readonly #ledger: Ledger
  readonly #tenures = new Map<Thread, Map<number, Tenure>>()
  readonly #contendersByKeys = new Map<string, Contender>()
  readonly #contendersById = new Map<string, Contender>()
  readonly #freeCells: number[] = []
  #cellsUsed = 0
  #contenderCount = 0
  #opening: Promise<void> | undefined
  #opened = false
  #closed = false

  constructor(context: ServiceContext & { settings: Settings }, memory: SharedArrayBuffer, data: DataKeys) {
    const { locks, redis, prefix, timeoutMs } = context.settings
    const nodes = locks.nodes ?? (redis && [redis])
    const wake = (id: string): void => this.#contendersById.get(id)?.wake()
    this.#context = context
    this.#store = nodes
      ? new RedisStore({ ...locks, nodes, prefix, timeoutMs, processId: this.#processId, wake, report: context.report })
      : new MemoryStore(wake)
    const sameStore = locks.nodes?.some((node) => isDeepStrictEqual(node, redis)) ?? true
    this.#around = {
      quorum: new Quorum(this.#store.nodes, locks, systemClock),
      gate: new Gate(MAX_ATTEMPTS_IN_FLIGHT),
      crowds: new Crowds(),
      advice: new Advice(prefix, nodes ? locks.restartGuardMs : 0, context.report),
      collisions: new Collisions(this.#store, sameStore ? data : undefined, context.report),
      timeoutMs,
      listen: () => this.#store.listen(),
      retire: ({ id, keys }) => {
        this.#contendersByKeys.delete(JSON.stringify(keys))
        this.#contendersById.delete(id)
      },
    }
    this.#ledger = {
      quorum: this.#around.quorum,
      deadlines: new Deadlines(memory),
      counts: { held: 0, waiting: 0, acquired: 0, busy: 0, noQuorum: 0, lost: 0, extended: 0, writeBacks: 0 },
    }
    // An application that takes no locks gets no second connection to its Redis, and no warning about it.
    if (locks.nodes) this.#open().catch(context.report)
  }

  /** Rejects if `locks.nodes` names one server twice. */
  async ready(): Promise<void> {
    await this.#opening
    this.#store.check([])
  }

  stats(): LockStats {
    return { ...this.#ledger.counts, nodes: this.#store.nodes.length, votingNodes: this.#store.voters }
  }

  threadGone(thread: Thread): void {
    const own = [...(this.#tenures.get(thread) ?? [])]
    // Newest first: a release would otherwise pass the lock to a waiter that is about to go too.
    for (const [id, tenure] of own.reverse()) {
      if (!tenure.working || !this.#outlasting.has(tenure)) this.#drop(thread, id)
    }
    if (this.#tenures.get(thread)?.size === 0) this.#tenures.delete(thread)
  }

  async exit(timeoutMs: number, final: boolean): Promise<void> {
    if (!final) return
    const working = this.#windUp('the process is ending').filter(({ seat }) => seat === OWNER_SEAT)
    // The exiting thread never runs again, but it may have given its work to one that still does.
    if (working.length > 0 && !hadOtherThreads()) for (const { tenure } of working) tenure.lose('the process is ending')
    await this.#settled(timeoutMs)
  }

  async close(): Promise<void> {
    await workEnded(this.#windUp('the engine was closed').map(({ tenure }) => tenure))
    await this.#settled(Infinity)
    this.#store.close()
  }

  /** Each thread has a pacer of its own, so that its burst does not delay another's calls. */
  #paced<T>(thread: Thread, call: () => Promise<T>): Promise<T> {
    if (!this.#pacers.has(thread)) this.#pacers.set(thread, new Pacer())
    return this.#pacers.get(thread)!.run(call)
  }

  #open(): Promise<void> {
    return (this.#opening ??= this.#store.open().then(() => void (this.#opened = true)))
  }

  async #acquire(
    ...[thread, id, keys, ttlMs, waitMs, renewForMs, scoped]: Parameters<LockCalls['acquire']>
  ): Promise<Grant | null> {
    if (this.#closed || thread.gone) throw closedError()
    const cell = this.#freeCells.pop() ?? (this.#cellsUsed < MAX_LOCKS ? this.#cellsUsed++ : undefined)
    if (cell === undefined) {
      throw new HotlaneError('FULL', `${MAX_LOCKS} locks are held or awaited in this process; release some first`)
    }
    const onLoss = (reason: string): void => {
      if (!thread.gone) thread.notify('locks', [id, reason])
      else if (!tenure.working) this.#drop(thread, id)
    }
    const tenure: Tenure = new Tenure(this.#ledger, cell, { ttlMs, waitMs, renewForMs, scoped }, onLoss)
    const own = this.#tenures.get(thread) ?? new Map<number, Tenure>()
    this.#tenures.set(thread, own.set(id, tenure))
    let grant: Grant | null = null
    try {
      if (!this.#opened) await Promise.race([this.#open(), tenure.outcome])
      this.#store.check(keys)
      this.#around.advice.checkTtl(ttlMs)
      this.#around.collisions.checkFit(keys)
      if (tenure.waiting) tenure.join(this.#contenderFor(keys))
      return (grant = await tenure.outcome)
    } finally {
      if (!grant) this.#drop(thread, id)
    }
  }

  async #extend(thread: Thread, id: number, ttlMs: number): Promise<boolean> {
    this.#around.advice.checkTtl(ttlMs)
    return this.#tenures.get(thread)?.get(id)?.extend(ttlMs) ?? false
  }

  async #release(thread: Thread, id: number): Promise<boolean> {
    const own = this.#tenures.get(thread)
    const tenure = own?.get(id)
    if (!own || !tenure) return false
    own.delete(id)
    if (own.size === 0 && thread.gone) this.#tenures.delete(thread)
    this.#freeCells.push(tenure.cell)
    return tenure.release()
  }

  #drop(thread: Thread, id: number): void {
    this.#release(thread, id).catch(this.#context.report)
  }

  /** Not paced: it has to come before `threadGone`. */
  #leave(thread: Thread, ids: number[]): Promise<void> {
    const working = ids.flatMap((id) => this.#tenures.get(thread)?.get(id) ?? [])
    for (const tenure of working) {
      this.#outlasting.add(tenure)
      tenure.interrupt('the engine was closed')
    }
    return workEnded(working)
  }

  #contenderFor(keys: string[]): Contender {
    const name = JSON.stringify(keys)
    let contender = this.#contendersByKeys.get(name)
    if (!contender) {
      contender = new Contender(`${this.#processId}:${++this.#contenderCount}`, keys, this.#around)
      this.#contendersByKeys.set(name, contender)
      this.#contendersById.set(contender.id, contender)
    }
    return contender
  }

  /**
   * Ends every wait and all renewal, and returns the locks of `run`, which keep their keys while their work goes on.
   * Of the others, another thread's are left to run out, since it may be in the middle of its work too.
   */
  #windUp(reason: string): { seat: number; tenure: Tenure }[] {
    this.#closed = true
    const all = [...this.#tenures].flatMap(([{ seat }, own]) => [...own.values()].map((tenure) => ({ seat, tenure })))
    for (const { tenure } of all) if (tenure.waiting) tenure.fail(closedError())
    for (const { seat, tenure } of all) {
      if (tenure.working) tenure.interrupt(reason)
      else if (seat === OWNER_SEAT) tenure.lose(reason)
      else tenure.abandon(reason)
    }
    return all.filter(({ tenure }) => tenure.working)
  }

  /** Gives releases that are under way their time. */
  async #settled(timeoutMs: number): Promise<void> {
    const deadline = performance.now() + Math.min(timeoutMs, this.#context.settings.locks.nodeTimeoutMs)
    while ((this.#store.busy || !this.#around.gate.empty) && performance.now() < deadline) await sleep(1)
  }
}

async function workEnded(tenures: Tenure[]): Promise<void> {
  const deadline = performance.now() + WORK_GRACE_MS
  for (const tenure of tenures) while (tenure.working && performance.now() < deadline) await sleep(1)
}
