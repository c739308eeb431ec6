import { Batcher } from '../../base/batcher.js'
import { HotlaneError } from '../../base/errors.js'
import { MIB } from '../../base/heap.js'
import type { ServiceContext } from '../../runtime/service/service.js'
import { Ledger } from '../shared/ledger.js'
import type { Job, LimiterStore } from './store.js'

const MAX_BYTES = 256 * MIB
const HEAP_SHARE = 1 / 8

/** The embedded store. When it is full it refuses new ids: to forget an old one would lift its limit in silence. */
export class MemoryLimiterStore implements LimiterStore {
  readonly #batcher: Batcher<void, Job>

  constructor({ clock }: ServiceContext, heapBytes: number) {
    const maxBytes = Math.floor(Math.min(MAX_BYTES, heapBytes * HEAP_SHARE))
    const ledger = new Ledger(maxBytes, 'refuse')
    const message = `the embedded store's limiters have used their ${maxBytes} bytes, so \`fallback\` decides for new ids`
    const full = new HotlaneError('FULL', message)
    this.#batcher = new Batcher(clock, Infinity, (_, jobs) => {
      const now = clock.date()
      for (const job of jobs) job.done(ledger.apply(job, now) ?? full)
    })
  }

  apply(job: Job): void {
    this.#batcher.add(undefined, job)
  }
}
