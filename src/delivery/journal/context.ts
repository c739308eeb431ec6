import type { Keyspace } from '../../counter/stores/keys.js'
import type { DeliveryContext } from '../destination.js'

/** What a journal asks of the store, besides taking batches. */
export interface JournalStore {
  /** Epoch milliseconds on the clock that prunes markers, to within a round trip and a second or two. */
  time(): Promise<number>
  /** Records that counts of this log have been sent without it, for as long as a marker lasts. */
  markVoid(writer: string, epoch: number): Promise<void>
  isVoid(writer: string, epoch: number): Promise<boolean>
}

export interface JournalContext extends DeliveryContext {
  store: JournalStore
  space: Keyspace
}
