import { crc32 } from 'node:zlib'
import { heapBytes } from '../../base/heap.js'
import type { Bytes } from '../shared/disk.js'

/** A frame is a payload's length, its CRC-32, the CRC-32 of those eight bytes, and the payload. */
const HEADER_BYTES = 12
const BLOCK_BYTES = 2 ** 16
/** Parsing takes several times a frame's size, and V8 has no longer text. */
const MAX_PAYLOAD_BYTES = Math.min(heapBytes() / 8, 2 ** 28)

/** The file cannot be trusted, and none of it may be applied. */
export class Corruption extends Error {}

/** The file may be sound, but reading it could end this thread. */
export class TooLarge extends Error {}

export function frame(payload: string): Buffer {
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + Buffer.byteLength(payload))
  bytes.writeUInt32LE(bytes.write(payload, HEADER_BYTES), 0)
  bytes.writeUInt32LE(crc32(bytes.subarray(HEADER_BYTES)), 4)
  bytes.writeUInt32LE(crc32(bytes.subarray(0, 8)), 8)
  return bytes
}

/**
 * Yields the payloads of a log and where their frames begin, without its torn tail. Between them it may yield nothing,
 * to keep its steps short.
 *
 * A write that a crash cut short was never synced, so nothing was sent on its strength, and dropping it is
 * safe. Dropping a frame that was whole could count a batch twice. So damage passes for a torn tail only
 * if nothing suggests that a whole frame lies in or behind it.
 */
export function* unframe(file: Bytes): Generator<{ payload: string; at: number } | undefined> {
  for (let at = 0; at + HEADER_BYTES < file.size;) {
    const header = file.read(at, HEADER_BYTES)
    const [start, length, checksum] = [at + HEADER_BYTES, header.readUInt32LE(0), header.readUInt32LE(4)]
    if (!isHeader(header, 0)) {
      if (start + length === file.size || (yield* hidesFrame(file, start, checksum))) {
        throw new Corruption(`the frame at byte ${at} is damaged`)
      }
      return
    }
    if (start + length > file.size) return
    if (length > MAX_PAYLOAD_BYTES) throw new TooLarge(`its frame of ${length} bytes is too large for this heap`)
    const payload = file.read(start, length)
    if (crc32(payload) !== checksum) {
      // Some file systems grow a file before its data arrives. JSON has no zero bytes; a single one may be damage.
      if (yield* isZeroFrom(file, start + length - 2)) return
      throw new Corruption(`the frame at byte ${at} fails its checksum`)
    }
    yield { payload: payload.toString(), at }
    at = start + length
  }
}

export function* isZeroFrom(file: Bytes, start: number): Generator<undefined, boolean> {
  for (let at = start; at < file.size; at += BLOCK_BYTES) {
    if (file.read(at, BLOCK_BYTES).some((byte) => byte !== 0)) return false
    yield
  }
  return true
}

function isHeader(bytes: Buffer, at: number): boolean {
  return crc32(bytes.subarray(at, at + 8)) === bytes.readUInt32LE(at + 8)
}

/** Whether what follows a damaged header has that header's checksum, or holds another header. */
function* hidesFrame(file: Bytes, start: number, checksum: number): Generator<undefined, boolean> {
  let sum = 0
  for (let from = start; from < file.size; from += BLOCK_BYTES) {
    const block = file.read(from - HEADER_BYTES, HEADER_BYTES + BLOCK_BYTES)
    sum = crc32(block.subarray(HEADER_BYTES), sum)
    // Every payload begins with a bracket, which spares most positions a checksum.
    for (let at = HEADER_BYTES - 1; (at = block.indexOf('[', at + 1)) >= 0;) {
      if (isHeader(block, at - HEADER_BYTES)) return true
    }
    yield
  }
  return sum === checksum
}
