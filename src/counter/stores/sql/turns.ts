import type { Clock } from '../../../base/clock.js'
import { deferred } from '../../../base/deferred.js'
import type { Database } from '../../../sql/database.js'
import type { Link } from '../../../sql/link.js'

type Kind = 'write' | 'read'
type Task<T> = (link: Link) => Promise<T>

interface Spare {
  run: (task: Task<void>) => Promise<void>
  busy: boolean
  usedAt: number
}

/** A task that has had a shared connection for this long holds the others up. */
const HOGGING_MS = 250
const POLL_MS = 20
const SPARES = 3
/** A spare that was used this recently is still connected, so a task takes it without waiting for `HOGGING_MS`. */
const WARM_MS = 5000

/**
 * Gives tables their turns on an engine's connections. The tasks of one queue run in order. All queues share one connection
 * for writes and one for reads, until a table that is locked or slow keeps it: the others then go on over a spare one.
 */
export class Turns {
  readonly #database: Database
  readonly #clock: Clock
  readonly #queues = { write: new Map<unknown, Promise<unknown>>(), read: new Map<unknown, Promise<unknown>>() }
  /** For each shared connection: the tasks that have it or wait for it, and since when one has had it. */
  readonly #shared = { write: { tasks: 0, since: Infinity }, read: { tasks: 0, since: Infinity } }
  readonly #spares: Spare[]

  constructor(database: Database, clock: Clock) {
    this.#database = database
    this.#clock = clock
    this.#spares = Array.from({ length: SPARES }, () => ({ run: database.spare(), busy: false, usedAt: -Infinity }))
  }

  run<T>(kind: Kind, queue: unknown, task: Task<T>): Promise<T> {
    const queues = this.#queues[kind]
    const done = (queues.get(queue) ?? Promise.resolve()).then(() => this.#place(kind, task))
    const leave = (): unknown => queues.get(queue) === last && queues.delete(queue)
    const last: Promise<unknown> = done.then(leave, leave)
    queues.set(queue, last)
    return done
  }

  /** Runs the task on whichever connection is there for it first. */
  #place<T>(kind: Kind, task: Task<T>): Promise<T> {
    const [shared, { promise, resolve, reject }] = [this.#shared[kind], deferred<T>()]
    let isPlaced = false
    const start = async (link: Link): Promise<void> => {
      if (isPlaced) return
      isPlaced = true
      await task(link).then(resolve, reject)
    }
    const share = async (link: Link): Promise<void> => {
      shared.since = this.#clock.now()
      await start(link)
      shared.since = Infinity
    }
    const mustWait = shared.tasks++ > 0
    void this.#database[kind](share)
      .catch((error: Error) => {
        if (!isPlaced) reject(error)
        isPlaced = true
      })
      .finally(() => shared.tasks--)
    if (mustWait) void this.#sidestep(shared, () => isPlaced, start)
    return promise
  }

  async #sidestep(shared: { since: number }, isPlaced: () => boolean, start: Task<void>): Promise<void> {
    const clock = this.#clock
    for (; !isPlaced(); await clock.sleep(POLL_MS)) {
      const spare = this.#spares.find(({ busy }) => !busy)
      const heldMs = clock.now() - shared.since
      if (!spare || heldMs < (clock.now() - spare.usedAt < WARM_MS ? 0 : HOGGING_MS)) continue
      spare.busy = true
      // If the server turns one more connection away, the task still has its place at the shared one.
      await spare.run(start).then(
        () => (spare.usedAt = clock.now()),
        () => {},
      )
      spare.busy = false
    }
  }
}
