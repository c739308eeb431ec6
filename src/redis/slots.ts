import { SLOT_COUNT } from './shared/target.js'

const CRC16 = Uint16Array.from({ length: 256 }, (_, byte) => {
  let crc = byte << 8
  for (let bit = 0; bit < 8; bit++) crc = (crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)
  return crc
})

/**
 * The Cluster slot of a key. The cluster-key-slot package will not do: Redis hashes the whole of a key
 * whose first braces are empty, such as `a{}b}`, and the package does not. Ids may look like that.
 */
export function hashSlot(key: string): number {
  const open = key.indexOf('{')
  const close = open < 0 ? -1 : key.indexOf('}', open)
  const hashed = close > open + 1 ? key.slice(open + 1, close) : key
  let crc = 0
  for (let i = 0; i < hashed.length; i++) {
    const unit = hashed.charCodeAt(i)
    if (unit > 0x7f) return Buffer.from(hashed).reduce(step, 0) % SLOT_COUNT
    crc = step(crc, unit)
  }
  return crc % SLOT_COUNT
}

function step(crc: number, byte: number): number {
  return ((crc << 8) ^ CRC16[(crc >> 8) ^ byte]) & 0xffff
}

const tags = Array.from<string | undefined>({ length: SLOT_COUNT })
let tried = 0

/**
 * A hash tag, braces included, that puts a key in `slot`: the least base-36 number that hashes there.
 * Stored keys are named with it, so the rule can never change.
 */
export function slotTag(slot: number): string {
  let tag = tags[slot]
  while (tag === undefined) {
    const candidate = (tried++).toString(36)
    tags[hashSlot(candidate)] ??= `{${candidate}}`
    tag = tags[slot]
  }
  return tag
}
