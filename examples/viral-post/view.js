import { clearScreenDown, moveCursor } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'

const BAR_DECADES = 10

export const figure = (value) => Math.round(value).toLocaleString('en-US')

/** Text from a log, with what a terminal would obey made visible. */
export function printable(text) {
  return text.replaceAll(/[\p{Cc}\p{Bidi_Control}]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`)
}

export function verdict(what, counted, stored) {
  const exact = counted === stored
  console.log(`${what} in the store: ${figure(stored)}, ${exact ? 'exact' : `but ${figure(counted)} were counted`}`)
  return exact
}

/** Shows how fast `sample()`'s counts and writes grow: redrawn in a terminal, a line each second in a pipe. */
export function showRates(sample) {
  const live = process.stdout.isTTY && process.env.TERM !== 'dumb'
  const stopping = new AbortController()
  const started = performance.now()
  let drawnLines = 0

  async function watch() {
    const recent = [{ at: started, counts: 0, writes: 0 }]
    while (!stopping.signal.aborted) {
      await sleep(live ? 200 : 1000, undefined, { signal: stopping.signal }).catch(() => {})
      const now = { ...(await sample()), at: performance.now() }
      recent.push(now)
      // Wide enough to hold two flushes, or the rate of writes would flicker.
      while (now.at - recent[1].at >= 2000) recent.shift()
      const rate = (name) => ((now[name] - recent[0][name]) * 1000) / (now.at - recent[0].at)
      const [counts, writes, seconds] = [rate('counts'), rate('writes'), ((now.at - started) / 1000).toFixed(1)]
      if (live) draw(counts, writes, `${figure(now.counts)} likes in ${seconds} s`)
      else
        console.log(
          `${seconds.padStart(5)} s ${figure(counts).padStart(14)} counts/s ${figure(writes).padStart(3)} store writes/s`,
        )
    }
  }

  function draw(counts, writes, footer) {
    const columns = process.stdout.columns || 80
    const width = Math.max(0, Math.min(columns - 33, 50))
    const bar = (rate) => '█'.repeat(Math.ceil(Math.min(1, Math.log10(1 + rate) / BAR_DECADES) * width))
    const lines = [
      `counts/s       ${figure(counts).padStart(14)}  ${bar(counts)}`,
      `store writes/s ${figure(writes).padStart(14)}  ${bar(writes)}`,
      `${footer} (bars on a log scale)`,
    ]
    moveCursor(process.stdout, 0, -drawnLines)
    clearScreenDown(process.stdout)
    // A line that wrapped would leave a copy behind at each redraw.
    for (const line of lines) console.log(line.slice(0, columns - 1))
    drawnLines = lines.length
  }

  const watching = watch()
  return {
    stop() {
      stopping.abort()
      return watching
    },
  }
}
