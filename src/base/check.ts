import { inspect } from 'node:util'
import { HotlaneError } from './errors.js'
import { levenshtein } from './libraries.js'

/** A user's value for an error message: short, on one line, with control characters escaped. */
export function show(value: unknown): string {
  if (typeof value === 'function') return 'a function'
  // A server's URL may have been put where it does not belong.
  if (typeof value === 'string')
    value = value
      .replace(/((?:rediss?|valkeys?|postgres(?:ql)?|mysql|mariadb):\/\/).*@/is, '$1***@')
      .replace(/([,?&]\s*password\s*=).*/is, '$1***')
  if (typeof value !== 'object' || value === null) return inspect(value, { maxStringLength: 80, breakLength: Infinity })
  // An object's contents stay out of messages: they may hold a password.
  return Array.isArray(value) ? 'an array' : 'an object'
}

export function invalid(argument: string, problem: string): HotlaneError {
  return new HotlaneError('INVALID_ARGUMENT', `${argument}: ${problem}`)
}

/** Checks that `options` is an object, or left out, and holds only `known` keys. */
export function checkOptions<T extends object>(
  argument: string,
  options: T | undefined,
  known: readonly (keyof T & string)[],
): Partial<T> {
  if (options === undefined) return {}
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw invalid(argument, `expected an object, got ${typeof options === 'string' ? 'text' : show(options)}`)
  }
  for (const key of Object.keys(options)) {
    if (!(known as readonly string[]).includes(key)) throw unknownOption(argument, key, known)
  }
  return options
}

/** The known word that `word` may be a slip for: apart from case, about a third of it differs at most. */
export function meantBy(word: string, known: readonly string[]): string | undefined {
  const typed = word.slice(0, 64).toLowerCase()
  const names = known.map((name) => name.toLowerCase())
  const { closest, distance } = levenshtein()
  const nearest = closest(typed, names) ?? ''
  return distance(typed, nearest) <= Math.round(typed.length / 3) ? known[names.indexOf(nearest)] : undefined
}

export function unknownOption(
  argument: string,
  key: string,
  known: readonly string[],
  listed: string = known.join(', '),
): HotlaneError {
  const meant = meantBy(key, known)
  const hint = meant ? `did you mean ${show(meant)}?` : `the known ones are ${listed}`
  return invalid(argument, `unknown option ${show(key)}; ${hint}`)
}

export function checkInteger(
  argument: string,
  value: unknown,
  min: number = Number.MIN_SAFE_INTEGER,
  max: number = Number.MAX_SAFE_INTEGER,
): number {
  if (!Number.isSafeInteger(value)) throw invalid(argument, `expected a safe integer, got ${show(value)}`)
  return checkNumber(argument, value, min, max)
}

export function checkNumber(argument: string, value: unknown, min: number, max: number): number {
  if (typeof value === 'number' && value >= min && value <= max) return value
  throw invalid(argument, `expected a number from ${min} to ${max}, got ${show(value)}`)
}

export function checkBoolean(argument: string, value: unknown): boolean {
  if (typeof value === 'boolean') return value
  throw invalid(argument, `expected true or false, got ${show(value)}`)
}

export function checkChoice<const T extends string>(argument: string, value: unknown, choices: readonly T[]): T {
  if (choices.includes(value as T)) return value as T
  throw invalid(argument, `expected one of ${choices.map(show).join(', ')}, got ${show(value)}`)
}

/** Text that survives the trip to Redis: a lone surrogate would turn into U+FFFD and collide with others. */
export function checkText(argument: string, value: unknown, maxBytes: number): string {
  if (typeof value !== 'string' || value === '') throw invalid(argument, `expected non-empty text, got ${show(value)}`)
  // A UTF-16 unit takes three bytes at most, so short text needs no measuring.
  if (value.length * 3 > maxBytes && Buffer.byteLength(value) > maxBytes) {
    throw invalid(argument, `${show(value)} has ${Buffer.byteLength(value)} bytes; the limit is ${maxBytes}`)
  }
  if (!value.isWellFormed()) throw invalid(argument, `${show(value)} is not well-formed Unicode`)
  return value
}
