// Simulated time: one queue of events for the whole world, and a Clock for each process.
import { Clock } from '../../dist/base/clock.js'

/** Node runs all ticks and promises between two immediates, so each event gets one. A round shares a turn of the loop. */
const EVENTS_PER_ROUND = 64

export class Scheduler {
  now = 0
  /** The next one is last. Those of one time run in the order in which they were made. */
  #events = []

  after(delayMs, action) {
    const event = { at: this.now + delayMs, action }
    const events = this.#events
    let place = events.length
    for (; place > 0 && events[place - 1].at <= event.at; place--) events[place] = events[place - 1]
    return (events[place] = event)
  }

  sleep(delayMs) {
    return new Promise((resolve) => this.after(delayMs, resolve))
  }

  /** Runs events until `isOver()`. What an event throws goes to `onError`. */
  async run(isOver, onError) {
    const step = () => {
      if (isOver()) return
      const event = this.#events.pop()
      this.now = Math.max(this.now, event.at)
      try {
        event.action?.()
      } catch (error) {
        onError(error)
      }
    }
    while (!isOver()) {
      for (let i = 0; i < EVENTS_PER_ROUND; i++) setImmediate(step)
      await new Promise((resolve) => setImmediate(resolve))
    }
  }
}

/** Nothing that it has scheduled happens once it is `stopped`, which is how a process dies, or while it is frozen. */
export class SimulatedClock extends Clock {
  stopped = false
  /** While it is frozen: what has come due. */
  #overdue
  #world
  #host

  constructor(world, host) {
    super()
    this.#world = world
    this.#host = host
  }

  /** Looking takes time, so that long jobs are cut into slices. */
  now() {
    return (this.#world.scheduler.now += this.#world.glanceMs)
  }

  date() {
    return this.#world.date() + this.#host.skewMs
  }

  random() {
    return this.#world.chance()
  }

  uniqueId() {
    return (++this.#world.lastId).toString(16).padStart(18, '0')
  }

  after(delayMs, action) {
    const run = () => this.stopped || this.#overdue?.push(run) || action?.()
    const event = this.#world.scheduler.after(delayMs, run)
    const timer = { cancel: () => (event.action = action = undefined), unref: () => timer }
    return timer
  }

  get frozen() {
    return this.#overdue !== undefined
  }

  freeze() {
    this.#overdue ??= []
  }

  thaw() {
    for (const run of this.#overdue ?? []) this.#world.scheduler.after(0, run)
    this.#overdue = undefined
  }

  endOfTick(action) {
    process.nextTick(() => {
      try {
        if (!this.stopped) action()
      } catch (error) {
        this.#world.fail(error)
      }
    })
  }

  nextTurn() {
    return this.sleep(this.random() * 2)
  }
}
