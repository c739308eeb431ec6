import type { Clock } from '../../base/clock.js'
import { CounterKeys } from '../stores/keys.js'
import type { CounterStore, RefusedStore } from '../stores/store.js'

/**
 * A retry of refused amounts changes totals outside any batch, perhaps of a counter that this process has not opened.
 * So each of its transactions is a writer of its own to the all-time board, if the stored definition has one.
 */
export function rankRetries({ space, registry, boardState }: CounterStore, clock: Clock): RefusedStore['around'] {
  return async (name, ids, write) => {
    const definition = (await registry?.latest())?.find((each) => each.name === name)
    if (!definition?.windows || !boardState) return write()
    const [counter, writer] = [new CounterKeys(definition, 0, space), clock.uniqueId()]
    await boardState.mark(counter, { ids: [], writer, writing: true, sweep: false })
    try {
      return await write()
    } finally {
      // If this fails, the writer passes for dead, and a sweep finds its totals.
      await boardState.mark(counter, { ids: ids.map(String), writer, writing: false, sweep: false }).catch(() => {})
    }
  }
}
