import { Deque } from '../../base/deque.js'

export class Semaphore {
  readonly #limit: number
  readonly #waiting = new Deque<() => void>()
  #inside = 0
  #admitting = false

  constructor(limit: number) {
    this.#limit = limit
  }

  get empty(): boolean {
    return this.#inside === 0
  }

  /** Calls `start` when there is room, in order of arrival. It must lead to one call of `exit`. */
  enter(start: () => void): void {
    this.#waiting.push(start)
    this.#admit()
  }

  exit(): void {
    this.#inside--
    this.#admit()
  }

  #admit(): void {
    if (this.#admitting) return
    this.#admitting = true
    while (this.#inside < this.#limit && this.#waiting.length > 0) {
      this.#inside++
      this.#waiting.shift()!()
    }
    this.#admitting = false
  }
}
