// node test/chaos/limits.js [--seed N] [--seconds N]
//
// Four processes of two threads share limits. First in peace, where a limit must be reached and not denied early;
// then while replies are cut, Redis freezes, restarts and refuses, and processes are stopped and killed. Nothing may
// pass its limit but by an overrun that was charged, though two rules share a name and restarts change between them.
// Last comes a failover, which may add to the windows that it interrupts, and to no later one.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { parseArgs } from 'node:util'
import { auditBucket, auditSettledWindows, auditWindows, withoutOverrun } from '../limiter/audit.js'
import { startScript } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { random } from '../support/random.js'
import { startStore } from './counters/store.js'

const SKEWS_MS = [0, 0, 0, 3_600_000]
const THREADS = 2 * SKEWS_MS.length
const PATIENCE = { timeoutMs: 120_000 }
const RULES = {
  calm: { limit: 10_000, per: '10m' },
  quota: { limit: 50_000, per: '1d' },
  window: { limit: 3000, per: '1s' },
  bucket: { limit: 3000, per: '1s', burst: 3000 },
  // These and `changing` are taken together, and settled.
  tokens: { limit: 3000, per: 86_400_000 },
  steady: { limit: 1500, per: '1s', burst: 1500 },
}
/** Each process that starts has the other one. */
const CHANGING = [
  { limit: 800, per: 1500 },
  { limit: 300, per: 400 },
]

/** Throws on a violation. */
export async function run({ seed, seconds, log }) {
  const chance = random(seed)
  const store = await startStore()
  const admitted = []
  const faults = { pauses: 0, kills: 0 }
  const of = (name, id = 'hot') => admitted.filter((take) => take.name === name && take.id === id)
  const unitsOf = (takes) => takes.reduce((sum, { cost }) => sum + cost, 0)

  let starts = 0
  function start(skewMs) {
    const setup = {
      target: store.targets.redis,
      rules: { ...RULES, changing: CHANGING[starts++ % 2] },
      skewed: skewMs !== 0,
      calmTakes: (0.8 * RULES.calm.limit) / THREADS,
    }
    const child = startScript(new URL('limits/taker.js', import.meta.url), {
      args: [JSON.stringify(setup)],
      env: { CHAOS_SKEW_MS: skewMs },
    })
    child.process.on('message', (message) => admitted.push(...(message.admitted ?? [])))
    return child
  }
  const takers = SKEWS_MS.map(start)
  const bothThreads = (taker, news) => Promise.all([1, 2].map(() => taker.message((message) => message[news])))
  const begin = (taker, phase) => bothThreads(taker, 'ready').then(() => taker.send(phase))

  const harms = {
    'cutting replies': () => store.cutReplies(3, /hl:r1/),
    'freezing Redis': () => store.freeze(chance.int(1500)),
    'restarting Redis': () => store.restart(chance.int(500)),
    'withdrawing a right': () => store.withdraw([chance.pick(['-set', '-mget', '-time', '-evalsha'])], chance.int(700)),
    'throttling the link': () => store.throttle(20_000, chance.int(1000)),
    'flushing scripts': () => store.primary.client.script('FLUSH'),
    async 'stopping a process'() {
      const taker = chance.pick(takers)
      faults.pauses++
      taker.signal('SIGSTOP')
      await sleep(chance.int(2000))
      taker.signal('SIGCONT')
    },
    async 'killing a process'() {
      const index = chance.int(takers.length)
      faults.kills++
      assert.equal((await takers[index].kill()).stderr, '')
      await begin((takers[index] = start(SKEWS_MS[index])), 'storm')
    },
  }

  try {
    await Promise.all(takers.map((taker) => begin(taker, 'calm').then(() => bothThreads(taker, 'calmed'))))
    const calm = { under: unitsOf(of('calm', 'under')), over: unitsOf(of('calm', 'over')) }
    assert.ok(calm.under >= 0.999 * 0.8 * RULES.calm.limit, `${calm.under} were admitted at 80% of the limit`)
    assert.ok(
      calm.over >= 0.99 * RULES.calm.limit && calm.over <= RULES.calm.limit,
      `${calm.over} were admitted under overload`,
    )

    for (const taker of takers) taker.send('storm')
    const names = Object.keys(harms)
    for (let turn = 0, endsAt = Date.now() + seconds * 1000; turn < names.length || Date.now() < endsAt; turn++) {
      await sleep(300 + chance.int(700))
      const name = names[turn] ?? chance.pick(names)
      log(name)
      await harms[name]()
    }
    await store.replicated()
    const quota = unitsOf(of('quota'))
    assert.ok(quota <= RULES.quota.limit, `the quota admitted ${quota}`)
    auditSettledWindows(of('tokens'), RULES.tokens.limit, RULES.tokens.per)
    const tokens = of('tokens').reduce((sum, { used }) => sum + used, 0)

    log('failing over')
    const failedAt = Date.now()
    await store.failOver(200)
    const healedAt = Date.now() + 2000
    await eventually(
      () =>
        new Set(
          of('window')
            .filter(({ from }) => from > healedAt)
            .map(({ resetAt }) => resetAt),
        ).size > 2,
      PATIENCE,
    )
    for (const { stderr } of takers) assert.equal(stderr, '')

    const undisturbed = (name) => of(name).filter(({ from, to }) => to < failedAt || from > healedAt)
    const windows = auditWindows(undisturbed('window'), RULES.window.limit)
    auditBucket(undisturbed('bucket'), RULES.bucket.burst, RULES.bucket.limit / 1000)
    auditBucket(undisturbed('steady').map(withoutOverrun), RULES.steady.burst, RULES.steady.limit / 1000)
    const windowsByRule = CHANGING.map(({ limit, per }) => {
      const takes = undisturbed('changing').filter((take) => take.per === per)
      return auditSettledWindows(takes, limit, per).size
    })
    assert.ok(tokens > 0 && windowsByRule.every((size) => size > 0), 'a plan admitted nothing')
    const full = [...windows.values()].filter((units) => units >= 0.99 * RULES.window.limit).length
    return {
      ...calm,
      quota,
      windows: windows.size,
      fullWindows: full,
      bucket: unitsOf(of('bucket')),
      tokens,
      windowsByRule: windowsByRule.join(' and '),
      ...faults,
      ...store.figures,
    }
  } finally {
    await Promise.all(takers.map((taker) => taker.kill()))
    await store.stop()
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const number = (fallback) => ({ type: 'string', default: String(fallback) })
  const { values } = parseArgs({ options: { seed: number(1), seconds: number(20) } })
  console.log(await run({ seed: Number(values.seed), seconds: Number(values.seconds), log: console.log }))
}
