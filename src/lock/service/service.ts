import { threadId, Worker } from 'node:worker_threads'
import { closedError, hasCode, HotlaneError } from '../../base/errors.js'
import type { Service, ServiceContext } from '../../runtime/service/service.js'
import type { Thread } from '../../runtime/shared/contract.js'
import { OWNER_SEAT } from '../../runtime/shared/control.js'
import { Deadlines, MAX_LOCKS } from '../shared/deadlines.js'
import type { Acquired, LockCalls, LockStats } from '../shared/protocol.js'
import type { LockSettings } from '../shared/settings.js'
import type { LockStore } from '../stores/store.js'
import { Contender, type Contention, type LockContext } from './contender.js'
import { Pacer } from './pacer.js'
import { PermitContender } from './permit-contender.js'
import { PollThrottle } from './poll-throttle.js'
import { Quorum } from './quorum.js'
import { LockRequest } from './request.js'
import { Semaphore } from './semaphore.js'
import { type DataKeys, SetupChecks } from './setup-checks.js'
import { Successes } from './successes.js'

/** More would spend their nodes' time in a buffer. Renewals and releases do not count, and never wait for room. */
const MAX_ATTEMPTS_IN_FLIGHT = 256
/** How long closing waits for the work of `run` to end. It is short, since that work may itself await the closing. */
const WORK_GRACE_MS = 1000

/** Knows which thread waits for or holds what. */
export class LockService implements Service {
  readonly calls: LockCalls = {
    acquire: (...args) => this.#paced(args[0], () => this.#acquire(...args)),
    extend: (thread, id, ttlMs) => this.#paced(thread, () => this.#extend(thread, id, ttlMs)),
    release: (thread, id) => this.#paced(thread, () => this.#release(thread, id)),
    leave: (thread, ids) => this.#leave(thread, ids),
    recall: (thread, key) => this.#paced(thread, () => this.#successes.recall(key)),
    remember: (thread, key, ttlMs) => this.#paced(thread, () => this.#successes.remember(key, ttlMs)),
  }
  readonly #store: LockStore
  readonly #context: LockContext
  readonly #successes: Successes
  readonly #processId: string
  readonly #pacers = new WeakMap<Thread, Pacer>()
  readonly #requests = new Map<Thread, Map<number, LockRequest>>()
  readonly #contendersByKeys = new Map<string, Contention>()
  readonly #contendersById = new Map<string, Contention>()
  readonly #freeCells: number[] = []
  #cellsUsed = 0
  #contenderCount = 0
  #opening: Promise<void> | undefined
  #opened = false
  #closed = false

  constructor(
    context: ServiceContext,
    store: LockStore,
    memory: SharedArrayBuffer,
    settings: LockSettings,
    data: DataKeys | undefined,
  ) {
    const wake = (message: string): void => {
      const [id, permit] = message.split(' ')
      this.#contendersById.get(id)?.wake(permit === undefined ? undefined : Number(permit))
    }
    this.#store = store
    this.#processId = context.clock.uniqueId()
    this.#context = {
      ...context,
      quorum: new Quorum(store.nodes, settings, context.clock),
      inFlight: new Semaphore(MAX_ATTEMPTS_IN_FLIGHT),
      throttle: new PollThrottle(),
      checks: new SetupChecks(context, store.nodes, settings.restartGuardMs, data),
      deadlines: new Deadlines(memory),
      counts: { held: 0, waiting: 0, acquired: 0, busy: 0, noQuorum: 0, lost: 0, extended: 0, writeBacks: 0 },
      listen: () => store.listen(this.#processId, wake),
      retire: ({ id, keys, permits }) => {
        this.#contendersByKeys.delete(nameOf(keys, permits))
        this.#contendersById.delete(id)
      },
    }
    this.#successes = new Successes(this.#context.quorum, context.timeoutMs)
  }

