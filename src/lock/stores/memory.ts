import type { LockNode, LockStore, Occupant, Request, Vote } from './store.js'
import { LockTable } from './table.js'

/** The embedded store: a quorum of one. */
export class MemoryStore implements LockStore, LockNode {
  readonly nodes = [this]
  readonly voters = 1
  readonly busy = false
  readonly #table: LockTable
  #inbox: (() => void)[] = []

  constructor(wake: (id: string) => void) {
    this.#table = new LockTable(1, (id) => this.#later(() => wake(id)))
  }

  async open(): Promise<void> {}
  check(): void {}
  listen(): void {}
  close(): void {}

  /** Its table holds nothing but locks. */
  async occupants(): Promise<Occupant[]> {
    return []
  }

  obstacle(): undefined {}

  send(request: Request, answer: (vote: Vote) => void): void {
    const vote = this.#table.apply(request, performance.timeOrigin + performance.now())
    this.#later(() => answer(vote))
  }

  #later(action: () => void): void {
    if (this.#inbox.push(action) > 1) return
    setImmediate(() => {
      for (const each of this.#inbox.splice(0)) each()
    })
  }
}
