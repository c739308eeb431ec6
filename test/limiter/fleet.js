// Processes of two threads on a simulated clock and network. Clients, services, slots and the ledger are the product's.
import assert from 'node:assert/strict'
import { Clock } from '../../dist/base/clock.js'
import { HotlaneError } from '../../dist/base/errors.js'
import { Sketch } from '../../dist/hot/service/sketch.js'
import { LimiterClient } from '../../dist/limiter/app/client.js'
import { LimiterService } from '../../dist/limiter/service/service.js'
import { Ledger } from '../../dist/limiter/shared/ledger.js'
import { allocateLimiterMemory } from '../../dist/limiter/shared/protocol.js'
import { Scheduler } from '../simulation/time.js'
import { random } from '../support/random.js'

export const EPOCH_MS = 1.8e12
const PORT_MS = 0.03
const DRIFT = 0.0005

/** One thread's clock. What falls due while it is paused waits, in order. */
class ThreadClock extends Clock {
  pausedUntil = 0
  #fleet
  #rate

  constructor(fleet, rate) {
    super()
    this.#fleet = fleet
    this.#rate = rate
  }

  now = () => this.#fleet.now * this.#rate
  date = () => EPOCH_MS + this.#fleet.now
  random = () => this.#fleet.chance()
  endOfTick = (action) => void this.after(0, action)

  after(delayMs, action) {
    const due = () => (this.#fleet.now < this.pausedUntil ? (event = this.#fleet.at(this.pausedUntil, due)) : action())
    let event = this.#fleet.at(this.#fleet.now + delayMs / this.#rate, due)
    const timer = { cancel: () => (event.action = undefined), unref: () => timer }
    return timer
  }
}

export class Fleet extends Scheduler {
  /** How many steps the store has been sent. */
  steps = 0
  /** The share of steps that fail. Some of those are applied all the same, up to seconds later. */
  lossRate = 0
  #ledger = new Ledger(Infinity, 'refuse')
  #roundTripMs

  constructor(seed, options, { processes = 4, roundTripMs = 1 } = {}) {
    super()
    this.chance = random(seed)
    this.#roundTripMs = roundTripMs
    this.processes = Array.from({ length: processes }, () => this.#startProcess(options))
    this.threads = this.processes.flatMap(({ threads }) => threads)
  }

  /** Kills a process, and starts one with these options in its place. */
  redeploy(index, options) {
    const { clock, threads } = this.processes[index]
    for (const each of [clock, ...threads.map((thread) => thread.clock)]) each.pausedUntil = Infinity
    this.processes[index] = this.#startProcess(options)
    this.threads.splice(2 * index, 2, ...this.processes[index].threads)
  }

  /** Pauses threads and whole processes until then, kills the first process in the last third, and loses steps. */
  harm(untilMs) {
    const { chance, processes } = this
    this.lossRate = 0.01
    for (let at = 0; at < untilMs; at += chance() * 300) {
      const { clock, threads } = chance.pick(processes)
      const clocks = [clock, ...threads.map((thread) => thread.clock)].filter(() => chance() < 0.6)
      const pauseMs = at > (2 / 3) * untilMs && clock === processes[0].clock ? Infinity : chance() * 900
      this.at(at, () => clocks.forEach((each) => (each.pausedUntil = Math.max(each.pausedUntil, at + pauseMs))))
    }
  }

  at(time, action) {
    return this.after(time - this.now, action)
  }

  /** Lets time pass until `work` has settled. */
  async until(work) {
    let over = false
    const running = this.run(() => over, assert.ifError)
    return (await Promise.all([work.finally(() => (over = true)), running]))[0]
  }

  #startProcess(options) {
    const rate = 1 + (this.chance() * 2 - 1) * DRIFT
    const clock = new ThreadClock(this, rate)
    const memory = allocateLimiterMemory()
    const context = { clock, timeoutMs: 5000, report: () => {} }
    const service = new LimiterService(context, this.#connect(clock), memory, new Sketch(clock))
    const threads = [0, 1].map((seat) => {
      const own = new ThreadClock(this, rate)
      const call = (method, ...args) =>
        new Promise((resolve) =>
          clock.after(PORT_MS, async () => {
            const reply = await service.calls[method]({ seat }, ...args)
            own.after(PORT_MS, () => resolve(reply))
          }),
        )
      const port = { open: () => ({ call, tell: call }), send: () => {} }
      const store = { ...this.#connect(own), connected: true }
      const direct = { toRedis: () => (use) => use(store) }
      const client = new LimiterClient(
        { clock: own, port, direct, report: () => {}, seat, assertOpen: () => {} },
        memory,
      )
      return { clock: own, client, options, limiter: client.limiter('simulated', options) }
    })
    return { clock, service, threads }
  }

  /** Steps and replies keep their order, as on one socket. */
  #connect(clock) {
    let [arrivesAt, answersAt] = [0, 0]
    const wayMs = () => (this.#roundTripMs / 2) * (0.5 + this.chance())
    return {
      apply: (job) => {
        this.steps++
        const lost = this.chance() < this.lossRate
        const apply = () => this.#ledger.apply(job, EPOCH_MS + this.now)
        if (lost && this.chance() < 0.5) this.at(this.now + this.chance() ** 4 * 3000, apply)
        this.at((arrivesAt = Math.max(arrivesAt, this.now + wayMs())), () => {
          const result = lost ? new HotlaneError('OUTCOME_UNKNOWN', 'lost') : apply()
          this.at((answersAt = Math.max(answersAt, this.now + wayMs())), () => clock.after(0, () => job.done(result)))
        })
      },
    }
  }
}
