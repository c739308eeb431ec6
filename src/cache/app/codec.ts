import { types } from 'node:util'
import { parse, stringify } from 'devalue'
import { invalid, show } from '../../base/check.js'
import { hasCode, HotlaneError, messageOf } from '../../base/errors.js'
import type { Payload } from '../shared/entry.js'

const MAX_VALUE_BYTES = 16 * 2 ** 20
const MAX_DEPTH = 100

export interface Codec<T> {
  encode(value: T): Uint8Array | string
  decode(bytes: Uint8Array): T
}

/** A decoded, frozen value. One that holds binary data cannot be frozen, so each caller gets it from `anew`. */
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

/** Encodes a value, and decodes it again: its first caller gets just what all later ones will. Throws INVALID_ARGUMENT. */
export function seal<T>(value: T | undefined, codec: Codec<T> | undefined): Sealed<T> {
  const payload = encode(value, codec)
  try {
    return { payload, decoded: decode(payload, codec) }
  } catch (cause) {
    throw new HotlaneError('INVALID_ARGUMENT', `value: its encoding cannot be decoded: ${messageOf(cause)}`, { cause })
  }
}

function encode<T>(value: T | undefined, codec: Codec<T> | undefined): Payload {
  let payload: Payload
  try {
    payload = value === undefined ? { kind: 'u', data: '' } : codec ? encodeWith(codec, value) : encodeDefault(value)
  } catch (cause) {
    if (hasCode(cause, 'INVALID_ARGUMENT')) throw cause
    throw new HotlaneError('INVALID_ARGUMENT', `value: cannot be encoded: ${messageOf(cause)}`, { cause })
  }
  if (Buffer.byteLength(payload.data) > MAX_VALUE_BYTES) throw tooLarge()
  return payload
}

/** Throws whatever the decoder does. */
export function decode<T>(payload: Payload, codec: Codec<T> | undefined): Decoded<T | undefined> {
  if (payload.kind === 'u') return new Shared(undefined)
  if ((payload.kind === 'c') !== (codec !== undefined)) throw new Error('it was written with another codec')
  if (payload.kind === 'j') {
    const value = JSON.parse(payload.data) as T
    freezeJson(value)
    return new Shared(value)
  }
  let first: T | undefined = revive(payload, codec)
  if (freezeDeep(first)) return new Shared(first)
  const anew = (): T => {
    const value = first ?? revive(payload, codec)
    if (first === undefined) freezeDeep(value)
    first = undefined
    return value
  }
  return { anew }
}

/** The bytes are copied, since a decoder may keep a view of them. */
function revive<T>({ data }: Payload, codec: Codec<T> | undefined): T {
  if (typeof data === 'string') return parse(data, REVIVERS) as T
  return codec ? codec.decode(Buffer.from(data)) : (Buffer.from(data) as T)
}

/** The bytes are copied, since an encoder may reuse its buffer, and cloning a view clones all that is behind it. */
function encodeWith<T>(codec: Codec<T>, value: T): Payload {
  const output = codec.encode(value)
  if (typeof output === 'string') return { kind: 'c', data: new TextEncoder().encode(output) }
  if (types.isUint8Array(output)) return { kind: 'c', data: new Uint8Array(output) }
  throw invalid('codec.encode', `expected it to return text or a Uint8Array, got ${show(output)}`)
}

/** JSON where it is exact, since it decodes twice as fast as devalue. */
function encodeDefault(value: unknown): Payload {
  if (Buffer.isBuffer(value)) return { kind: 'b', data: new Uint8Array(value) }
  const survey = new Survey()
  survey.visit(value)
  return survey.json ? { kind: 'j', data: JSON.stringify(value) } : { kind: 'd', data: stringify(value, REDUCERS) }
}

function tooLarge(): HotlaneError {
  return invalid('value', `it takes more than ${MAX_VALUE_BYTES} bytes, the limit; cache it in parts`)
}

/** A walk over a value that refuses what would not come back the same, and sees whether JSON can hold the rest. */
class Survey {
  json = true
  readonly #path: (string | number)[] = []
  /** Never more than the encoded size. It ends the walk of a graph whose shared parts multiply. */
  #bytes = 0

