// node test/limiter/simulation.js [SEEDS] prints how much of a limit is admitted under overload.
import { fileURLToPath } from 'node:url'
import { auditWindows } from './audit.js'
import { EPOCH_MS, Fleet } from './fleet.js'

/** How a fleet's takes are spread: each gives a function from the time to the thread that takes. */
export const SPREADS = {
  even:
    ({ chance, threads }) =>
    () =>
      chance.pick(threads),
  'nine in ten on one process':
    ({ chance, threads }) =>
    () =>
      threads[chance.int(chance() < 0.9 ? 2 : threads.length)],
  'one process at a time, for up to 0.6 s': ({ chance, processes }) => {
    let turn = { until: 0 }
    return (now) => {
      if (now >= turn.until) turn = { until: now + chance() * 600, process: chance.pick(processes) }
      return chance.pick(turn.process.threads)
    }
  },
}

/** Takes arrive at random, `perMs` on average. Resolves to all that were answered. */
export async function offer(fleet, { spread, perMs, forMs, costOf = () => 1 }) {
  const takes = []
  const threadAt = spread(fleet)
  function arrive() {
    if (fleet.now >= forMs) return
    fleet.at(fleet.now - Math.log(1 - fleet.chance()) / perMs, arrive)
    const { clock, limiter } = threadAt(fleet.now)
    if (fleet.now < clock.pausedUntil) return
    const [from, cost] = [clock.date(), costOf()]
    void limiter
      .take('id', { cost })
      .then(({ allowed, resetAt }) => takes.push({ from, to: clock.date(), cost, allowed, resetAt }))
  }
  arrive()
  await fleet.until(fleet.sleep(forMs + 100))
  return takes
}

/** `worst` is the least share of the limit that a whole window admitted, among those that were asked for more. */
export async function measure(seed, { limit, perMs, windows, demand, spread }) {
  const fleet = new Fleet(seed, { limit, per: perMs })
  const forMs = windows * perMs + 50
  const takes = await offer(fleet, { spread, perMs: (demand * limit) / perMs, forMs })
  const admitted = takes.filter(({ allowed }) => allowed)
  const asked = auditWindows(
    takes.map((take) => ({ ...take, from: 0 })),
    Infinity,
  )
  const full = [...auditWindows(admitted, limit)].filter(([end]) => end < EPOCH_MS + forMs && asked.get(end) >= limit)
  return {
    takes: takes.length,
    denied: takes.length - admitted.length,
    worst: Math.min(...full.map(([, units]) => units / limit)),
    windows: full.length,
    steps: fleet.steps,
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const seeds = Array.from({ length: Number(process.argv[2] ?? 5) }, (_, index) => index + 1)
  const rows = []
  for (const perMs of [10_000, 1000]) {
    for (const [name, spread] of Object.entries(SPREADS)) {
      const runs = async (demand) => {
        const results = []
        for (const seed of seeds)
          results.push(await measure(seed, { limit: 10_000, perMs, windows: 2, demand, spread }))
        return results
      }
      const sum = (results, figure) => results.reduce((total, result) => total + result[figure], 0)
      const worst = (results) => `${(100 * Math.min(...results.map((result) => result.worst))).toFixed(2)}%`
      const calm = await runs(0.8)
      rows.push({
        window: `${perMs / 1000} s`,
        spread: name,
        'worst at 105%': worst(await runs(1.05)),
        'worst at 200%': worst(await runs(2)),
        'denied at 80%': `${sum(calm, 'denied')} of ${sum(calm, 'takes')}`,
        'steps per take': (sum(calm, 'steps') / sum(calm, 'takes')).toFixed(3),
      })
    }
  }
  console.table(rows)
}
