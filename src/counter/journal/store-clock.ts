import type { Depot } from '../outbox/outbox.js'

/** The time by which a journal's age is judged. */
export function storeTime(_depot: Depot): Promise<number> {
  return Promise.resolve(Date.now())
}
