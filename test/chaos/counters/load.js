// The work of one thread in the chaos run. As a worker's entry point, it attaches and works until terminated.
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { isMainThread, parentPort, workerData } from 'node:worker_threads'
import { attachEngine } from 'hotlane'
import { random } from '../../support/random.js'
import './clock.js'
import { errandsOf } from './errands.js'
import { distinctsOf, memberOf } from './members.js'
import { meteringOf } from './meters.js'
import { addOf, Page } from './script.js'

const ADDS_PER_TICK = 40
const TICK_MS = 10
export const OUTAGE = ['STORE_UNAVAILABLE', 'OUTCOME_UNKNOWN', 'STORE_REJECTED']

/** A bug has the code of a write that was not answered, and is no excuse. */
export function isExcused(codes, { code, message }) {
  return codes.includes(code) && !message.includes('a bug in hotlane')
}

/** Resolves to whether `work` succeeded. Only these codes are an excuse. */
export async function tolerating(codes, work) {
  try {
    await work()
    return true
  } catch (error) {
    if (isExcused(codes, error)) return false
    throw error
  }
}

/** Starts working. `stop` resolves once all that it began has ended. */
export function startLoad(engine, { thread, ledger, seed, soak, definitions }) {
  const page = new Page(join(ledger, thread))
  const counters = { own: engine.counter('own', definitions.own), shared: engine.counter('shared', definitions.shared) }
  const distincts = distinctsOf(engine)
  const meter = definitions.own.sql && meteringOf(engine, thread)
  const served = {}
  // It is only ever awaited, so in Redis its calls use this thread's own connection.
  const awaited = engine.counter('awaited', {})
  const chance = random(seed + 1)
  let [done, recorded, called, answered, running] = [0, 0, 0, 0, true]

  function add() {
    for (const end = done + ADDS_PER_TICK; done < end; page.set('done', ++done)) {
      const [name, visited, member] = memberOf(thread, done) ?? []
      if (name) distincts[name].add(visited, member)
      meter?.(done)
      const [counter, id, by] = addOf(thread, done)
      counters[counter].incr(id, by)
    }
  }

  /** `stats` drains the stripes, and what is drained is in the log. */
  async function secure() {
    const before = done
    await engine.stats()
    page.set('kept', before)
  }

  /** Every event comes twice, as from a queue that delivers at least once. */
  async function record() {
    const event = { eventId: String(recorded), id: `${thread}:events` }
    await Promise.all([event, event].map((each) => counters.own.record(each, { allowJournal: true })))
    page.set('recorded', ++recorded)
  }

  /** While the call is under way a worker may be parked or busy, and it may be terminated at any time. */
  async function call() {
    page.set('called', ++called)
    const total = awaited.incrNow(thread)
    total.catch(() => {})
    await new Promise(setImmediate)
    const [roll, until] = [isMainThread ? 1 : chance(), performance.now() + 10]
    if (roll < 0.02) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, chance.int(1500))
    else if (roll < 0.05) while (performance.now() < until);
    if ((await total) > called) throw new Error(`${thread} is doubled: it is ${await total} after ${called} calls`)
    page.set('answered', ++answered)
  }

  async function repeat(work, everyMs, excuses) {
    while (running) {
      await tolerating(excuses, work)
      await sleep(everyMs)
    }
  }

  /** In a short run a rare errand may meet a fault every time, so it gets some more tries once they are over. */
  async function runErrand(name, [work, everyMs, ownExcuses = []]) {
    const [counted, excuses] = [() => work().then(() => served[name]++), [...OUTAGE, ...ownExcuses]]
    served[name] = 0
    await repeat(counted, everyMs, excuses)
    for (let tries = 0; tries < 20 && served[name] === 0; tries++, await sleep(250)) await tolerating(excuses, counted)
  }

  const loops = [repeat(add, TICK_MS, ['FULL']), repeat(secure, 250, OUTAGE), repeat(record, 60, ['FULL', ...OUTAGE])]
  loops.push(repeat(call, 20, OUTAGE))
  if (definitions.own.sql && isMainThread) loops.push(repeat(() => engine.refused.retry(), 1500, OUTAGE))
  const errands = soak ? errandsOf(engine, { thread, definitions }, random(seed)) : {}
  for (const [name, errand] of Object.entries(errands)) loops.push(runErrand(name, errand))
  const ended = Promise.all(loops)
  return {
    served,
    async stop() {
      running = false
      await ended
      page.set('kept', done)
      page.set('stopped', 1)
    },
  }
}

if (!isMainThread) {
  startLoad(attachEngine(), workerData)
  parentPort.postMessage('counting')
}
