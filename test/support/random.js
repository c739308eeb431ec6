/** A seeded stand-in for Math.random (SplitMix32), with `int(below)` and `pick(list)`. */
export function random(seed) {
  let state = seed | 0
  function next() {
    state = (state + 0x9e3779b9) | 0
    let bits = Math.imul(state ^ (state >>> 16), 0x21f0aaad)
    bits = Math.imul(bits ^ (bits >>> 15), 0x735a2d97)
    return ((bits ^ (bits >>> 15)) >>> 0) / 2 ** 32
  }
  const int = (below) => Math.floor(next() * below)
  return Object.assign(next, { int, pick: (list) => list[int(list.length)] })
}

/** Returns a function that draws ranks from 0 to size − 1, rank r with weight 1 / (r + 1)^exponent. */
export function zipf(size, { exponent = 1, seed = 1 } = {}) {
  const next = random(seed)
  const cumulative = new Float64Array(size)
  let total = 0
  for (let rank = 0; rank < size; rank++) cumulative[rank] = total += (rank + 1) ** -exponent
  return () => {
    const target = next() * total
    let low = 0
    for (let high = size - 1; low < high;) {
      const middle = (low + high) >>> 1
      if (cumulative[middle] < target) low = middle + 1
      else high = middle
    }
    return low
  }
}
