/** A counting semaphore that starts its callers in order of arrival. */
export class Gate {
  readonly #limit: number
  #waiting: (() => void)[] = []
  /** Reversed, since `shift` copies a long array. */
  #next: (() => void)[] = []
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
    while (this.#inside < this.#limit && this.#next.length + this.#waiting.length > 0) {
      if (this.#next.length === 0) [this.#next, this.#waiting] = [this.#waiting.reverse(), this.#next]
      this.#inside++
      this.#next.pop()!()
    }
    this.#admitting = false
  }
}
