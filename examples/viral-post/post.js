import { countersOf } from './counters.js'
import { figure, showRates, verdict } from './view.js'

const POST = 42
const LIKES_PER_TASK = 2_000_000

/** Every thread likes one post for `seconds`. Resolves to whether the stored total is exact. */
export async function goViral(engine, pool, seconds) {
  const { likes } = countersOf(engine)
  const writes = async () => (await engine.stats()).flush.writes
  let counted = 0
  const view = showRates(async () => ({ counts: counted, writes: await writes() }))

  const deadline = performance.now() + seconds * 1000
  async function keepLiking() {
    do {
      await pool.run({ post: POST, times: LIKES_PER_TASK })
      counted += LIKES_PER_TASK
    } while (performance.now() < deadline)
  }
  try {
    // Two tasks for each thread, so that none waits for its next.
    await Promise.all(Array.from({ length: pool.maxThreads * 2 }, keepLiking))
    await engine.flush()
  } finally {
    await view.stop()
  }

  console.log(`\n${figure(counted)} likes took ${figure(await writes())} store writes`)
  return verdict('likes', counted, await likes.get(POST))
}
