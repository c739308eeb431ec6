// '007' and 7 are one row in a column of integers, and two in a column of text. Only the store knows which it has, so an
// event whose id is spelled unusually carries two fingerprints, and the store decides whether the second applies.
import type { PlainId } from '../../../base/count.js'
import { FINGERPRINT_LENGTH, fingerprintOf } from '../../shared/commands.js'
import { type Key, keyOf } from './ids.js'

/** The fingerprint under the id as given. If that is not its usual spelling, the one under that spelling follows. */
export function joinFingerprints(id: PlainId, eventId: string): string {
  const usual = usualSpelling(id)
  return fingerprintOf(id, eventId) + (usual === id ? '' : fingerprintOf(usual, eventId))
}

/** Those that apply to the row with this key. The first always does, since release 1.1 stores and looks for no other. */
export function splitFingerprints(joined: string, id: PlainId, key: Key): string[] {
  const [given, usual] = [joined.slice(0, FINGERPRINT_LENGTH), joined.slice(FINGERPRINT_LENGTH)]
  return usual && usualSpelling(id) === key ? [given, usual] : [given]
}

function usualSpelling(id: PlainId): PlainId {
  return keyOf(id, 'integer') ?? keyOf(id, 'unsigned') ?? keyOf(id, 'uuid') ?? id
}
