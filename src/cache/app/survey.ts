import { types } from 'node:util'
import { invalid, show } from '../../base/check.js'
import type { HotlaneError } from '../../base/errors.js'
import { encodeTyped, type Types } from './types.js'

export const MAX_VALUE_BYTES: number = 16 * 2 ** 20
const MAX_DEPTH = 100

export function tooLarge(): HotlaneError {
  return invalid('value', `it takes more than ${MAX_VALUE_BYTES} bytes, the limit; cache it in parts`)
}

/** A walk over a value that refuses what would not come back the same, and sees whether JSON can hold the rest. */
export class Survey {
  json = true
  readonly #types: Types
  readonly #path: (string | number)[] = []
  /** Never more than the encoded size. It ends the walk of a graph whose shared parts multiply. */
  #bytes = 0

  constructor(known: Types) {
    this.#types = known
  }

  visit(value: unknown): void {
    this.#bytes += typeof value === 'string' ? value.length + 1 : 1
    if (this.#bytes > MAX_VALUE_BYTES) throw tooLarge()
    if (typeof value === 'string' || typeof value === 'boolean' || value === null) return
    if (typeof value === 'number') this.json &&= Number.isFinite(value) && !Object.is(value, -0)
    else if (typeof value === 'bigint' || value === undefined) this.json = false
    else if (typeof value === 'object') this.#visitObject(value)
    else throw this.#refuse(`a ${typeof value}`, 'leave it out')
  }

  #visitObject(value: object): void {
    if (this.#path.length >= MAX_DEPTH) {
      throw invalid('value', `it is nested more than ${MAX_DEPTH} deep, or contains itself; flatten it`)
    }
    const typed = encodeTyped(this.#types, value)
    if (typed) {
      this.json = false
      this.#descend(`types.${typed[0]}.encode()`, typed[1])
      return
    }
    if (Array.isArray(value)) {
      this.#checkSymbolKeys(value)
      for (let index = 0; index < value.length; index++) this.#descend(index, value[index])
      return
    }
    // Not compared with Object.prototype, since test runners load code into a realm of their own.
    const prototype: unknown = Object.getPrototypeOf(value)
    this.json &&= prototype !== null
    if (prototype === null || Object.getPrototypeOf(prototype) === null) {
      this.#checkSymbolKeys(value)
      for (const key of Object.keys(value)) this.#descend(key, (value as Record<string, unknown>)[key])
      return
    }
    this.json = false
    if (types.isMap(value) || types.isSet(value)) {
      let index = 0
      for (const item of value) this.#descend(index++, item)
    } else if (!types.isDate(value) && !types.isTypedArray(value) && !types.isArrayBuffer(value) && !isUrl(value)) {
      throw this.#refuse(
        `an instance of ${show(value.constructor?.name)}`,
        "add its class to the cache's `types` option, turn it into plain data",
      )
    }
  }

  /** A method under a symbol is no data: ORMs put hooks for `util.inspect` on their rows. */
  #checkSymbolKeys(value: object): void {
    for (const key of Object.getOwnPropertySymbols(value)) {
      const { enumerable, value: held } = Object.getOwnPropertyDescriptor(value, key)!
      if (enumerable && typeof held !== 'function') throw this.#refuse(`the key ${show(key)}`, 'leave it out')
    }
  }

  #descend(step: string | number, value: unknown): void {
    this.#path.push(step)
    this.visit(value)
    this.#path.pop()
  }

  #refuse(what: string, remedy: string): HotlaneError {
    const place = this.#path.map((step) => `[${show(step)}]`).join('')
    return invalid(`value${place}`, `cannot cache ${what}; ${remedy}, or give the cache a codec`)
  }
}

export function isUrl(value: object): boolean {
  return value instanceof URL || value instanceof URLSearchParams
}
