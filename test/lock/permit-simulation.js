// Processes that share a semaphore, in the world of simulation.js. Their contenders are the product's.
import assert from 'node:assert/strict'
import { Contender } from '../../dist/lock/service/contender.js'
import { PollThrottle } from '../../dist/lock/service/poll-throttle.js'
import { Semaphore } from '../../dist/lock/service/semaphore.js'
import { SetupChecks } from '../../dist/lock/service/setup-checks.js'
import { createWorld, EPOCH_MS, RUN_MS, TTL_MS } from './simulation.js'

const PROCESSES = 4
const KEYS = ['a']

/**
 * Returns the holds that callers believed they had, in order of winning; the number of `permits`; how many calls never
 * ended; and the contenders that never retired.
 *
 * - `lossRate`, `outageMs`: as for `simulate`
 * - `deaths`: a minority of the nodes dies for good, each at its own time
 * - `patient`: every process has three callers, which wait without limit and hold briefly
 */
export function simulatePermits(seed, { lossRate = 0.03, outageMs, deaths, patient, parts } = {}) {
  const world = createWorld(seed, lossRate, parts?.LockTable)
  const { chance, timeline, servers } = world
  const { now, after } = timeline
  const permits = chance.pick([2, 3, 5])
  const contenders = new Map()
  const holds = []
  let [open, ids] = [0, 0]
  world.onWake = (message) => {
    const [id, permit] = message.split(' ')
    contenders.get(id)?.wake(permit && Number(permit))
  }

  function startProcess(name) {
    const clock = {
      ...world.newClock(),
      date: () => EPOCH_MS + Math.floor(now()),
      random: chance,
      uniqueId: () => name,
    }
    const base = { clock, prefix: '', timeoutMs: patient ? Infinity : 200, report: assert.ifError }
    const quorum = world.newQuorum(clock)
    const checks = new SetupChecks(base, quorum.nodes, 0)
    let contender
    function retire({ id }) {
      contenders.delete(id)
      if (contender?.id === id) contender = undefined
    }
    const context = {
      ...base,
      quorum,
      checks,
      inFlight: new Semaphore(4),
      throttle: new PollThrottle(),
      listen() {},
      retire,
    }
    const again = () => now() < RUN_MS && after(chance() * (patient ? 1 : 30), call)

    function call() {
      const own = (contender ??= new Contender(`${name}:${++ids}`, KEYS, permits, context))
      contenders.set(own.id, own)
      const ttlMs = patient ? 1000 : chance.pick([TTL_MS, TTL_MS, TTL_MS - 5])
      open++
      own.join({
        ttlMs,
        waitMs: patient ? Infinity : chance.pick([0, 20, 200]),
        arrivedAt: clock.now(),
        refused: () => (open--, again()),
        granted(attempt) {
          const { permit, fence } = attempt
          const hold = { name, keys: [permit], fence, from: now(), to: attempt.validUntil / clock.rate }
          open--
          holds.push(hold)
          work(own, attempt, hold, ttlMs)
        },
      })
    }

    function work(own, attempt, hold, ttlMs) {
      // A few are paused past their ttl.
      const forMs = patient ? chance() * 3 : chance() < 0.05 ? 1.5 * TTL_MS : (chance() * TTL_MS) / 2
      after(forMs, () => {
        if (!patient && chance() < 0.3) {
          attempt.extend(ttlMs, ({ kind }) => kind === 'extended' && (hold.to = attempt.validUntil / clock.rate))
          return work(own, attempt, hold, ttlMs)
        }
        hold.to = Math.min(hold.to, now())
        own.release(attempt, again)
      })
    }
    for (let caller = patient ? 3 : 1 + chance.int(4); caller > 0; caller--) again()
  }

  for (let index = 0; index < PROCESSES; index++) startProcess(`p${index}`)
  const dying = deaths ? servers.slice(0, Math.floor((servers.length - 1) / 2)) : []
  for (const server of dying) after(chance() * RUN_MS * 0.5, () => world.wipe(server, Infinity))
  if (outageMs !== undefined) world.repeat(150, () => world.wipe(chance.pick(servers.slice(dying.length)), outageMs))
  timeline.run()
  return { holds, permits, open, unretired: contenders.size }
}
