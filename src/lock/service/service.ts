import { threadId, Worker } from 'node:worker_threads'
import { closedError, hasCode, HotlaneError } from '../../base/errors.js'
import type { Service, ServiceContext } from '../../runtime/service/service.js'
import type { Thread } from '../../runtime/shared/contract.js'
import { OWNER_SEAT } from '../../runtime/shared/control.js'
import { entryOf, LockMemory, MAX_LOCKS, Phase } from '../shared/memory.js'
import type { Acquired, LockCall, LockCalls, LockStats, LossNotice } from '../shared/protocol.js'
import type { LockSettings } from '../shared/settings.js'
import type { LockStore } from '../stores/store.js'
import { Adopter } from './adopter.js'
import { Contender, type LockContext } from './contender.js'
import { Pacer } from './pacer.js'
import { PollThrottle } from './poll-throttle.js'
import { Quorum } from '../shared/quorum.js'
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
    acquire: (thread, ...call) => this.#paced(thread, () => this.#acquire(thread, call)),
    extend: (thread, id, ttlMs) => this.#paced(thread, () => this.#extend(thread, id, ttlMs)),
    release: (thread, id) => this.#paced(thread, () => this.#release(thread, id)),
    leave: (thread, ids) => this.#leave(thread, ids),
    recall: (thread, key) => this.#paced(thread, () => this.#successes.recall(key)),
    remember: (thread, key, ttlMs) => this.#paced(thread, () => this.#successes.remember(key, ttlMs)),
    enrol: (thread) => (this.#store.remote ? [this.#context.quorum.settings, this.#adopter.enrol(thread)] : undefined),
    watch: () => this.#adopter.watch(),
    adopt: (_, entry) => this.#adopter.visit(entry),
    free: (_, keys, value) => this.#adopter.free(keys, value),
  }
  readonly #store: LockStore
  readonly #context: LockContext
  readonly #successes: Successes
  readonly #adopter: Adopter
  readonly #processId: string
  readonly #pacers = new WeakMap<Thread, Pacer>()
  readonly #requests = new Map<Thread, Map<number, LockRequest>>()
  readonly #contendersByKeys = new Map<string, Contender>()
  readonly #contendersById = new Map<string, Contender>()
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
      memory: new LockMemory(memory),
      counts: { held: 0, waiting: 0, busy: 0, noQuorum: 0, extended: 0 },
      listen: () => store.listen(this.#processId, wake),
      retire: (contender) => {
        if (!this.#contendersById.delete(contender.id)) return
        this.#contendersByKeys.delete(nameOf(contender.keys, contender.permits))
        this.#context.memory.want(contender.keys, -1)
        this.#context.throttle.leave(contender)
      },
    }
    this.#adopter = new Adopter(this.#context, (...found) => this.#adopt(...found))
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
    const { counts, memory } = this.#context
    return {
      ...counts,
      ...memory.totals(),
      held: counts.held + this.#adopter.entries(Phase.HELD).length,
      nodes: nodes.length,
      votingNodes: nodes.filter(({ votes }) => votes).length,
    }
  }

  threadGone(thread: Thread): void {
    this.#adopter.visitAll(thread.seat)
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

  async #acquire(thread: Thread<LossNotice>, call: LockCall): Promise<Acquired | null> {
    const [id, keys, ttlMs, , , , permits] = call
    if (this.#closed || thread.gone) throw closedError()
    const cell = this.#freeCells.pop() ?? (this.#cellsUsed < MAX_LOCKS ? this.#cellsUsed++ : undefined)
    if (cell === undefined) {
      throw new HotlaneError('FULL', `${MAX_LOCKS} locks are held or awaited in this process; release some first`)
    }
    const request = this.#newRequest(thread, cell, call)
    let acquired: Acquired | null = null
    try {
      if (!this.#opened) await Promise.race([this.open(), request.outcome.promise])
      this.#store.check(keys)
      this.#context.checks.checkTtl(ttlMs)
      this.#context.checks.checkKeys(keys)
      if (request.waiting) {
        // The contender comes first, so that no lone caller gets in as the entry is freed.
        const contender = this.#contenderFor(keys, permits)
        for (const key of keys) this.#adopter.visit(entryOf(key))
        request.join(contender)
      }
      return (acquired = await request.outcome.promise)
    } catch (error) {
      // The votes may have been the first to show that the store is sharded.
      if (hasCode(error, 'NO_QUORUM')) this.#store.check(keys)
      throw error
    } finally {
      if (!acquired) this.#drop(thread, id)
    }
  }

  #newRequest(thread: Thread<LossNotice>, cell: number, call: LockCall): LockRequest {
    const [id] = call
    const request = new LockRequest(this.#context, thread.seat, cell, call, (reason) => {
      if (!thread.gone) thread.notify('locks', [id, reason])
      else if (!request.working) this.#drop(thread, id)
    })
    this.#requests.set(thread, (this.#requests.get(thread) ?? new Map<number, LockRequest>()).set(id, request))
    return request
  }

  #adopt(thread: Thread<LossNotice>, call: LockCall, entry: number, value: string): void {
    const { memory } = this.#context
    const [cell, keys] = [MAX_LOCKS + entry, call[1]]
    const contender = this.#contenderFor(keys, 1)
    const attempt = contender.adopt(value, memory.deadline(cell))
    this.#newRequest(thread, cell, call).hold(contender, attempt, memory.enteredAt(entry))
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
    // This writes the cell for the last time.
    const released = request.release()
    if (request.cell < MAX_LOCKS) this.#freeCells.push(request.cell)
    else this.#context.memory.move(request.cell - MAX_LOCKS, thread.seat, Phase.ADOPTED, Phase.FREE)
    return released
  }

  #drop(thread: Thread, id: number): void {
    this.#release(thread, id).catch(this.#context.report)
  }

  /** Not paced: it has to come before `threadGone`. */
  #leave(thread: Thread, ids: number[]): Promise<void> {
    this.#adopter.visitAll()
    const working = ids.flatMap((id) => this.#requests.get(thread)?.get(id) ?? [])
    for (const request of working) {
      request.outlastsThread = true
      request.interrupt('the engine was closed')
    }
    return this.#workEnded(working)
  }

  #contenderFor(keys: string[], permits: number): Contender {
    const name = nameOf(keys, permits)
    let contender = this.#contendersByKeys.get(name)
    if (!contender) {
      const id = `${this.#processId}:${++this.#contenderCount}`
      contender = new Contender(id, keys, permits, this.#context)
      this.#context.memory.want(keys, 1)
      this.#context.throttle.enter(contender)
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
    this.#adopter.visitAll(OWNER_SEAT)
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
