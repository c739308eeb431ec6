import { type Deferred, deferred } from '../../base/deferred.js'
import type { Thread } from '../../runtime/shared/contract.js'
import type { Lineage } from '../shared/entry.js'
import type { Terms } from '../shared/protocol.js'
import { type Claim, newToken } from '../stores/store.js'
import type { Found } from './reader.js'

/** Who wants to load what. */
export interface Bid {
  thread: Thread
  terms: Terms
  key: string
  /** As in `Lookup`. */
  seen: string | undefined
  urgent: boolean
  /** For a load that its caller will not wait for: how long the last one took. */
  backgroundMs: number | undefined
  /** How many keys are being asked for along with this one. */
  crowd: number
}

/** This process's one attempt to load a key, or its one wait for another process's. */
export class Flight {
  readonly bid: Bid
  readonly number: number
  readonly holder = newToken()
  readonly asOf: number
  claim!: Promise<Claim>
  /** What was loaded here; or undefined, which means look again. */
  readonly outcome: Deferred<Found | undefined> = deferred()
  state: 'claiming' | 'watching' | 'loading' | 'storing' | 'over' = 'claiming'
  /** Undefined for a load without the store. */
  lease: (Claim & { lineage: Lineage }) | undefined
  /** A load ended elsewhere while the claim was on its way. */
  woken = false
  grantedAt = 0
  renewAt = 0
  /** When another's lease lapses, or this load times out. */
  deadline = Infinity

  constructor(bid: Bid, number: number, asOf: number) {
    this.bid = bid
    this.number = number
    this.asOf = asOf
  }
}
