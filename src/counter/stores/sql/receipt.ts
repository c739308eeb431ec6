// The outcome of a batch or of awaited writes as a marker row keeps it, so that a writer whose COMMIT went unanswered can ask again.
import { type ErrorCode, HotlaneError, invariant } from '../../../base/errors.js'
import { isMeter, type SqlMeter } from '../../../base/meter-rows.js'
import { Tally } from '../../../base/tally.js'
import { amountOf } from '../../../delivery/batch.js'
import type { Outcome } from '../../../delivery/destination.js'
import { HANDED_BACK } from '../operations.js'
import type { WriteOutcome } from '../store.js'
import { toAscii } from './schema.js'
import { POSTPONED, rowsOf, type Write } from './write.js'

/** A number stands for the error at that place in `errors`. What is empty is left out. */
interface Receipt {
  cancelled?: true
  errors?: [code: ErrorCode, message: string][]
  answers?: (string | number)[]
  /** The counts without an error were postponed. */
  back?: [part: number, from: number, to: number, error: number | null][]
  dropped?: Shortfalls[]
  aside?: Shortfalls[]
}

/** Amounts of one counter that rows did not take, for one cause. Release 1.1 wrote only the size and the message. A meter's amounts are tallies. */
type Shortfalls = [
  size: number,
  message: string,
  name?: string,
  counts?: [id: string, amount: number | string][],
  meter?: SqlMeter,
]

export const CANCELLED = `${HANDED_BACK}{"cancelled":true}`

/** `writes` are in the order of their batch. The text is ASCII, and empty if there is nothing to tell. */
export function receiptOf(writes: Write[]): string {
  const receipt: Receipt = shortfallsOf(writes)
  const places = new Map<HotlaneError, number>()
  const placeOf = (error: HotlaneError): number => {
    if (!places.has(error)) places.set(error, (receipt.errors ??= []).push([error.code, error.message]) - 1)
    return places.get(error)!
  }
  for (const { action, part, place, verdict } of writes) {
    invariant(verdict !== undefined, 'every write has a verdict')
    if (action) {
      ;(receipt.answers ??= []).push(typeof verdict === 'string' ? verdict : placeOf(verdict))
    } else if (typeof verdict !== 'string') {
      const [last, error] = [receipt.back?.at(-1), verdict === POSTPONED ? null : placeOf(verdict)]
      if (last?.[0] === part && last[2] === place && last[3] === error) last[2]++
      else (receipt.back ??= []).push([part, place, place + 1, error])
    }
  }
  if (Object.keys(receipt).length === 0) return ''
  const { errors, back, dropped, aside } = receipt
  return (errors || back || dropped || aside ? HANDED_BACK : '') + toAscii(receipt)
}

export function outcomeOf(text: string): Outcome & WriteOutcome {
  const receipt = (text ? JSON.parse(text.slice(text.indexOf('{'))) : {}) as Receipt
  const { cancelled = false, answers = [], back = [], dropped = [], aside } = receipt
  const errors = (receipt.errors ?? []).map(([code, message]) => new HotlaneError(code, message))
  return {
    cancelled,
    answers: answers.map((answer) => (typeof answer === 'string' ? answer : errors[answer])),
    handedBack: back.map(([part, from, to, error]) =>
      error === null ? { part, from, to, reason: undefined, due: true } : { part, from, to, reason: errors[error] },
    ),
    dropped: dropped.map(reportOf),
    ...(aside && { setAside: aside.map(reportOf) }),
  }
}

/** The events for the amounts of these writes that are gone for good. */
export function droppedOf(writes: Write[]): Outcome['dropped'] {
  return shortfallsOf(writes).dropped?.map(reportOf) ?? []
}

function shortfallsOf(writes: Write[]): Pick<Receipt, 'dropped' | 'aside'> {
  const groups = new Map<string, Write[]>()
  for (const write of writes) {
    if (!write.shortfall) continue
    const key = JSON.stringify([write.counter.definition.name, write.shortfall.fate, write.shortfall.why])
    if (!groups.get(key)?.push(write)) groups.set(key, [write])
  }
  const receipt: Receipt = {}
  for (const group of groups.values()) {
    const { fate, why } = group[0].shortfall!
    const { name, sql } = group[0].counter.definition
    const counts = group.map(({ id, shortfall }): [string, number | string] => {
      const { amount } = shortfall!
      return [String(id), typeof amount === 'object' ? amount.toString() : Number(amount)]
    })
    const size = group.reduce((sum, { shortfall }) => sum + Math.abs(Number(shortfall!.amount)), 0)
    const message = `${fate === 'dropped' ? 'dropped' : 'set aside'} the counts for ${rowsOf(group[0], group.length)}: ${why}`
    const list = (receipt[fate === 'dropped' ? 'dropped' : 'aside'] ??= [])
    list.push(isMeter(sql) ? [size, message, name, counts, sql] : [size, message, name, counts])
  }
  return receipt
}

function reportOf([size, message, name, amounts, sql]: Shortfalls): { size: number; reason: HotlaneError } {
  const counts = amounts?.map(([id, amount]) =>
    amountOf({ definition: { name: name!, sql } }, id, typeof amount === 'string' ? Tally.parse(amount)! : amount),
  )
  return { size, reason: new HotlaneError('STORE_REJECTED', message, { counts }) }
}
