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

/** Every error that hotlane raises. Branch on `code`; the message is for people. */
export class HotlaneError extends Error {
  override readonly name: string = 'HotlaneError'
  readonly code: ErrorCode

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options)
    this.code = code
  }
}

/** An error as it crosses threads: a cloned Error would lose its class and its code. */
export interface PlainError {
  code: ErrorCode
  message: string
}

export function toPlain(error: unknown): PlainError {
  if (error instanceof HotlaneError) return { code: error.code, message: error.message }
  return { code: 'OUTCOME_UNKNOWN', message: `unexpected failure: ${messageOf(error)}` }
}

export function fromPlain({ code, message }: PlainError): HotlaneError {
  return new HotlaneError(code, message)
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
