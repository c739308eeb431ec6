import type { Timer } from '../base/clock.js'
import { Connection, type ConnectionOptions, Refusal } from './connection.js'

export interface Listener {
  message: (text: string) => void
  /** True once messages flow. False when that is in doubt: whatever is published until the next true is lost. */
  live: (live: boolean) => void
}

/** A dead subscriber looks like a quiet channel, so it pings, and gives a silent server up after `SILENCE_MS`. */
const HEARTBEAT_MS = 1000
const SILENCE_MS = 2000

/** One channel on a connection of its own. Channels span a server's databases and a Cluster's nodes. */
export class Subscription {
  readonly #connection: Connection
  readonly #heartbeat: Timer

  constructor(
    server: Pick<ConnectionOptions, 'clock' | 'options' | 'cluster'>,
    channel: string,
    listener: Listener,
    report: (error: unknown) => void,
  ) {
    let wasLive = false
    const setLive = (live: boolean): void => {
      if (live !== wasLive) listener.live((wasLive = live))
    }
    // Subscribing again is harmless and is answered, so it serves as the ping too.
    const beat = (): void => {
      const { session } = this.#connection
      this.#connection.send({ args: ['subscribe', channel] }).then(
        () => setLive(session === this.#connection.session),
        (error: unknown) => error instanceof Refusal && report(error),
      )
    }
    this.#heartbeat = server.clock.every(HEARTBEAT_MS, beat)
    this.#connection = new Connection({
      ...server,
      timeoutMs: SILENCE_MS,
      onChange: () => (this.#connection.session ? beat() : setLive(false)),
      onMessage: (_, text) => listener.message(text),
    })
  }

  close(): void {
    this.#heartbeat.cancel()
    this.#connection.close()
  }
}
