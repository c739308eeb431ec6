// The stored form of an entry, format 1:
//
//   byte 0      the format version
//   byte 1      the kind of payload, an ASCII letter
//   bytes 2-5   the length of the head, big-endian
//   head        JSON: [freshMs, staleWhileRevalidateMs, staleIfErrorMs, loadMs, [[tag, generation], ...]]
//   payload     to the end
import { show } from '../../base/check.js'
import { HotlaneError, messageOf } from '../../base/errors.js'
import type { Lifetime } from './freshness.js'

const FORMAT = 1
const HEAD_START = 6

/** A value as it crosses threads. Text stays text, since a string is far cheaper to clone than a buffer. */
export type Payload =
  /** JSON, and devalue's format for what JSON cannot hold. */
  | { kind: 'j' | 'd'; data: string }
  /** A Buffer, and the output of a custom codec. */
  | { kind: 'b' | 'c'; data: Uint8Array }
  /** The loader returned undefined. Only those who waited for that very load accept this. */
  | { kind: 'u'; data: '' }

/** The generations under which an entry was made. The first is that of the whole cache, with the tag ''. */
export type Lineage = [tag: string, generation: string][]

export interface Entry {
  lifetime: Lifetime
  lineage: Lineage
  payload: Payload
}

/** A key, or for a tag a scope. The name is escaped, so the first colon ends it, and it cannot pin a Cluster slot. */
export function keyOf(name: string, idOrTag: string): string {
  return `${/[%:{]/.test(name) ? name.replace(/[%:{]/g, encodeURIComponent) : name}:${idOrTag}`
}

export function cacheOf(key: string): string {
  return decodeURIComponent(key.slice(0, key.indexOf(':')))
}

export function packEntry({ lifetime, lineage, payload }: Entry): Buffer {
  const { freshMs, staleWhileRevalidateMs, staleIfErrorMs, loadMs } = lifetime
  const head = JSON.stringify([freshMs, staleWhileRevalidateMs, staleIfErrorMs, loadMs, lineage])
  const payloadStart = HEAD_START + Buffer.byteLength(head)
  const bytes = Buffer.allocUnsafeSlow(payloadStart + Buffer.byteLength(payload.data))
  bytes[0] = FORMAT
  bytes[1] = payload.kind.charCodeAt(0)
  bytes.writeUInt32BE(payloadStart - HEAD_START, 2)
  bytes.write(head, HEAD_START)
  if (typeof payload.data === 'string') bytes.write(payload.data, payloadStart)
  else bytes.set(payload.data, payloadStart)
  return bytes
}

/** Throws an Error that says what is wrong with the bytes. */
export function unpackEntry(bytes: Buffer, start: number = 0, end: number = bytes.length): Entry {
  const { lifetime, lineage, payloadStart } = unpackHead(bytes, start, end)
  return { lifetime, lineage, payload: unpackPayload(String.fromCharCode(bytes[start + 1]), bytes, payloadStart, end) }
}

export function unpackHead(
  bytes: Buffer,
  start: number = 0,
  end: number = bytes.length,
): Omit<Entry, 'payload'> & { payloadStart: number } {
  if (end - start < HEAD_START) throw new Error('it is not a cache entry')
  if (bytes[start] !== FORMAT) throw new Error(`its format is ${bytes[start]}, and this version reads format ${FORMAT}`)
  const payloadStart = start + HEAD_START + bytes.readUInt32BE(start + 2)
  const head: unknown = payloadStart <= end && JSON.parse(bytes.toString('utf8', start + HEAD_START, payloadStart))
  if (!isHead(head)) throw new Error('its head is damaged')
  const [freshMs, staleWhileRevalidateMs, staleIfErrorMs, loadMs, lineage] = head
  return { lifetime: { freshMs, staleWhileRevalidateMs, staleIfErrorMs, loadMs }, lineage, payloadStart }
}

export function unreadable(key: string, cause: unknown): HotlaneError {
  const message = `the cache entry ${show(key)} cannot be read, and counts as a miss: ${messageOf(cause)}`
  return new HotlaneError('ENTRY_UNREADABLE', message, { cause })
}

function unpackPayload(kind: string, bytes: Buffer, start: number, end: number): Payload {
  if (kind === 'j' || kind === 'd') return { kind, data: bytes.toString('utf8', start, end) }
  // A copy, because cloning a view clones the whole socket buffer behind it.
  if (kind === 'b' || kind === 'c') return { kind, data: new Uint8Array(bytes.subarray(start, end)) }
  if (kind === 'u') return { kind, data: '' }
  throw new Error('its kind of payload is unknown')
}

function isHead(head: unknown): head is [number, number, number, number, Lineage] {
  if (!Array.isArray(head) || !Array.isArray(head[4]) || head[4][0]?.[0] !== '') return false
  for (let index = 0; index < 4; index++) if (typeof head[index] !== 'number' || head[index] < 0) return false
  return head[4].every((pair) => Array.isArray(pair) && typeof pair[0] === 'string' && typeof pair[1] === 'string')
}
