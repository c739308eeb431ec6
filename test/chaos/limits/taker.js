// One process of the limits' run, with two threads. Both report what they were allowed, twenty times a second.
import '../counters/clock.js'
import { setTimeout as sleep } from 'node:timers/promises'
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads'
import { attachEngine, createEngine } from '../../../dist/index.js'

const { target, rules, skewed, calmTakes } = isMainThread ? JSON.parse(process.argv[2]) : workerData
const engine = isMainThread ? createEngine({ redis: target }).on('error', () => {}) : attachEngine()
const limiters = Object.fromEntries(Object.entries(rules).map(([name, rule]) => [name, engine.limiter(name, rule)]))
const tell = isMainThread ? (message) => process.send(message) : (message) => parentPort.postMessage(message)
const log = []

async function take(name, id, cost = 1) {
  const from = Date.now()
  const { allowed, degraded, resetAt } = await limiters[name].take(id, { cost })
  // `to` is rounded up, as `from` is down.
  if (allowed && !degraded) log.push({ name, id, from, to: Date.now() + 1, cost, resetAt })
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
