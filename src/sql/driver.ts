import { invalid } from '../base/check.js'
import { messageOf } from '../base/errors.js'
import type { Server, Target } from './shared/target.js'

/** Every value is text, so that no number is rounded. */
export type Row = (string | null)[]

/** Of one statement. */
export interface Result {
  rows: Row[]
  /** The rows that a write matched, changed or not. */
  affected: number
}

/** Why a server refused a statement, as far as that decides what to do next. */
export type Reason =
  /** A value does not fit its column or a constraint, or a trigger raised. */
  | 'data'
  | 'duplicate'
  /** It gave up waiting for a lock. */
  | 'locked'
  /** It ran into a time limit, or is too long to be sent. */
  | 'too large'
  /** The transaction lost to another or was interrupted, and may succeed if it is tried again. */
  | 'conflict'
  | 'no table'
  | 'denied'
  | 'read-only'
  | 'login'
  | 'other'

/** One connection of a driver. It rejects with the driver's own errors. */
export interface Client {
  connect(): Promise<unknown>
  /** Takes statements between semicolons, and stops at the first that fails. */
  query(text: string): Promise<Result[]>
  /** Does not wait for the server. */
  destroy(): void
}

/** How to connect. */
export interface Dial {
  /** The driver's own. */
  options: object
  /** Whether to do without the TLS that `options` ask for, if the server offers none. */
  tlsIsOptional?: boolean
  /** Where PostgreSQL looks first for the tables that triggers and policies name. */
  schema?: string
}

/** What differs between `pg` and `mysql2`. */
export interface Driver {
  dialOf(server: Server & Target): Dial
  /** `onEnd` may be called more than once. */
  create(dial: Dial, onEnd: (error?: unknown) => void): Client
  /** Run first on each connection. The last statement gives the server's version. */
  readonly greeting: string
  /** Undefined unless the error is a server's answer to the statement, which therefore has not taken effect. */
  reasonOf(error: unknown): Reason | undefined
  /** Whether this side gave up a login, over TLS or its way of logging in, and would do so again. */
  brokeHandshake(error: Error): boolean
  /** A name, or a text, as it stands in a statement. */
  name(this: void, name: string): string
  text(this: void, text: string): string
}

/** Drivers are loaded by their first connection, so only those who count in SQL need one. */
export function loadPackage<T>(name: string, load: () => unknown): T {
  try {
    return load() as T
  } catch (error) {
    const [why] = messageOf(error).split('\n')
    throw invalid('sql', `needs the package ${name}; install it with \`npm install ${name}\` (${why})`)
  }
}
