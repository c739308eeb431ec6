// Hosts hand their settings to a store unchecked, and Redis reads a number from text. So settings from the environment
// work with the hosts' usual stores, and must work here.
import { invalid, show } from '../base/check.js'
import { CENTURY_MS } from '../base/duration.js'
import { hasCode } from '../base/errors.js'
import { Warnings } from '../base/warnings.js'

/** `option` is the host's name for the setting. */
export function numberOf(option: string, value: unknown): number {
  const number = typeof value === 'string' && value.trim() !== '' ? Number(value) : value
  if (typeof number !== 'number' || Number.isNaN(number)) throw invalid(option, `expected a number, got ${show(value)}`)
  return number
}

/** Hosts take any number as a limit, such as Infinity for none. */
export function limitOf(option: string, value: unknown): number {
  return Math.max(0, Math.min(Math.floor(numberOf(option, value)), Number.MAX_SAFE_INTEGER))
}

/** Whole milliseconds, from 0 to a century. */
export function msOf(option: string, value: unknown): number {
  return Math.max(0, Math.min(Math.ceil(numberOf(option, value)), CENTURY_MS))
}

/** For a fault that the host may swallow, or that fails no call. Process warnings, since a store has no events. */
export class HostWarnings extends Warnings {
  constructor() {
    super((error) => process.emitWarning(error))
  }

  /** Hosts count each request in a window of its own then. */
  noWindow(option: string): void {
    this.once(option, 'with a window of 0 ms no count builds up, so the limit is off')
  }

  /** Warns of an error that a wrong setting will cause again and again, and returns the error. */
  mayBeSwallowed(where: string, error: Error): Error {
    if (hasCode(error, 'INVALID_ARGUMENT')) this.once(where, error.message, '')
    return error
  }
}
