// The process of one case: run.js starts it, and is sent the case's figures.
import { Bench } from 'tinybench'
import { startRedis } from '../test/support/redis.js'

const [suite, title, defaultTimeMs] = process.argv.slice(2)

/**
 * Calls `loop`, which does `ops` operations and may be async, over and over. The rate is that of the whole
 * run after warm-up, pauses included. `verify` is then awaited with the number of operations, warm-up included.
 */
async function time(loop, { ops, verify, timeMs = Number(defaultTimeMs) }) {
  const bench = new Bench({ time: timeMs, iterations: 3, warmupTime: timeMs / 4, warmupIterations: 2, throws: true })
  let calls = 0
  bench.add(title, loop, { async: true, afterEach: () => calls++ })
  const [{ result }] = await bench.run()
  if (result.latency.mean < 0.02) throw new Error('a loop this short measures the timer: do more operations in each')
  await verify?.(calls * ops)
  return { perSecond: (ops * 1000) / result.latency.mean }
}

// Through exit, so that servers and children are ended too.
process.on('disconnect', () => process.exit(1))
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))

const { cases } = await import(`./suites/${suite}.js`)
const figures = await cases[title]({ time, redis: await startRedis() })
process.send(figures, () => process.exit(0))
