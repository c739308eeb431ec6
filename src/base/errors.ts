import { type Amount, Amounts } from './amounts.js'

export type ErrorCode =
  | 'INVALID_ARGUMENT'
  | 'CLOSED'
  | 'FULL'
  | 'NATIVE_UNAVAILABLE'
  | 'STORE_UNAVAILABLE'
  | 'OUTCOME_UNKNOWN'
  | 'STORE_REJECTED'
  | 'COUNTS_LOST'
  | 'JOURNAL_FAILED'
  | 'EVENT_TOO_OLD'
  | 'LOAD_TIMEOUT'
  | 'LOAD_FAILED'
  | 'ENTRY_UNREADABLE'
  | 'LOCK_BUSY'
  | 'LOCK_LOST'
  | 'NO_QUORUM'

const BRAND = Symbol.for('hotlane.error')

/** Every error that hotlane raises. Branch on `code`; the message is for people. */
export class HotlaneError extends Error {
  override readonly name: string = 'HotlaneError'
  readonly code: ErrorCode
  /** On an error about counts that were refused or lost: which, one entry for each id, up to 10,000. */
  declare readonly counts?: readonly Amount[]
  /** With `counts`: how many more entries there were. */
  declare readonly omitted?: number

  constructor(
    code: ErrorCode,
    message: string,
    options?: ErrorOptions & { counts?: Iterable<Amount>; omitted?: number },
  ) {
    super(message, options)
    this.code = code
    if (!options?.counts) return
    const { counts, omitted } = new Amounts().add(options.counts, options.omitted)
    this.counts = counts
    this.omitted = omitted
  }

  // An engine may come from another copy of this module, after a hot reload or in a second bundle.
  static {
    Object.defineProperty(this.prototype, BRAND, { value: true })
    Object.defineProperty(this, Symbol.hasInstance, {
      value(this: unknown, value: unknown): boolean {
        if (this !== HotlaneError) return Function.prototype[Symbol.hasInstance].call(this, value)
        return typeof value === 'object' && value !== null && BRAND in value
      },
    })
  }
}

/** States what must be true if hotlane is right. What it throws is no HotlaneError, so nothing takes it for an outage. */
export function invariant(holds: unknown, claim: string): asserts holds {
  if (!holds) throw new Error(`invariant broken: ${claim}`)
}

/** Every failure that hotlane foresees is a HotlaneError. Any other is a bug, which may have struck before or after a write. */
export function toHotlaneError(error: unknown): HotlaneError {
  if (error instanceof HotlaneError) return error
  const message = `a bug in hotlane, to be reported with the stack in this error's cause: ${messageOf(error)}`
  return new HotlaneError('OUTCOME_UNKNOWN', message, { cause: error })
}

/** An error as it crosses threads: a cloned Error would lose its class and its code. */
export interface PlainError extends Pick<HotlaneError, 'code' | 'message' | 'counts' | 'omitted'> {
  /** Only text: the rest of a cause may not be cloneable, or may hold a command with its password. */
  cause?: Pick<Error, 'name' | 'message' | 'stack'>
}

export function toPlain(error: unknown): PlainError {
  const { code, message, cause, counts, omitted } = toHotlaneError(error)
  const plain = counts ? { code, message, counts, omitted } : { code, message }
  if (!(cause instanceof Error)) return plain
  return { ...plain, cause: { name: cause.name, message: cause.message, stack: cause.stack } }
}

export function fromPlain({ code, message, cause, ...amounts }: PlainError): HotlaneError {
  return new HotlaneError(code, message, cause ? { ...amounts, cause: Object.assign(new Error(), cause) } : amounts)
}

export function hasCode(error: unknown, code: ErrorCode): error is HotlaneError {
  return error instanceof HotlaneError && error.code === code
}

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && error.message === '') return messageOf(error.errors[0])
  return error instanceof Error ? error.message : String(error)
}

export function closedError(): HotlaneError {
  return new HotlaneError('CLOSED', 'the engine is closed')
}
