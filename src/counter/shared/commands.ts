// Awaited writes, and the answers that stores give to them.
import { hash } from 'node:crypto'
import { invalid, show } from '../../base/check.js'
import { type Delta, parseDelta, type PlainId } from '../../base/count.js'
import { HotlaneError, messageOf } from '../../base/errors.js'
import { Tally } from '../../base/tally.js'
import type { Definition } from './definition.js'

/** The first character of an answer. A total, or for REFUSED the reason, may follow. */
export const Answer = { YES: '+', NO: '-', SHARDED: '~', REFUSED: '!' } as const
/** The answer for an event that went to the journal instead. */
export const JOURNALED = 'j'

/** The commands of one request, which keeps it within the 3,999 arguments that ElastiCache Serverless allows. */
export const MAX_COMMANDS = 256

export const FINGERPRINT_LENGTH = 14

export type Action =
  | { kind: 'incr'; by: number; bounds?: [min: number, max: number] }
  /** A meter's event is by 1, and has its tally as text. */
  | { kind: 'once'; by: number; fingerprint: string; tally?: string | undefined }
  | { kind: 'put'; value: number; ifAbsent: boolean }
  | { kind: 'remove' }
  | { kind: 'declare' }
  /** Takes the id off the boards of all windows. */
  | { kind: 'unrank' }

/** A write that somebody waits for. */
export interface Command<C> {
  readonly counter: C
  readonly id: PlainId
  readonly shard: number
  /** The epoch minute that it counts in; 0 where that does not matter. */
  readonly minute: number
  readonly action: Action
}

/**
 * Where a request stands among those of one sender to one slot. The store keeps a receipt for that pair, with the number
 * and the answers of the last request. It applies a request only if the receipt is at `after`, and of this incarnation.
 */
export interface Ticket {
  readonly sender: string
  /** A Cluster's slot, 0 on a single server, or a table's partition. */
  readonly slot: number
  readonly seq: number
  after: number
  incarnation: string
  /** The date of its first try. A receipt is kept for minutes only, so a missing one says nothing of an older request. */
  readonly sentAtMs: number
  /** The server that it was sent to, and on a Cluster the `Lookout`'s era at the time. */
  serverId: string
  era: number | undefined
}

export function tallyIn(action: Action): Tally | undefined {
  return action.kind === 'once' && action.tally ? Tally.parse(action.tally) : undefined
}

export function tooOld(atMs: number): HotlaneError {
  const problem = 'is older than dedupeWindow, so a duplicate would go unnoticed; to count it anyway, set backfill'
  return new HotlaneError('EVENT_TOO_OLD', `at: ${new Date(atMs).toISOString()} ${problem}`)
}

/** A name for a sender. It begins with the format of its receipts, which lie among the markers of batches. */
export function senderOf(uniqueId: string): string {
  return `r1:${uniqueId}`
}

/** Of the writes that turn out to meet shards, only an increment without bounds goes ahead. */
export function tookEffect(action: Action, answer: string | HotlaneError): boolean {
  if (typeof answer !== 'string') return false
  return answer[0] === Answer.YES || (answer[0] === Answer.SHARDED && action.kind === 'incr' && !action.bounds)
}

/**
 * 84 bits of SHA-256, as 14 characters: the most that fits Redis's 16-byte allocation for a short string.
 * Among a billion remembered events, the chance that any two collide is about 3 in 100 million.
 */
export function fingerprintOf(id: PlainId, eventId: string): string {
  const text = String(id)
  return hash('sha256', `${text.length}:${text}${eventId}`, 'base64url').slice(0, FINGERPRINT_LENGTH)
}

export function totalIn(answer: string, counter: { definition: Definition }, id: PlainId): number {
  return exact(parseDelta(answer.slice(1)) ?? 0, counter, id)
}

export function isYes(method: string, answer: string, { definition }: { definition: Definition }): boolean {
  if (answer[0] !== Answer.SHARDED) return answer[0] === Answer.YES
  throw invalid(method, `needs the total in one key, and ${show(definition.name)} has been used with shards`)
}

export function fateOfEvent(answer: string): 'counted' | 'journaled' | 'duplicate' {
  return answer === Answer.YES ? 'counted' : answer === JOURNALED ? 'journaled' : 'duplicate'
}

/** Throws instead of rounding. */
export function exact(count: Delta, { definition }: { definition: Definition }, id: PlainId): number {
  if (typeof count === 'number') return count
  throw new HotlaneError(
    'STORE_REJECTED',
    `the count of ${show(id)} in ${show(definition.name)} is ${count}, which is past 2^53`,
  )
}

/** For a failure after a call's first write. STORE_UNAVAILABLE would tell the caller that nothing was applied. */
export function halfDone(state: string): (error: unknown) => never {
  return (error) => {
    const cause = error instanceof HotlaneError ? error.cause : error
    throw new HotlaneError('OUTCOME_UNKNOWN', `${state}: ${messageOf(error)}`, cause ? { cause } : {})
  }
}

export const noTotal = halfDone('the increment was applied, but its total cannot be given')