  /** Connects. The first call for a lock does so too. */
  open(): Promise<void> {
    return (this.#opening ??= this.#store.open().then(() => void (this.#opened = true)))
  }

  /** Rejects if `locks.nodes` names one server twice. */
  async ready(): Promise<void> {
    await this.#opening
    this.#store.check([])
  }

  stats(): LockStats {
    const { nodes } = this.#store
    return { ...this.#context.counts, nodes: nodes.length, votingNodes: nodes.filter(({ votes }) => votes).length }
  }

  threadGone(thread: Thread): void {
    const own = [...(this.#requests.get(thread) ?? [])]
    // Newest first: a release would otherwise pass the lock to a waiter that is about to go too.
    for (const [id, request] of own.reverse()) {
      if (!request.working || !request.outlastsThread) this.#drop(thread, id)
    }
    if (this.#requests.get(thread)?.size === 0) this.#requests.delete(thread)
  }

  async exit(timeoutMs: number, final: boolean): Promise<void> {
    if (!final) return
    const reason = 'the process is ending'
    const working = this.#windUp(reason).filter(({ seat }) => seat === OWNER_SEAT)
    // The exiting thread never runs again, but it may have given its work to one that still does.
    if (working.length > 0 && !hadOtherThreads()) for (const request of working) request.lose(reason)
    await this.#settled(timeoutMs)
  }

  async close(): Promise<void> {
    await this.#workEnded(this.#windUp('the engine was closed'))
    await this.#settled(Infinity)
    this.#successes.close()
    this.#store.close()
  }

  /** Each thread has a pacer of its own, so that its burst does not delay another's calls. */
  #paced<T>(thread: Thread, call: () => Promise<T>): Promise<T> {
    if (!this.#pacers.has(thread)) this.#pacers.set(thread, new Pacer(this.#context.clock))
    return this.#pacers.get(thread)!.run(call)
  }

  async #acquire(
    ...[thread, id, keys, ttlMs, waitMs, renewForMs, scoped, permits]: Parameters<LockCalls['acquire']>
  ): Promise<Acquired | null> {
    if (this.#closed || thread.gone) throw closedError()
    const cell = this.#freeCells.pop() ?? (this.#cellsUsed < MAX_LOCKS ? this.#cellsUsed++ : undefined)
    if (cell === undefined) {
      throw new HotlaneError('FULL', `${MAX_LOCKS} locks are held or awaited in this process; release some first`)
    }
    const onLoss = (reason: string): void => {
      if (!thread.gone) thread.notify('locks', [id, reason])
      else if (!request.working) this.#drop(thread, id)
    }
    const call = { seat: thread.seat, cell, ttlMs, waitMs, renewForMs, scoped }
    const request = new LockRequest(this.#context, call, onLoss)
    const own = this.#requests.get(thread) ?? new Map<number, LockRequest>()
    this.#requests.set(thread, own.set(id, request))
    let acquired: Acquired | null = null
    try {
      if (!this.#opened) await Promise.race([this.open(), request.outcome.promise])
      this.#store.check(keys)
      this.#context.checks.checkTtl(ttlMs)
      this.#context.checks.checkKeys(keys)
      if (request.waiting) request.join(this.#contenderFor(keys, permits))
      return (acquired = await request.outcome.promise)
    } catch (error) {
      // The votes may have been the first to show that the store is sharded.
      if (hasCode(error, 'NO_QUORUM')) this.#store.check(keys)
      throw error
    } finally {
      if (!acquired) this.#drop(thread, id)
    }
  }

  async #extend(thread: Thread, id: number, ttlMs: number): Promise<boolean> {
    this.#context.checks.checkTtl(ttlMs)
    return this.#requests.get(thread)?.get(id)?.extend(ttlMs) ?? false
  }

  async #release(thread: Thread, id: number): Promise<boolean> {
    const own = this.#requests.get(thread)
    const request = own?.get(id)
    if (!own || !request) return false
    own.delete(id)
    if (own.size === 0 && thread.gone) this.#requests.delete(thread)
    this.#freeCells.push(request.cell)
    return request.release()
  }

  #drop(thread: Thread, id: number): void {
    this.#release(thread, id).catch(this.#context.report)
  }

  /** Not paced: it has to come before `threadGone`. */
  #leave(thread: Thread, ids: number[]): Promise<void> {
    const working = ids.flatMap((id) => this.#requests.get(thread)?.get(id) ?? [])
    for (const request of working) {
      request.outlastsThread = true
      request.interrupt('the engine was closed')
    }
    return this.#workEnded(working)
  }

  #contenderFor(keys: string[], permits: number): Contention {
    const name = nameOf(keys, permits)
    let contender = this.#contendersByKeys.get(name)
    if (!contender) {
      const id = `${this.#processId}:${++this.#contenderCount}`
      contender =
        permits === 1 ? new Contender(id, keys, this.#context) : new PermitContender(id, keys, permits, this.#context)
      this.#contendersByKeys.set(name, contender)
      this.#contendersById.set(contender.id, contender)
    }
    return contender
  }

  /**
   * Ends every wait and all renewal, and returns the locks of `run`, which keep their keys while their work goes on.
   * Of the others, another thread's are left to run out, since it may be in the middle of its work too.
   */
  #windUp(reason: string): LockRequest[] {
    this.#closed = true
    const all = [...this.#requests.values()].flatMap((own) => [...own.values()])
    for (const request of all) if (request.waiting) request.fail(closedError())
    for (const request of all) {
      if (request.working) request.interrupt(reason)
      else if (request.seat === OWNER_SEAT) request.lose(reason)
      else request.abandon(reason)
    }
    return all.filter(({ working }) => working)
  }

  /** Gives releases that are under way their time. */
  async #settled(timeoutMs: number): Promise<void> {
    const idle = (): boolean => this.#context.inFlight.empty && !this.#store.nodes.some(({ busy }) => busy)
    await this.#context.clock.until(idle, Math.min(timeoutMs, this.#context.quorum.settings.nodeTimeoutMs))
  }

  async #workEnded(requests: LockRequest[]): Promise<void> {
    await this.#context.clock.until(() => !requests.some(({ working }) => working), WORK_GRACE_MS)
  }
}

function nameOf(keys: readonly string[], permits: number): string {
  return permits + JSON.stringify(keys)
}

/**
 * Whether the process has ever had a thread besides the main one and this service thread. Node has no list of
 * threads, but numbers them in order of birth, so a new one's id tells. That costs milliseconds.
 */
function hadOtherThreads(): boolean {
  if (threadId !== 1) return true
  const probe = new Worker('', { eval: true })
  const others = probe.threadId !== 2
  void probe.terminate()
  return others
}
