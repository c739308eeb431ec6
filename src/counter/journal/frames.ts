import { crc32 } from 'node:zlib'

/** A frame is a payload's length, its CRC-32, the CRC-32 of those eight bytes, and the payload. */
const HEADER_BYTES = 12

/** The file cannot be trusted, and none of it may be applied. */
export class Corruption extends Error {}

export function frame(payload: string): Buffer {
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + Buffer.byteLength(payload))
  bytes.writeUInt32LE(bytes.write(payload, HEADER_BYTES), 0)
  bytes.writeUInt32LE(crc32(bytes.subarray(HEADER_BYTES)), 4)
  bytes.writeUInt32LE(crc32(bytes.subarray(0, 8)), 8)
  return bytes
}

/**
 * The payloads of a log, without its torn tail.
 *
 * A write that a crash cut short was never synced, so nothing was sent on its strength, and dropping it is
 * safe. Dropping a frame that was whole could count a batch twice. So damage passes for a torn tail only
 * if nothing suggests that a whole frame lies in or behind it.
 */
export function unframe(file: Buffer): Buffer[] {
  const payloads: Buffer[] = []
  for (let at = 0; at + HEADER_BYTES < file.length;) {
    const start = at + HEADER_BYTES
    const [length, checksum] = [file.readUInt32LE(at), file.readUInt32LE(at + 4)]
    if (!isHeader(file, at)) {
      const whole = start + length === file.length || checksum === crc32(file.subarray(start))
      if (whole || hasHeaderAfter(file, at)) throw new Corruption(`the frame at byte ${at} is damaged`)
      break
    }
    if (start + length > file.length) break
    const payload = file.subarray(start, start + length)
    if (crc32(payload) !== checksum) {
      // Some file systems grow a file before its data arrives. JSON has no zero bytes; a single one may be damage.
      if (file.subarray(start + length - 2).every((byte) => byte === 0)) break
      throw new Corruption(`the frame at byte ${at} fails its checksum`)
    }
    payloads.push(payload)
    at = start + length
  }
  return payloads
}

function isHeader(file: Buffer, at: number): boolean {
  return crc32(file.subarray(at, at + 8)) === file.readUInt32LE(at + 8)
}

function hasHeaderAfter(file: Buffer, damaged: number): boolean {
  // Every payload begins with a bracket, which spares most positions a checksum.
  for (let at = damaged + HEADER_BYTES; (at = file.indexOf('[', at + 1)) >= 0;) {
    if (isHeader(file, at - HEADER_BYTES)) return true
  }
  return false
}
