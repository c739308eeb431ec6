// How the members of a distinct count travel: as counts of 1, whose ids are pairs. So the arena, the outbox and the
// journal treat them as they treat any count, and a member that repeats merges with itself.
import type { PlainId } from '../../base/count.js'

/** Every time zone begins its hours on a quarter of an hour in UTC, so a member needs no finer date. */
export const QUARTER_MINUTES = 15

/** An id and a member as one text. This is part of journal format 3. */
export function pairOf(id: string, member: string): string {
  return `${id.length}:${id}${member}`
}

/** Where a pair's member begins. */
export function memberStart(pair: string): number {
  let [length, at] = [0, 0]
  for (let unit; (unit = pair.charCodeAt(at++)) < 0x3a;) length = length * 10 + unit - 0x30
  return at + length
}

export function idOfPair(pair: PlainId): string {
  const text = String(pair)
  return text.slice(text.indexOf(':') + 1, memberStart(text))
}

export function quarterOf(minute: number): number {
  return minute - (minute % QUARTER_MINUTES)
}
