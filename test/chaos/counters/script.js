// What a thread counts is a function of its name and of how far it got, so a ledger needs only that number.
import { closeSync, openSync, readFileSync, writeFileSync, writeSync } from 'node:fs'

export const SHARED_IDS = [0, 1, 2]
const FRESH_IDS = 2048

/** Add number `n` of a thread. All ids but those of 'shared' are its own, so no other thread's loss can hide a double. */
export function addOf(thread, n) {
  if (n % 16 === 0) return ['own', `${thread}:fresh:${(n / 16) % FRESH_IDS}`, 1]
  // Past 32 bits every add takes a new cell, which keeps pages turning over.
  if (n % 2 === 1) return ['own', `${thread}:wide:${n >> 16}`, 2 ** 31 + n]
  if (n % 4 === 2) return ['own', `${thread}:hot:${n % 3}`, 1 + (n % 5)]
  return ['shared', SHARED_IDS[n % SHARED_IDS.length], 1]
}

const FIELDS = [
  /** Adds that have returned. One more may have been made. */
  'done',
  /** Of those, how many are known to be in the log or the store. */
  'kept',
  /** Events whose `record` has resolved. One more may have been counted. */
  'recorded',
  /** Calls of `incrNow` that have begun, and those that have resolved. */
  'called',
  'answered',
  /** 1 once the thread has stopped by itself, with nothing under way. */
  'stopped',
]

/** A thread's page in the ledger: a plain file, written without hotlane, that outlives kill -9. */
export class Page {
  #file
  #value = new Float64Array(1)

  static create(path) {
    writeFileSync(path, Buffer.alloc(FIELDS.length * 8))
  }

  static read(path) {
    const bytes = readFileSync(path)
    return Object.fromEntries(FIELDS.map((name, i) => [name, bytes.readDoubleLE(i * 8)]))
  }

  constructor(path) {
    this.#file = openSync(path, 'r+')
  }

  set(field, value) {
    this.#value[0] = value
    writeSync(this.#file, this.#value, 0, 8, FIELDS.indexOf(field) * 8)
  }

  close() {
    closeSync(this.#file)
  }
}
