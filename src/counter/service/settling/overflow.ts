// What bounds a register, whose entries never expire.
import { MARKER_LIFETIME_MS } from '../../../delivery/destination.js'
import { type Entry, entryOf, type Register, textOf } from '../../stores/register.js'

const MAX_ENTRIES = 1000
/** The writer that stands for all that were folded. */
const OVERFLOW = 'overflow'

/** Whether its writer has been silent for longer than a journal can be adopted. */
export function isAbandoned({ seenMs }: Entry, nowMs: number): boolean {
  return seenMs > 0 && nowMs - seenMs > MARKER_LIFETIME_MS
}

/** In a register that has grown too large, replaces the abandoned entries by one that is waited for in their place. */
export async function foldOverflow(register: Register, nowMs: number): Promise<void> {
  if ((await register.size()) <= MAX_ENTRIES) return
  const folded = Array.from(await register.list(), ([writer, text]) => ({ writer, ...entryOf(text) })).filter(
    (entry) => entry.writer === OVERFLOW || isAbandoned(entry, nowMs),
  )
  if (folded.every(({ writer }) => writer === OVERFLOW)) return
  const throughMs = folded.reduce((least, entry) => Math.min(least, entry.throughMs), Infinity)
  const seenMs = folded.reduce((latest, entry) => Math.max(latest, entry.seenMs), 0)
  await register.put(OVERFLOW, textOf({ throughMs, seenMs, host: '', pid: 0 }))
  for (const { writer } of folded) if (writer !== OVERFLOW) await register.put(writer, undefined)
}