  visit(value: unknown): void {
    this.#bytes += typeof value === 'string' ? value.length + 1 : 1
    if (this.#bytes > MAX_VALUE_BYTES) throw tooLarge()
    if (typeof value === 'string' || typeof value === 'boolean' || value === null) return
    if (typeof value === 'number') this.json &&= Number.isFinite(value) && !Object.is(value, -0)
    else if (typeof value === 'bigint' || value === undefined) this.json = false
    else if (typeof value === 'object') this.#visitObject(value)
    else throw this.#refuse(`a ${typeof value}`)
  }

  #visitObject(value: object): void {
    if (this.#path.length >= MAX_DEPTH) {
      throw invalid('value', `it is nested more than ${MAX_DEPTH} deep, or contains itself; flatten it`)
    }
    if (Array.isArray(value)) {
      for (let index = 0; index < value.length; index++) this.#descend(index, value[index])
      return
    }
    // Not compared with Object.prototype, since test runners load code into a realm of their own.
    const prototype: unknown = Object.getPrototypeOf(value)
    this.json &&= prototype !== null
    if (prototype === null || Object.getPrototypeOf(prototype) === null) {
      for (const key of Object.keys(value)) this.#descend(key, (value as Record<string, unknown>)[key])
      return
    }
    this.json = false
    if (types.isMap(value) || types.isSet(value)) {
      let index = 0
      for (const item of value) this.#descend(index++, item)
    } else if (!types.isDate(value) && !types.isTypedArray(value) && !types.isArrayBuffer(value)) {
      throw this.#refuse(`an instance of ${show(value.constructor?.name)}`)
    }
  }

  #descend(step: string | number, value: unknown): void {
    this.#path.push(step)
    this.visit(value)
    this.#path.pop()
  }

  #refuse(what: string): HotlaneError {
    const place = this.#path.map((step) => `[${show(step)}]`).join('')
    return invalid(`value${place}`, `cannot cache ${what}; turn it into plain data, or give the cache a codec`)
  }
}

/** Object.freeze does not reach what these classes keep inside, so their changing methods are shadowed. */
const DATE_GUARDS = guards(Object.getOwnPropertyNames(Date.prototype).filter((name) => name.startsWith('set')))
const MAP_GUARDS = guards(['set', 'delete', 'clear', 'getOrInsert', 'getOrInsertComputed'])
const SET_GUARDS = guards(['add', 'delete', 'clear'])

function guards(methods: string[]): PropertyDescriptorMap {
  return Object.fromEntries(methods.map((name) => [name, { value: refuseChange }]))
}

function refuseChange(): never {
  throw new TypeError('cached values are frozen; change a copy, such as one from structuredClone')
}

/** Freezes a tree that JSON.parse made. */
function freezeJson(value: unknown): void {
  if (typeof value !== 'object' || value === null) return
  if (Array.isArray(value)) for (const item of value) freezeJson(item)
  else for (const key in value) freezeJson((value as Record<string, unknown>)[key])
  Object.freeze(value)
}

/** Freezes any value. False if it holds binary data, which cannot be frozen and so must not be shared. */
function freezeDeep(root: unknown): boolean {
  let shareable = true
  const reached = new Set<unknown>([root])
  for (const value of reached) {
    if (typeof value !== 'object' || value === null) continue
    if (ArrayBuffer.isView(value) || types.isAnyArrayBuffer(value)) {
      shareable = false
      continue
    }
    let shadows: PropertyDescriptorMap | undefined
    if (types.isDate(value)) {
      shadows = DATE_GUARDS
    } else if (types.isMap(value)) {
      shadows = MAP_GUARDS
      for (const [key, item] of value) reached.add(key).add(item)
    } else if (types.isSet(value)) {
      shadows = SET_GUARDS
      for (const item of value) reached.add(item)
    }
    for (const item of Object.values(value)) if (typeof item === 'object') reached.add(item)
    if (shadows && Object.isExtensible(value)) Object.defineProperties(value, shadows)
    Object.freeze(value)
  }
  return shareable
}
