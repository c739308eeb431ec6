import { HotlaneError } from '../../base/errors.js'

/** 1 once the engine is closing or its service thread has died. */
const CLOSED = 0
/** Raised to wake the service thread. */
const BELL = 1
/** What an exiting process is waiting for: an `Exit`, or 0. */
const EXIT = 2
/** Per seat: 0 while free, the thread's id plus one while taken, `LEFT` once the thread has detached. */
const SEATS = 3
const MAX_SEATS = 4096
/** Per seat: how often it has been freed, which tells one occupant from the next. */
const TURNS = SEATS + MAX_SEATS
const LEFT = -1

/** The creating thread's seat. It is never in the table. */
export const OWNER_SEAT = MAX_SEATS
export const SEAT_COUNT = MAX_SEATS + 1

/** `MAY_SURVIVE`: process 1 ignores the signal that would end any other. */
export const Exit = { FINAL: 1, MAY_SURVIVE: 2 } as const
export type Exit = (typeof Exit)[keyof typeof Exit]

/** What threads tell the service thread without a port: who is attached, and that the process is ending. */
export class Control {
  readonly #words: Int32Array

  static allocate(): SharedArrayBuffer {
    return new SharedArrayBuffer((TURNS + MAX_SEATS) * Int32Array.BYTES_PER_ELEMENT)
  }

  constructor(memory: SharedArrayBuffer) {
    this.#words = new Int32Array(memory)
  }

  get closed(): boolean {
    return Atomics.load(this.#words, CLOSED) === 1
  }

  markClosed(): void {
    Atomics.store(this.#words, CLOSED, 1)
  }

  /** What the caller wrote before is visible to the listener that this wakes. */
  ring(): void {
    Atomics.add(this.#words, BELL, 1)
    Atomics.notify(this.#words, BELL)
  }

  /** Calls `listener` now, and after every ring. The bell is read first, so a ring during the call is not missed. */
  async listen(listener: () => void): Promise<never> {
    for (;;) {
      const rings = Atomics.load(this.#words, BELL)
      listener()
      const wait = Atomics.waitAsync(this.#words, BELL, rings)
      await (wait.async ? wait.value : new Promise(setImmediate))
    }
  }

  /** One step claims the seat and names its thread, so a thread terminated here leaks nothing. */
  takeSeat(threadId: number): number {
    for (let seat = 0; seat < MAX_SEATS; seat++) {
      if (Atomics.compareExchange(this.#words, SEATS + seat, 0, threadId + 1) !== 0) continue
      this.ring()
      return seat
    }
    throw new HotlaneError('FULL', `attachEngine: ${MAX_SEATS} threads are attached already`)
  }

  leaveSeat(seat: number): void {
    Atomics.store(this.#words, SEATS + seat, LEFT)
    this.ring()
  }

  /** The turn changes before the seat is free, so its next occupant reads the new one. */
  freeSeat(seat: number): void {
    Atomics.add(this.#words, TURNS + seat, 1)
    Atomics.store(this.#words, SEATS + seat, 0)
  }

  turnOf(seat: number): number {
    return Atomics.load(this.#words, TURNS + seat)
  }

  /** The seats in use. One whose thread has detached has no `threadId`. */
  *seats(): Generator<{ seat: number; threadId: number | undefined }> {
    for (let seat = 0; seat < MAX_SEATS; seat++) {
      if (this.#words[SEATS + seat] === 0) continue
      // Pairs with `leaveSeat`: all that the thread wrote is visible from here on.
      const occupant = Atomics.load(this.#words, SEATS + seat)
      yield { seat, threadId: occupant === LEFT ? undefined : occupant - 1 }
    }
  }

  /** Blocks this thread until the service thread has done its last work. False if it took too long. */
  awaitExit(exit: Exit, timeoutMs: number): boolean {
    Atomics.store(this.#words, EXIT, exit)
    this.ring()
    return Atomics.wait(this.#words, EXIT, exit, timeoutMs) !== 'timed-out'
  }

  get exit(): Exit | 0 {
    return Atomics.load(this.#words, EXIT) as Exit | 0
  }

  finishExit(): void {
    Atomics.store(this.#words, EXIT, 0)
    Atomics.notify(this.#words, EXIT)
  }
}
