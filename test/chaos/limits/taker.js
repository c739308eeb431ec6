// One process of the limits' run, with two threads. Both report what they were allowed, twenty times a second.
import '../counters/clock.js'
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads'
import { attachEngine, createEngine } from '../../../dist/index.js'

const { target, rules, skewed, calmTakes } = isMainThread ? JSON.parse(process.argv[2]) : workerData
const engine = isMainThread ? createEngine({ redis: target }).on('error', () => {}) : attachEngine()
const limiters = Object.fromEntries(Object.entries(rules).map(([name, rule]) => [name, engine.limiter(name, rule)]))
const tell = isMainThread ? (message) => process.send(message) : (message) => parentPort.postMessage(message)
const log = []
const PLANS = [
  ['changing', 'steady'],
  ['tokens', 'steady'],
]

async function take(name, id, cost = 1) {
  const from = Date.now()
  const { allowed, degraded, resetAt } = await limiters[name].take(id, { cost })
  // `to` is rounded up, as `from` is down.
  if (allowed && !degraded) log.push({ name, id, from, to: Date.now() + 1, cost, resetAt })
}

/** Takes an estimate from all of these limits, works for a while, and settles. */
async function serve(names, turn) {
  const [from, cost, used] = [Date.now(), 10, (7 * turn) % 16]
  const { allowed, decisions } = await engine.takeAll(
    names.map((name) => ({ limiter: limiters[name], id: 'hot', cost })),
  )
  if (!allowed) return
  const to = Date.now() + 1
  await sleep((37 * turn) % 400)
  for (const [index, name] of names.entries()) {
    const { degraded, resetAt } = decisions[index]
    const began = Date.now()
    const settled = await limiters[name].settle(decisions[index], used).then(
      () => ({ from: began, to: Date.now() + 1 }),
      (error) => assert.match(error.code, /^(STORE_UNAVAILABLE|STORE_REJECTED|OUTCOME_UNKNOWN)$/),
    )
    if (!degraded) log.push({ name, id: 'hot', per: rules[name].per, from, to, cost, used, resetAt, settled })
  }
}

const report = () => tell({ admitted: log.splice(0) })
const burst = (count, action) => Promise.all(Array.from({ length: count }, (_, index) => action(index)))

const phases = {
  /** One id is asked for exactly `calmTakes`, and the other for more than there is. */
  async calm() {
    for (let taken = 0; taken < calmTakes; taken += 10) {
      await burst(10, () => Promise.all([take('calm', 'under'), take('calm', 'over'), take('calm', 'over')]))
      await sleep(20)
    }
    report()
    tell({ calmed: true })
  },
  /** A wrong clock would misplace its takes in time, so that process keeps to the quota, which outlasts the run. */
  async storm() {
    const names = skewed ? ['quota'] : ['quota', 'window', 'bucket']
    for (let turn = 0; ; turn++) {
      await burst(20, (index) => Promise.all(names.map((name) => take(name, 'hot', index === 0 ? 3 : 1))))
      for (const each of skewed ? [] : PLANS) void serve(isMainThread ? each : each.toReversed(), turn)
      if (turn % 5 === 0) report()
      await sleep(10)
    }
  },
}

const worker = isMainThread && new Worker(new URL(import.meta.url), { workerData: JSON.parse(process.argv[2]) })
if (worker) worker.on('message', tell)
;(isMainThread ? process : parentPort).on('message', (next) => {
  if (worker) worker.postMessage(next)
  void phases[next]()
})
await engine.ready().catch(() => {})
tell({ ready: true })
