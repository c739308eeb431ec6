import { types } from 'node:util'
import { checkInteger } from '../base/check.js'
import type { Id } from '../base/id.js'
import { checkAmounts } from '../counter/app/bulk.js'
import type { Counter } from '../counter/shared/types.js'
import type { Timeline } from './timeline.js'
import type { Trail } from './trail.js'

interface AddContext {
  timeline: Timeline
  trail: Trail
  report: (error: unknown) => void
}

/**
 * Makes a counter's adds wait for the counters' clock while that is behind, so that each is dated when it was made.
 * Adding 0 at once still throws for a bad id or a closed engine.
 */
export function dateAdds(counter: Counter, { timeline, trail, report }: AddContext): void {
  const incr: (id: Id, by: number, third?: unknown) => void = counter.incr.bind(counter)
  const incrMany = counter.incrMany.bind(counter)
  const incrAt = counter.incrAt.bind(counter)
  /** The waiting adds of the latest moment. They are summed, so that a long loop takes little memory. */
  let latest: { date: number; sums: Map<Id, number> } | undefined

  function isLevel(): boolean {
    timeline.catchUp()
    timeline.stir()
    return trail.tryLevel()
  }

  function keep(id: Id, by: number): void {
    const date = timeline.clock.date()
    if (latest?.date === date && Number.isSafeInteger((latest.sums.get(id) ?? 0) + by)) {
      return void latest.sums.set(id, (latest.sums.get(id) ?? 0) + by)
    }
    const kept = (latest = { date, sums: new Map([[id, by]]) })
    later(() => {
      if (latest === kept) latest = undefined
      incrMany([...kept.sums.keys()], [...kept.sums.values()])
    })
  }

  function later(action: () => void): void {
    trail.run(() => {
      try {
        action()
      } catch (error) {
        report(error)
      }
    })
  }

  const add: Counter['incr'] = (id, by = 1, third?: unknown) => {
    if (isLevel()) return incr(id, by, third)
    incr(id, 0, third)
    keep(id, checkInteger('by', by))
  }
  const adds: Pick<Counter, 'incr' | 'incrAt' | 'incrMany' | 'bind'> = {
    incr: add,
    // It has a date, but `expireAfter` runs from when it reaches the store.
    incrAt(at, id, by = 1) {
      if (isLevel()) return incrAt(at, id, by)
      incrAt(at, id, 0)
      checkInteger('by', by)
      const when = types.isDate(at) ? at.getTime() : at
      later(() => incrAt(when, id, by))
    },
    incrMany(ids, by = 1) {
      if (isLevel()) return incrMany(ids, by)
      incrMany(ids, 0)
      const { amounts } = checkAmounts(ids, by)
      for (let i = 0; i < ids.length; i++) keep(ids[i], amounts[amounts.length === 1 ? 0 : i])
    },
    bind(id) {
      add(id, 0)
      return { incr: (by) => add(id, by) }
    },
  }
  Object.assign(counter, adds)
}
