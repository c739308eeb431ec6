// One key, read 5,000 times a second by 4 processes of 2 threads. It takes 2 s to load and lives 5 s.
// Loads that overlap are one refresh. The first fill is left out, and the next ten refreshes are measured.
import { fork } from 'node:child_process'
import { on, once } from 'node:events'

const PROCESSES = 4
const REFRESHES = 10
/** A quarter of a load: far more than any round trip. */
const WAITED_MS = 500

const stampede =
  (contender) =>
  async ({ redis }) => {
    const script = new URL('cache/reader.js', import.meta.url)
    const children = Array.from({ length: PROCESSES }, () => fork(script, [contender, redis.url], { execArgv: [] }))
    const tell = (message) => children.forEach((child) => child.send(message))
    await Promise.all(children.map((child) => once(child, 'message')))

    const tally = { loads: 0, running: 0, refreshes: -1 }
    const startedAt = performance.now()
    function count(news) {
      if (news === 'began' && tally.refreshes >= 0 && tally.refreshes < REFRESHES) tally.loads++
      if (news === 'began') tally.running++
      if (news !== 'ended' || --tally.running > 0) return
      if (++tally.refreshes === 0) tell('measure')
      if (tally.refreshes === REFRESHES) tell('stop')
    }
    const reports = children.map(async (child) => {
      for await (const [news] of on(child, 'message', { close: ['exit'] })) {
        if (Array.isArray(news)) return news
        count(news)
      }
      throw new Error('a reader ended early')
    })
    tell('start')
    const waits = Float64Array.from((await Promise.all(reports)).flat()).sort()
    for (const child of children) child.kill()
    return {
      loadsPerRefresh: tally.loads / REFRESHES,
      secondsPerRefresh: (performance.now() - startedAt - 2000) / 1000 / REFRESHES,
      p99WaitMs: waits[Math.floor(waits.length * 0.99)],
      longestWaitMs: waits.at(-1),
      waiters: waits.filter((ms) => ms > WAITED_MS).length,
      reads: waits.length,
    }
  }

export const cases = Object.fromEntries(['cache-aside', 'BentoCache', 'hotlane'].map((name) => [name, stampede(name)]))

export const targets = [
  { case: 'hotlane', figure: 'loadsPerRefresh', atMost: 1 },
  { case: 'hotlane', figure: 'waiters', atMost: 0 },
]
