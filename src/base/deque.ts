/** A list that grows and shrinks at both ends in constant time. An array's `shift` moves all of a long one. */
export class Deque<T> {
  /** The first items, in reverse. */
  #front: T[] = []
  #back: T[] = []

  get length(): number {
    return this.#front.length + this.#back.length
  }

  get last(): T | undefined {
    return this.at(this.length - 1)
  }

  at(index: number): T | undefined {
    const before = this.#front.length
    return index < 0 ? undefined : index < before ? this.#front[before - 1 - index] : this.#back[index - before]
  }

  push(item: T): void {
    this.#back.push(item)
  }

  unshift(item: T): void {
    this.#front.push(item)
  }

  shift(): T | undefined {
    if (this.#front.length === 0) this.#front = this.#back.splice(0, (this.#back.length + 1) >> 1).reverse()
    return this.#front.pop()
  }

  pop(): T | undefined {
    if (this.#back.length === 0) this.#back = this.#front.splice(0, (this.#front.length + 1) >> 1).reverse()
    return this.#back.pop()
  }

  *[Symbol.iterator](): Generator<T> {
    for (let index = 0; index < this.length; index++) yield this.at(index)!
  }
}
