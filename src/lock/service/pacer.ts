import { Gate } from './gate.js'

/** About two milliseconds of work. */
const CALLS_PER_TURN = 256

/** Spreads a burst of calls over turns of the event loop, in order, so that renewals and other features get theirs. */
export class Pacer {
  readonly #gate = new Gate(CALLS_PER_TURN)
  #started = 0

  run<T>(call: () => Promise<T>): Promise<T> {
    return new Promise((resolve) => {
      this.#gate.enter(() => {
        if (this.#started++ === 0) setImmediate(this.#nextTurn)
        resolve(call())
      })
    })
  }

  readonly #nextTurn = (): void => {
    const started = this.#started
    this.#started = 0
    for (let call = 0; call < started; call++) this.#gate.exit()
  }
}
