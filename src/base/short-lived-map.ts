const LEAST_WRITES_PER_COPY = 256

/**
 * A Map for entries that last about a round trip.
 *
 * V8 rebuilds a Map's table as entries come and go, each time in the generation of the last one. Once a Map
 * is old, its discarded tables therefore carry all that they point to through young collections. A copy
 * starts young, and stays so while it is busy. Redis hits in bench/suites/cache.js show the difference.
 */
export class ShortLivedMap<K, V> {
  #map = new Map<K, V>()
  #writes = 0

  get size(): number {
    return this.#map.size
  }

  get(key: K): V | undefined {
    return this.#map.get(key)
  }

  set(key: K, value: V): void {
    if (++this.#writes > LEAST_WRITES_PER_COPY + 2 * this.#map.size) {
      this.#map = new Map(this.#map)
      this.#writes = 0
    }
    this.#map.set(key, value)
  }

  delete(key: K): void {
    this.#map.delete(key)
  }

  values(): Iterable<V> {
    return this.#map.values()
  }

  clear(): void {
    this.#map.clear()
  }
}
