// Processes count into one store and one journal folder, while they, their workers and the store are harmed.
// Some of the processes have a wrong clock, and some a small heap.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { random } from '../support/random.js'
import { audit } from './counters/audit.js'
import { Biller } from './counters/biller.js'
import { Fleet } from './counters/fleet.js'
import { assertLevel, measure } from './counters/levels.js'
import { startSqlStore } from './counters/sql-store.js'
import { PATIENCE, startStore } from './counters/store.js'

const KIB = 1024
const DAY_MS = 86_400_000
/** Past the retention of minutes, and past the lifetime of a marker. */
const SKEWS_MS = [0, 3 * DAY_MS, -8 * DAY_MS, 0, 0, 0, 0]
/** It has less room for pending counts than the larger budget asks for. */
const SMALL_HEAP_MIB = 32
/** Processes that live at one time only to be killed. */
const VICTIMS = { chaos: 3, sql: 3, soak: 1 }
const LONGEST_LIFE_MS = { chaos: 700, sql: 1500, soak: 6000 }
const STAND_IN_AFTER_MS = 10_000
const FATAL_DEATHS = 6

/**
 * Runs for `seconds`, and then until there have been `kills` kills and one fault of each kind. With `soak`, two
 * more processes live throughout, use the other features too, and must not grow. With `sql`, the totals are in a
 * database of that kind. Throws on a violation.
 */
export async function run({ seed, seconds, kills = 0, soak = false, sql, log }) {
  const [startedAt, mode] = [Date.now(), soak ? 'soak' : sql ? 'sql' : 'chaos']
  const store = await (sql ? startSqlStore(sql) : startStore())
  const fleet = new Fleet(store, random(seed))
  const biller = new Biller(store, fleet)
  const [residents, samples] = [[], []]
  const figures = sql ? {} : { replayedBatches: 0 }
  /** Kills and starts that are under way, and while there is a truce, its end. */
  const changes = new Set()
  let truce
  let running = true
  /** Handicaps go round in turn, so that the shortest run has each. */
  let lives = 0

  async function change(action) {
    while (truce) await truce
    const done = action()
    changes.add(done)
    return done.finally(() => changes.delete(done))
  }

  async function liveAndDie(chance) {
    while (running) {
      // The smaller budget runs out during an outage, and has pages reused within a short life.
      const maxPendingBytes = chance.pick([256, 4096]) * KIB
      const [skewMs, heapMib] = [SKEWS_MS[lives % SKEWS_MS.length], lives++ % 3 === 0 ? SMALL_HEAP_MIB : undefined]
      const workerLifeMs = chance.pick([0, 0, 0, 100])
      const child = await change(() => fleet.start({ workerLifeMs, maxPendingBytes, skewMs, heapMib }))
      // Some die before their service thread runs.
      const [early, diesAdopting] = [chance() < 0.15, chance() < 0.4]
      const lifeMs = chance.int(early ? 100 : LONGEST_LIFE_MS[mode])
      // To load a driver and inspect the tables takes most of a life, so with SQL most lives begin after that.
      const birth = sql && chance() < 0.75 ? 'ready' : 'serving'
      if (!early) await child.message((message) => message === birth)
      const diesAt = performance.now() + lifeMs
      while (performance.now() < diesAt && !(diesAdopting && fleet.isAdopting(child))) await sleep(5)
      await sleep(chance.int(15))
      // A journal on which six adopters in a row have died is set aside, by right. Each victim can add one death.
      const spared = performance.now() + PATIENCE.timeoutMs
      while (fleet.mostAdopters(child) + VICTIMS[mode] >= FATAL_DEATHS && performance.now() < spared) await sleep(5)
      // Without Linux's boot id, a journal that is dated days from the store's time may be set aside and reported.
      await change(() => (skewMs === 0 || process.platform === 'linux' ? fleet.kill(child) : fleet.stop(child)))
    }
  }

  /**
   * What Redis forgets and no running writer has is lost by right, and no ledger could say how much that is.
   * So no process is killed from the last moment that the replica has everything until all have caught it up.
   */
  async function failOver(ms) {
    await store.replicated()
    let end
    truce = new Promise((resolve) => (end = resolve))
    const settle = () => Promise.all([...fleet.alive].map((child) => fleet.ask(child, 'settle')))
    await Promise.all(changes)
    const standIn = fleet.alive.size === 0 && (await fleet.start({}))
    const before = await settle()
    await fleet.recovered()
    await store.replicated()
    await store.failOver(ms)
    for (const [i, replays] of (await settle()).entries()) figures.replayedBatches += replays - before[i]
    if (standIn) await fleet.kill(standIn)
    truce = undefined
    end()
  }

  /** On a busy machine every victim may die before it has sent a batch, so one that is spared stands in. */
  async function attended(cutting) {
    if ((await Promise.race([cutting, sleep(STAND_IN_AFTER_MS, 'slow', { ref: false })])) !== 'slow') return
    log('starting a writer that lives until the cuts are made')
    const [standIn] = await Promise.all([fleet.start({}), cutting])
    await fleet.kill(standIn)
  }

  async function harmStore(chance) {
    const faults = store.faults(chance, { attended, failOver })
    const endsAt = performance.now() + seconds * 1000
    const deck = []
    const untried = () => Object.values(store.figures).includes(0)
    while (performance.now() < endsAt || fleet.figures.kills < kills || untried()) {
      if (deck.length === 0) deck.push(...Object.entries(faults))
      const [[name, fault]] = deck.splice(chance.int(deck.length), 1)
      await biller.watch(500 + chance.int(2000))
      if (soak) samples.push(await measure(store, fleet, residents))
      log(`${name}, after ${fleet.figures.kills} kills`)
      await fault()
    }
    running = false
  }

  async function play() {
    for (let i = 0; i < (soak ? 2 : 0); i++) {
      residents.push(await fleet.start({ soak, workerLifeMs: 6000, maxPendingBytes: 8192 * KIB }))
    }
    await Promise.all(residents.map((child) => child.message((message) => message === 'ready')))
    const victims = Array.from({ length: VICTIMS[mode] }, (_, i) => liveAndDie(random(seed + 2 + i)))
    await Promise.all([harmStore(random(seed + 1)), ...victims])
    const served = await Promise.all(residents.map((child) => fleet.stop(child)))
    await fleet.recovered()
    await biller.watch(0)
    Object.assign(figures, biller.figures, await audit(store, fleet, startedAt))
    if (sql) assert.ok((figures.idsSetAside = await store.setAside()) > 0, 'no amount was set aside')
    if (!soak) return
    for (const [name, times] of served.flatMap(Object.entries)) assert.ok(times > 0, `a resident had no ${name}`)
    Object.assign(figures, { served, levels: assertLevel(samples, seconds, log) })
  }

  try {
    await Promise.race([play(), fleet.crashed])
    return {
      seconds: Math.round((Date.now() - startedAt) / 1000),
      ...fleet.figures,
      ...fleet.handicaps,
      ...store.figures,
      ...figures,
    }
  } finally {
    running = false
    await biller.close()
    await Promise.all([...[...fleet.alive].map((child) => fleet.kill(child)), store.stop()])
  }
}
