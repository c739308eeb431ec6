// The real time and timers, whatever a test has put in their place. The service thread is never faked, so an
// application thread that went by fakes would disagree with it about every deadline, or wait for ever.
//
// Taking them as this module loads is enough for fakes that come later. The rest is for those that came earlier.
import timers from 'node:timers'
import { scheduler } from 'node:timers/promises'
import { runInNewContext } from 'node:vm'
import { MessageChannel } from 'node:worker_threads'

export interface Timer {
  cancel(): void
  /** Lets the thread end without waiting for it. */
  unref(): Timer
}

/** The fakes of Jest, Vitest and Sinon are all those of @sinonjs/fake-timers, which keeps what it replaces. */
function original<Owner, Name extends keyof Owner & string>(owner: Owner, name: Name): Owner[Name] {
  return (owner[name] as { clock?: Record<string, Owner[Name]> }).clock?.[`_${name}`] ?? owner[name]
}

const setTimeout = original(timers, 'setTimeout')
const clearTimeout = original(timers, 'clearTimeout')
const setImmediate = original(timers, 'setImmediate')

class SystemTimer implements Timer {
  readonly #timeout: NodeJS.Timeout

  constructor(delayMs: number, action: () => void) {
    this.#timeout = setTimeout(action, delayMs)
  }

  cancel(): void {
    clearTimeout(this.#timeout)
  }

  unref(): Timer {
    this.#timeout.unref()
    return this
  }
}

/** For node:test, whose mocks hide Node's timers for good: a wait that times out, and a port to keep the thread alive. */
class WaitTimer implements Timer {
  readonly #word = new Int32Array(new SharedArrayBuffer(4))
  readonly #port = new MessageChannel().port1
  #action: (() => void) | undefined

  constructor(delayMs: number, action: () => void) {
    this.#action = action
    this.#port.on('message', () => {})
    void Promise.resolve(Atomics.waitAsync(this.#word, 0, 0, delayMs).value).then(() => {
      this.#port.close()
      this.#action?.()
    })
  }

  cancel(): void {
    this.#action = undefined
    Atomics.notify(this.#word, 0)
  }

  unref(): Timer {
    this.#port.unref()
    return this
  }
}

export const RealTimer: new (delayMs: number, action: () => void) => Timer =
  setTimeout.name === 'setTimeout' && clearTimeout.name === 'clearTimeout' ? SystemTimer : WaitTimer

export const nextTurn: () => Promise<void> =
  setImmediate.name === 'setImmediate' ? () => new Promise((resolve) => setImmediate(resolve)) : () => scheduler.yield()

export const RealDate: DateConstructor =
  Date.prototype.constructor === Date && Date.name === 'Date' && !('isFake' in Date)
    ? Date
    : (runInNewContext('Date') as DateConstructor)

export const realHrtime: NodeJS.HRTime = original(process, 'hrtime')
export const nextTick: (action: () => void) => void = original(process, 'nextTick')

/** Node's sockets and ioredis call `process.nextTick` as they find it, so they stand still while that is faked. */
export function socketsWork(): boolean {
  return (process as { nextTick: { clock?: unknown } & object }).nextTick.clock === undefined
}
