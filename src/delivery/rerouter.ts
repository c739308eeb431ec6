import type { Routes } from './destination.js'
import type { Lane } from './lane.js'

/** What rerouting needs of its outbox. */
interface RouteOwner {
  readonly lanes: ReadonlyMap<number, Lane>
  /** Moves what the lane has not numbered, and that belongs elsewhere, to where it does. */
  sort(lane: Lane): void
}

/**
 * Follows keys from one partition to another. A partition's routes change only while its lane has no open batch, and
 * what the lane holds moves in the same step. So all that the destination lacks of an id is always in one lane, which
 * is what lets a read be exact and an awaited write come after earlier counts.
 */
export class Rerouter {
  readonly #outbox: RouteOwner
  readonly #routes: Routes
  #outdated = new Set<number>()

  constructor(outbox: RouteOwner, routes: Routes) {
    this.#outbox = outbox
    this.#routes = routes
  }

  /** Whether the lane must cut no batch, so that its routes can change. */
  holds(lane: Lane): boolean {
    return this.#outdated.has(lane.partition)
  }

  /** To be called when nodes come or go, or keys move. */
  update(): void {
    this.#outdated = this.#routes.outdated()
    for (const partition of this.#outdated) this.tryRenew(partition)
  }

  tryRenew(partition: number): void {
    const from = this.#outbox.lanes.get(partition)
    if (from?.chain.open.length || !this.#outdated.delete(partition)) return
    this.#routes.renew(partition)
    if (!from) return
    from.chain.revision++
    this.#outbox.sort(from)
  }
}
