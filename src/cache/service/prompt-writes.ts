import { HotlaneError } from '../../base/errors.js'
import type { CacheParams } from '../shared/protocol.js'
import type { CacheStore } from '../stores/store.js'

/** Past this many writes that nobody waits for, an outage refuses further ones outright. */
const MAX_ABANDONED = 100_000

export interface PromptWrite<T> {
  keys: readonly string[]
  scopes: readonly string[]
  send: () => Promise<T>
  /** What is sent instead while the store is away. It voids the old value, and holds no new one in memory. */
  invalidate?: () => Promise<unknown>
  /** Drops this process's copies. */
  forget: () => void
}

/** Lets the callers of a cache with `waitForStore: false` go once the store is away. Their writes go on without them. */
export class PromptWrites {
  readonly #store: CacheStore
  readonly #checks = new Set<() => void>()
  #abandoned = 0

  constructor(store: CacheStore) {
    this.#store = store
  }

  run<T>({ waitForStore }: CacheParams, write: PromptWrite<T>): Promise<T> {
    if (waitForStore) return write.send()
    const outage = this.#store.outage(write.keys, write.scopes)
    if (!outage) return this.#watch(write)
    write.forget()
    if (this.#abandoned < MAX_ABANDONED) this.#abandon((write.invalidate ?? write.send)())
    return Promise.reject(outage)
  }

  tick(): void {
    for (const check of this.#checks) check()
  }

  #watch<T>({ keys, scopes, send, forget }: PromptWrite<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const check = (): void => {
        const outage = this.#store.outage(keys, scopes)
        if (!outage) return
        this.#checks.delete(check)
        forget()
        reject(new HotlaneError('OUTCOME_UNKNOWN', outage.message))
      }
      this.#checks.add(check)
      void send()
        .then(resolve, reject)
        .then(() => this.#checks.delete(check))
    })
  }

  /** Its caller has been told that the write failed. */
  #abandon(write: Promise<unknown>): void {
    this.#abandoned++
    const ended = (): void => void this.#abandoned--
    write.then(ended, ended)
  }
}
