import type { Clock } from './clock.js'

/** Gathers what one tick has for each key, such as a slot, so that it can share a round trip. */
export class Batcher<Key, Item> {
  readonly #lists = new Map<Key, { items: Item[]; weight: number }>()
  readonly #clock: Pick<Clock, 'endOfTick'>
  readonly #maxWeight: number
  readonly #send: (key: Key, items: Item[]) => void

  /**
   * A list that reaches `maxWeight` leaves at once, so that the store works on it while the next fills. Only an item
   * that travels alone can exceed that weight.
   */
  constructor(clock: Pick<Clock, 'endOfTick'>, maxWeight: number, send: (key: Key, items: Item[]) => void) {
    this.#clock = clock
    this.#maxWeight = maxWeight
    this.#send = send
  }

  get empty(): boolean {
    return this.#lists.size === 0
  }

  add(key: Key, item: Item, weight: number = 1): void {
    let list = this.#lists.get(key)
    if (list && list.weight + weight > this.#maxWeight) {
      this.#dispatch(key, list.items)
      return this.add(key, item, weight)
    }
    if (!list) {
      if (this.empty) this.#clock.endOfTick(this.#sendAll)
      this.#lists.set(key, (list = { items: [], weight: 0 }))
    }
    list.items.push(item)
    if ((list.weight += weight) >= this.#maxWeight) this.#dispatch(key, list.items)
  }

  readonly #sendAll = (): void => {
    for (const [key, { items }] of this.#lists) this.#dispatch(key, items)
  }

  #dispatch(key: Key, items: Item[]): void {
    this.#lists.delete(key)
    this.#send(key, items)
  }
}
