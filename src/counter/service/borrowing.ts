// A counter that is opened without options borrows the definition that the store has, at its first use.
import { show } from '../../base/check.js'
import { hasCode, HotlaneError } from '../../base/errors.js'
import type { CounterInfo } from '../../delivery/batch.js'
import type { Parking } from '../../delivery/parking.js'
import type { Definition } from '../shared/definition.js'
import type { CounterKeys } from '../stores/keys.js'
import type { CounterStore } from '../stores/store.js'

type Call = (thread: unknown, index?: unknown, ...args: unknown[]) => unknown

/** Gives a counter its definition. If that needs a database and there is none, it rejects with `code`. */
export async function borrow(
  counter: CounterInfo,
  store: CounterStore,
  hasSql: boolean,
  code: 'STORE_REJECTED' | 'COUNTS_LOST',
): Promise<Definition> {
  const definition = await store.registry!.borrow((counter as CounterKeys).definition)
  if (definition.sql && !hasSql) {
    const problem = `${show(definition.name)} is defined with its totals in the table ${show(definition.sql.table)}`
    throw new HotlaneError(
      code,
      `${problem}, but was opened on an engine without \`sql\`; give the engine that database`,
    )
  }
  ;(counter as CounterKeys).define(definition)
  return definition
}

/**
 * Makes each call on a counter wait until that has its definition. An event that may be journaled does not wait out an
 * outage: it is parked with the counts.
 */
export function afterDefinition<Calls extends object>(
  calls: Calls,
  counterAt: (index: number) => CounterKeys,
  parking: Parking,
): Calls {
  const wrap = (name: string, call: Call): Call => {
    return (thread, index, ...args) => {
      if (typeof index !== 'number' || !parking.holds(counterAt(index))) return call(thread, index, ...args)
      const mayJournal = name === 'record' && args.at(-1) === true
      const proceed = (): unknown => call(thread, index, ...args)
      return parking
        .wait(counterAt(index), mayJournal)
        .then(proceed, (error: Error) =>
          mayJournal && hasCode(error, 'STORE_UNAVAILABLE') ? proceed() : Promise.reject(error),
        )
    }
  }
  return Object.fromEntries(Object.entries(calls).map(([name, call]) => [name, wrap(name, call as Call)])) as Calls
}
