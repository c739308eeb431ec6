import { checkOptions, checkText, invalid } from '../../base/check.js'
import { checkId, MAX_ID_BYTES } from '../../base/id.js'
import type { Remote } from '../../runtime/app/service-port.js'
import type { CounterCalls, RefusedFilter, RefusedPage } from '../shared/protocol.js'
import type { Refused, RefusedAmount } from '../shared/types.js'

/** `engine.refused`. */
export function refusedOf(service: Remote<CounterCalls>, assertOpen: () => void): Refused {
  async function* amountsOf(filter: RefusedFilter): AsyncGenerator<RefusedAmount> {
    let after: string | undefined
    do {
      const page: RefusedPage = await service.call('listRefused', filter, after)
      yield* page.amounts
      after = page.next
    } while (after !== undefined)
  }

  return {
    list(options) {
      assertOpen()
      const filter = checkFilter(checkOptions('list', options, ['name']))
      return { [Symbol.asyncIterator]: () => amountsOf(filter) }
    },
    retry: async (options) => service.call('retryRefused', checkFilter(checkOptions('retry', options, ['name', 'id']))),
    discard: async (options) =>
      service.call('discardRefused', checkFilter(checkOptions('discard', options, ['name', 'id']))),
  }
}

/** An option that is present must have a value, since `discard({ id: undefined })` would otherwise discard everything. */
function checkFilter(options: { name?: unknown; id?: unknown }): RefusedFilter {
  for (const [option, value] of Object.entries(options)) {
    if (value === undefined) throw invalid(option, `is undefined; leave it out to mean every ${option}`)
  }
  const { name, id } = options
  return {
    name: name === undefined ? undefined : checkText('name', name, MAX_ID_BYTES),
    id: id === undefined ? undefined : checkId('id', id),
  }
}
