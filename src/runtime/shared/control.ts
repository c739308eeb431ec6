import type { Clock } from '../../base/clock.js'
import { HotlaneError } from '../../base/errors.js'

/** 1 once the engine is closing or its service thread has died. */
const CLOSED = 0
/** Raised to wake the service thread. */
const WAKES = 1
/** What an exiting process is waiting for: an `Exit`, or 0. */
const EXIT = 2
/** Per seat: 0 while free, the thread's id plus one while taken, `LEFT` once the thread has detached. */
const SEATS = 3
const MAX_SEATS = 4096
/** Per seat: how often it has been freed, which tells one occupant from the next. */
const TURNS = SEATS + MAX_SEATS
const LEFT = -1
/** Per Redis target: how often the service thread has seen it move to other servers. Targets may share a word. */
const MOVES = TURNS + MAX_SEATS
const MOVE_WORDS = 16

/** The creating thread's seat. It is never in the table. */
export const OWNER_SEAT = MAX_SEATS
export const SEAT_COUNT = MAX_SEATS + 1

/** `MAY_SURVIVE`: more of the application may run, as when process 1 ignores the signal that would end any other. */
export const Exit = { FINAL: 1, MAY_SURVIVE: 2 } as const
export type Exit = (typeof Exit)[keyof typeof Exit]

/** What threads tell the service thread without a port: who is attached, and that the process is ending. */
export class Control {
  readonly #words: Int32Array

  static allocate(): SharedArrayBuffer {
    return new SharedArrayBuffer((MOVES + MOVE_WORDS) * Int32Array.BYTES_PER_ELEMENT)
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
  wake(): void {
    Atomics.add(this.#words, WAKES, 1)
    Atomics.notify(this.#words, WAKES)
  }

  /** Calls `listener` now, and after every `wake`. Their count is read first, so one during the call is not missed. */
  async listen(clock: Clock, listener: () => void): Promise<never> {
    for (;;) {
      const wakes = Atomics.load(this.#words, WAKES)
      listener()
      const wait = Atomics.waitAsync(this.#words, WAKES, wakes)
      await (wait.async ? wait.value : clock.nextTurn())
    }
  }

  /** One step claims the seat and names its thread, so a thread terminated here leaks nothing. */
  takeSeat(threadId: number): number {
    for (let seat = 0; seat < MAX_SEATS; seat++) {
      if (Atomics.compareExchange(this.#words, SEATS + seat, 0, threadId + 1) !== 0) continue
      this.wake()
      return seat
    }
    throw new HotlaneError('FULL', `attachEngine: ${MAX_SEATS} threads are attached already`)
  }

  leaveSeat(seat: number): void {
    Atomics.store(this.#words, SEATS + seat, LEFT)
    this.wake()
  }

  /** The turn changes before the seat is free, so its next occupant reads the new one. */
  freeSeat(seat: number): void {
    Atomics.add(this.#words, TURNS + seat, 1)
    Atomics.store(this.#words, SEATS + seat, 0)
  }

  turnOf(seat: number): number {
    return Atomics.load(this.#words, TURNS + seat)
  }

  noteMove(target: number): void {
    Atomics.add(this.#words, MOVES + (target % MOVE_WORDS), 1)
  }

  movesOf(target: number): number {
    return Atomics.load(this.#words, MOVES + (target % MOVE_WORDS))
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
    this.wake()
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
