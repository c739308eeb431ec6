// node test/chaos/locks.js [--seed N] [--seconds N] [--holds N]
//
// Processes update a resource that checks fencing tokens, while lock nodes are killed and frozen and
// holders are paused past their ttl. No update may be lost, and no token repeated or overtaken while valid.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { parseArgs } from 'node:util'
import { startScript } from '../support/child.js'
import { random } from '../support/random.js'
import { startRedis } from '../support/redis.js'

const PROCESSES = 4
const KEYS = ['a', 'b', 'c', 'd']
/** The least with which a caller votes for itself. */
const TTL_MS = 500
/** A run in which no lock is granted for this long has hung. */
const STALL_MS = 20_000

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0)

/** Runs for `seconds`, and then until there have been `holds` holds. Throws on a violation. */
export async function run({ seed, seconds, holds: leastHolds = 0, log }) {
  const [resource, ...nodes] = await Promise.all(Array.from({ length: 6 }, () => startRedis()))
  const setup = { nodes: nodes.map(({ url }) => url), resource: resource.url, keys: KEYS, ttlMs: TTL_MS }
  const script = new URL('locks/updater.js', import.meta.url)
  const updaters = Array.from({ length: PROCESSES }, (_, index) =>
    startScript(script, { args: [JSON.stringify({ ...setup, seed: seed * PROCESSES + index })] }),
  )
  const holds = () => sum(updaters.map(({ messages }) => messages.findLast((each) => each.holds)?.holds ?? 0))
  const faults = { kills: 0, freezes: 0, pauses: 0 }
  let running = true

  /** Two of these run, on separate nodes, and a restarted node stays without a vote for a while longer. */
  async function harmNodes(own, chance) {
    while (running) {
      await sleep(200 + chance.int(600))
      const node = chance.pick(own)
      const kill = chance() < 0.5
      log(`${kill ? 'killing' : 'freezing'} lock node ${nodes.indexOf(node)}`)
      faults[kill ? 'kills' : 'freezes']++
      await (kill ? node.kill() : node.freeze())
      await sleep(20 + chance.int(900))
      await (kill ? node.start() : node.thaw())
    }
  }

  async function pauseHolders(chance) {
    while (running) {
      await sleep(chance.int(1000))
      const updater = chance.pick(updaters)
      updater.send('pause')
      await updater.message((message) => message === 'pausing')
      updater.signal('SIGSTOP')
      log(`pausing holder ${updaters.indexOf(updater)}`)
      faults.pauses++
      await sleep(TTL_MS * (1.5 + chance()))
      updater.signal('SIGCONT')
      updater.send('resume')
    }
  }

  async function watch() {
    const endsAt = performance.now() + seconds * 1000
    let progress = { holds: 0, at: performance.now() }
    while (running && (performance.now() < endsAt || holds() < leastHolds)) {
      await sleep(100)
      if (holds() > progress.holds) progress = { holds: holds(), at: performance.now() }
      assert.ok(performance.now() - progress.at < STALL_MS, `no lock was granted for ${STALL_MS} ms`)
    }
    running = false
  }

  const harms = [
    harmNodes(nodes.slice(0, 3), random(seed)),
    harmNodes(nodes.slice(3), random(seed + 1)),
    pauseHolders(random(seed + 2)),
  ]
  try {
    const crash = Promise.race(updaters.map(({ exited }) => exited)).then(({ stderr }) => assert.fail(stderr))
    await Promise.race([Promise.all([watch(), ...harms]), crash])
    for (const updater of updaters) updater.send('stop')
    const reports = await Promise.all(updaters.map((updater) => updater.message(({ figures }) => figures)))
    const total = (name) => sum(reports.map(({ figures }) => figures[name]))
    const stored = await Promise.all(KEYS.map((key) => resource.client.hgetall(key)))
    for (const { value, writes } of stored) assert.equal(value, writes, 'an update was lost')
    assert.equal(sum(stored.map(({ value = 0 }) => Number(value))), total('updates'), 'an update was lost')
    const totals = Object.keys(reports[0].figures).map((name) => [name, total(name)])
    return { holds: sum(reports.map((report) => report.holds)), ...Object.fromEntries(totals), ...faults }
  } finally {
    running = false
    await Promise.all(updaters.map((updater) => updater.kill()))
    await Promise.allSettled(harms)
    await Promise.all([resource, ...nodes].map((server) => server.kill()))
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const number = (fallback) => ({ type: 'string', default: String(fallback) })
  const { values } = parseArgs({ options: { seed: number(1), seconds: number(10), holds: number(10_000) } })
  const [seed, seconds, holds] = [values.seed, values.seconds, values.holds].map(Number)
  console.log(await run({ seed, seconds, holds, log: console.log }))
}
