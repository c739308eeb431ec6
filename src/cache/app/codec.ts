import { types } from 'node:util'
import type { StringifyOptions } from 'devalue'
import { invalid, show } from '../../base/check.js'
import { hasCode, HotlaneError, messageOf } from '../../base/errors.js'
import { devalue } from '../../base/libraries.js'
import type { Payload } from '../shared/entry.js'
import { freezeDeep, freezeJson } from './freeze.js'
import { MAX_VALUE_BYTES, Survey, tooLarge } from './survey.js'
import { decodeTyped, encodeTyped, type Typed, type Types } from './types.js'

export interface Codec<T> {
  encode(value: T): Uint8Array | string
  decode(bytes: Uint8Array): T
}

/** How one cache's values become bytes, and values again. */
export interface Encoding<T> {
  readonly codec: Codec<T> | undefined
  /** Replaced when the cache is defined again. */
  types: Types
  readonly freeze: boolean
}

/** A decoded value. One that is not frozen throughout cannot be shared, so each caller gets it from `anew`. */
export type Decoded<T> = Shared<T> | { value?: undefined; anew: () => T }

/** A class, or V8 would learn from long-lived values to put all in old space. */
class Shared<T> {
  readonly value: T
  declare readonly anew?: undefined

  constructor(value: T) {
    this.value = value
  }
}

export interface Sealed<T> {
  payload: Payload
  decoded: Decoded<T | undefined>
}

export function take<T>(decoded: Decoded<T>): T {
  return decoded.anew ? decoded.anew() : decoded.value
}

/** What devalue would lose: a Buffer's class, and a lone surrogate, which UTF-8 cannot carry. */
const REDUCERS = {
  Buffer: (value: unknown) => Buffer.isBuffer(value) && [value.toString('base64')],
  Utf16: (value: unknown) => typeof value === 'string' && !value.isWellFormed() && JSON.stringify(value),
  // devalue stores the whole buffer behind a view, which may be a pool that holds other people's data.
  Slice: (value: unknown) => types.isTypedArray(value) && value.byteLength < value.buffer.byteLength && value.slice(),
}
const REVIVERS = {
  Buffer: ([base64]: [string]) => Buffer.from(base64, 'base64'),
  Utf16: (json: string) => JSON.parse(json) as string,
  Slice: (view: unknown) => view,
}

/** The symbol keys that the survey lets pass hold no data, and are left out. devalue would refuse them. */
const OPTIONS: StringifyOptions = {
  operations: {
    shapeOf(value: object) {
      const shape = devalue().defaultStringifyOperations.shapeOf(value)
      if (shape.kind !== 'symbol-keys') return shape
      return { kind: Object.getPrototypeOf(value) === null ? 'null-proto' : 'plain', keys: Object.keys(value) }
    },
  },
}

/** Encodes a value, and decodes it again: its first caller gets just what all later ones will. Throws INVALID_ARGUMENT. */
export function seal<T>(value: T | undefined, encoding: Encoding<T>): Sealed<T> {
  const payload = encode(value, encoding)
  try {
    return { payload, decoded: decode(payload, encoding) }
  } catch (cause) {
    throw new HotlaneError('INVALID_ARGUMENT', `value: its encoding cannot be decoded: ${messageOf(cause)}`, { cause })
  }
}

function encode<T>(value: T | undefined, encoding: Encoding<T>): Payload {
  const { codec } = encoding
  let payload: Payload
  try {
    payload =
      value === undefined
        ? { kind: 'u', data: '' }
        : codec
          ? encodeWith(codec, value)
          : encodeDefault(value, encoding.types)
  } catch (cause) {
    if (hasCode(cause, 'INVALID_ARGUMENT')) throw cause
    throw new HotlaneError('INVALID_ARGUMENT', `value: cannot be encoded: ${messageOf(cause)}`, { cause })
  }
  if (Buffer.byteLength(payload.data) > MAX_VALUE_BYTES) throw tooLarge()
  return payload
}

/** Throws whatever the decoder does. */
export function decode<T>(payload: Payload, encoding: Encoding<T>): Decoded<T | undefined> {
  if (payload.kind === 'u') return new Shared(undefined)
  if ((payload.kind === 'c') !== (encoding.codec !== undefined)) throw new Error('it was written with another codec')
  if (payload.kind === 'j' && encoding.freeze) {
    const value = JSON.parse(payload.data) as T
    freezeJson(value)
    return new Shared(value)
  }
  const { value, shareable } = revive(payload, encoding)
  return shareable ? new Shared(value) : unshared(value, payload, encoding)
}

/** The first caller gets the value that is decoded already, unless a hot reload has replaced its classes since. */
function unshared<T>(first: T | undefined, payload: Payload, encoding: Encoding<T>): Decoded<T> {
  const firstTypes = encoding.types
  const anew = (): T => {
    const value = first !== undefined && encoding.types === firstTypes ? first : revive(payload, encoding).value
    first = undefined
    return value
  }
  return { anew }
}

function revive<T>({ kind, data }: Payload, encoding: Encoding<T>): { value: T; shareable: boolean } {
  const { codec, freeze } = encoding
  const instances: unknown[] = []
  const Typed = (typed: Typed): unknown => instances[instances.push(decodeTyped(encoding.types, typed)) - 1]
  let value: T
  if (typeof data === 'string')
    value = (kind === 'j' ? JSON.parse(data) : devalue().parse(data, { Typed, ...REVIVERS })) as T
  // The bytes are copied, since a decoder may keep a view of them.
  else value = codec ? codec.decode(Buffer.from(data)) : (Buffer.from(data) as T)
  return { value, shareable: freeze ? freezeDeep(value, instances) : typeof value !== 'object' || value === null }
}

/** The bytes are copied, since an encoder may reuse its buffer, and cloning a view clones all that is behind it. */
function encodeWith<T>(codec: Codec<T>, value: T): Payload {
  const output = codec.encode(value)
  if (typeof output === 'string') return { kind: 'c', data: new TextEncoder().encode(output) }
  if (types.isUint8Array(output)) return { kind: 'c', data: new Uint8Array(output) }
  throw invalid('codec.encode', `expected it to return text or a Uint8Array, got ${show(output)}`)
}

/** JSON where it is exact, since it decodes twice as fast as devalue. */
function encodeDefault(value: unknown, known: Types): Payload {
  if (Buffer.isBuffer(value) && !encodeTyped(known, value)) return { kind: 'b', data: new Uint8Array(value) }
  const survey = new Survey(known)
  survey.visit(value)
  if (survey.json) return { kind: 'j', data: JSON.stringify(value) }
  // A version that does not know this reducer's name fails to decode the entry, and takes it for a miss.
  const reducers = { Typed: (part: unknown) => encodeTyped(known, part), ...REDUCERS }
  return { kind: 'd', data: devalue().stringify(value, reducers, OPTIONS) }
}
