// One count or awaited write, and what it does to a value. Nothing here talks to a server.
import { hash } from 'node:crypto'
import { show } from '../../../base/check.js'
import { type Delta, type PlainId, plus } from '../../../base/count.js'
import { HotlaneError, invariant } from '../../../base/errors.js'
import { isMeter, partsOf } from '../../../base/meter-rows.js'
import type { Count } from '../../../base/tally.js'
import type { Part } from '../../../delivery/batch.js'
import { type Action, Answer } from '../../shared/commands.js'
import type { CounterKeys } from '../keys.js'
import type { Key } from './ids.js'
import { splitFingerprints } from './spellings.js'

/** What the writer needs of a counter. One whose amounts are retried may be known only from the database. */
export type SqlCounter = Pick<CounterKeys, 'definition'>

/**
 * What becomes of an amount that a row did not take. One that is `kept` is set aside until somebody asks for a retry, and
 * one that is `retried` is also tried again for a while. One that is `dropped` is only reported.
 */
export type Fate = 'retried' | 'kept' | 'dropped'

export interface Cause {
  readonly why: string
  readonly fate: Fate
}

export interface Shortfall extends Cause {
  readonly amount: Count
}

export interface Write {
  readonly counter: SqlCounter
  readonly id: PlainId
  /** Undefined for a count, which has a `delta` at a `place` in a `part` of the batch. */
  readonly action: Action | undefined
  readonly delta: Count
  readonly part: number
  readonly place: number
  /** Text that starts with an `Answer`, or why it is handed back. */
  verdict: string | HotlaneError | undefined
  shortfall: Shortfall | undefined
  /** Its row's id in one spelling, whichever the write has. Only a write whose row was looked up has this. */
  rowId: string | undefined
  /** Its id as it is sent, if that has been worked out. */
  key: Key | undefined
}

/** Hands back a write for which the transaction had no time left. Nothing is wrong with its row, so it is due at once. */
export const POSTPONED: HotlaneError = new HotlaneError(
  'STORE_UNAVAILABLE',
  'its table refuses so many writes that the others wait for their turn',
)

export function newWrite(
  counter: SqlCounter,
  id: PlainId,
  action: Action | undefined,
  delta: Count,
  part: number = 0,
  place: number = 0,
): Write {
  return {
    counter,
    id,
    action,
    delta,
    part,
    place,
    verdict: undefined,
    shortfall: undefined,
    rowId: undefined,
    key: undefined,
  }
}

/** A count of 0 has left the batch. */
export function writesOf(parts: Part<CounterKeys>[]): Write[] {
  const writes: Write[] = []
  parts.forEach(({ counter, ids, deltas }, part) => {
    deltas.forEach((delta, place) => {
      if (delta !== 0) writes.push(newWrite(counter, ids[place], undefined, delta, part, place))
    })
  })
  return writes
}

/** For a counter's write: its answer, and the value that it leaves if it takes effect. Null stands for NULL, and for no row. */
export function effectOf({ action, delta }: Write, value: Delta | null): [answer: string, next?: Delta] {
  const total = value ?? 0
  if (!action) return [Answer.YES, plus(total, delta as Delta)]
  if (action.kind === 'once') return [Answer.YES, plus(total, action.by)]
  if (action.kind === 'put') return action.ifAbsent && value !== null ? [Answer.NO] : [Answer.YES, action.value]
  if (action.kind === 'remove') return [`${Answer.YES}1`, 0]
  invariant(action.kind === 'incr', 'shards and ranks are not kept in SQL')
  const { by, bounds } = action
  const next = plus(total, by)
  if (bounds && ((by < 0 && next < bounds[0]) || (by > 0 && next > bounds[1]))) return [Answer.NO + total]
  return [Answer.YES + next, next]
}

const NO_EVENTS: readonly string[] = []

/** What the table of events remembers of a `record` for the row with this key. Nothing for any other write. */
export function eventsOf({ counter, id, action }: Write, key: Key, prefix: string): readonly string[] {
  if (action?.kind !== 'once') return NO_EVENTS
  return splitFingerprints(action.fingerprint, id, key).map((fingerprint) =>
    hash('sha256', JSON.stringify([prefix, counter.definition.name, fingerprint]), 'base64url').slice(0, 22),
  )
}

/** An awaited write is rejected, and never lands later. A count meets the fate that its cause has. */
export function refuse(write: Write, { why, fate }: Cause, amount: Count = write.delta): void {
  write.verdict = write.action ? `${Answer.REFUSED}${rowOf(write)}: ${why}` : Answer.YES
  write.shortfall = write.action ? undefined : { why, fate, amount }
}

/** Names a row in a message. */
export function rowOf({ counter, id }: Pick<Write, 'counter' | 'id'>): string {
  const given = counter.definition.sql!
  if (!isMeter(given)) return `id ${show(id)} of ${show(`${given.table}.${given.column}`)}`
  return `the row (${partsOf(id).map(show).join(', ')}) of ${show(given.table)}`
}

/** The same for the first of several. */
export function rowsOf(first: Pick<Write, 'counter' | 'id'>, count: number): string {
  return rowOf(first) + (count > 1 ? ` and ${count - 1} more` : '')
}
