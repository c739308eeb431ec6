import type { Clock } from '../../base/clock.js'
import { Semaphore } from './semaphore.js'

/** About two milliseconds of work. */
const CALLS_PER_TURN = 256

/** Spreads a burst of calls over turns of the event loop, in order, so that renewals and other features get theirs. */
export class Pacer {
  readonly #room = new Semaphore(CALLS_PER_TURN)
  readonly #clock: Clock
  #started = 0

  constructor(clock: Clock) {
    this.#clock = clock
  }

  run<T>(call: () => Promise<T>): Promise<T> {
    return new Promise((resolve) => {
      this.#room.enter(() => {
        if (this.#started++ === 0) void this.#clock.nextTurn().then(this.#nextTurn)
        resolve(call())
      })
    })
  }

  readonly #nextTurn = (): void => {
    let started = this.#started
    for (this.#started = 0; started > 0; started--) this.#room.exit()
  }
}
