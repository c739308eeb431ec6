/** An id in its one form: a number if it is a 32-bit integer, however it was written, and text otherwise. */
export type PlainId = number | string

/** An amount. A bigint only where a number would round. */
export type Delta = number | bigint

/** The counter and the id whose total a key is, or would be. */
export interface KeyOwner {
  readonly counter: string
  readonly id: string
  /** Whether its totals have an expiry. */
  readonly expires: boolean
}

export function plainId(id: PlainId): PlainId {
  if (typeof id === 'number' || id.length > 11 || id.charCodeAt(0) > 0x39) return id
  const integer = Number(id) | 0
  return String(integer) === id ? integer : id
}

export function plus(a: Delta, b: Delta): Delta {
  if (typeof a === 'number' && typeof b === 'number' && Math.abs(a + b) <= Number.MAX_SAFE_INTEGER) return a + b
  return narrow(BigInt(a) + BigInt(b))
}

/** Reads an integer as Redis writes it. Undefined for any other text. */
export function parseDelta(text: string): Delta | undefined {
  if (!/^(0|-?[1-9]\d*)$/.test(text)) return undefined
  return text.length < 16 ? Number(text) : narrow(BigInt(text))
}

function narrow(value: bigint): Delta {
  return Number.isSafeInteger(Number(value)) ? Number(value) : value
}
