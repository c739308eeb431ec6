import { closedError } from '../../../base/errors.js'
import { type ClientOptions, RedisClient } from '../../../redis/client.js'
import type { Request } from '../../../redis/script.js'
import type { Target } from '../../../redis/shared/target.js'

/** An entry larger than this takes over a second on a link of 1 Mbit/s. */
export const LARGE_BYTES: number = 128 * 1024

/** Connections for large entries alone, so that nothing else waits behind one. The first such entry opens them. */
export class BulkClient {
  readonly #target: Target
  readonly #options: ClientOptions
  #opening: Promise<RedisClient> | undefined
  #closed = false

  constructor(target: Target, options: ClientOptions) {
    this.#target = target
    this.#options = options
  }

  /** As `RedisClient.send`, which waits for as long as bytes move. */
  async send(slot: number, request: Request, repeatable: boolean): Promise<unknown> {
    if (this.#closed) throw closedError()
    const client = await (this.#opening ??= this.#open())
    return client.send(slot, request, { repeatable })
  }

  close(): void {
    this.#closed = true
    // Whoever sent has been told of a failure to open.
    this.#opening?.then(
      (client) => client.close(),
      () => {},
    )
  }

  #open(): Promise<RedisClient> {
    return RedisClient.open(this.#target, this.#options).catch((error: unknown) => {
      this.#opening = undefined
      throw error
    })
  }
}
