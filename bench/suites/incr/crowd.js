// What a real process does to V8's assumptions: many counters, every kind of id and amount, and a cache in use.
import { outOfLine } from '../../../dist/base/out-of-line.js'

const IDS = [7, 'post-7', 2 ** 40, 7n, -3, '7']
const AMOUNTS = [1, -1, 1000, 2 ** 30, -(2 ** 30)]

/** Uses 50 counters and a cache hard, and returns a loop that goes on using them beside `loop`. */
export async function inCrowd(engine, loop) {
  const counters = Array.from({ length: 50 }, (_, i) => engine.counter(`other${i}`, i % 5 ? {} : { rollup: true }))
  const handles = counters.map((counter, i) => counter.bind(IDS[i % IDS.length]))
  const cache = engine.cache('profiles')
  let turn = 0
  function use() {
    const counter = counters[turn % 50]
    for (const id of IDS) counter.incr(id, AMOUNTS[turn % 7] ?? undefined)
    handles[turn % 50].incr()
    if (turn % 1000 === 0) for (const by of [2 ** 31 - 1, 2 ** 31 - 1, 2 ** 40]) counter.incr(1, by)
    if (turn % 100 === 0) counter.incrMany(IDS)
    return cache.getOrSet(turn++ % 200, () => ({ turn }))
  }
  for (let i = 0; i < 50_000; i++) await use()
  // Inlined into this rarely called function, the loop would not reach V8's best compiler before the timing ends.
  const alone = outOfLine(loop)
  return () => {
    alone()
    return use()
  }
}
