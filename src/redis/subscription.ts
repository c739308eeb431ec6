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
  readonly #channel: string
  readonly #listener: Listener
  readonly #report: (error: unknown) => void
  readonly #connection: Connection
  readonly #heartbeat: Timer
  #live = false

  constructor(
    server: Pick<ConnectionOptions, 'clock' | 'options' | 'cluster'>,
    channel: string,
    listener: Listener,
    report: (error: unknown) => void,
  ) {
    this.#channel = channel
    this.#listener = listener
    this.#report = report
    this.#heartbeat = server.clock.every(HEARTBEAT_MS, () => this.#beat())
    this.#connection = new Connection({
      ...server,
      timeoutMs: SILENCE_MS,
      onChange: () => (this.#connection.session ? this.#beat() : this.#setLive(false)),
      onMessage: (_, text) => listener.message(text),
    })
  }

  close(): void {
    this.#heartbeat.cancel()
    this.#connection.close()
  }

  /** Subscribing again is harmless and is answered, so it serves as the ping too. */
  #beat(): void {
    const { session } = this.#connection
    this.#connection.send({ args: ['subscribe', this.#channel] }).then(
      () => this.#setLive(session === this.#connection.session),
      (error: unknown) => error instanceof Refusal && this.#report(error),
    )
  }

  #setLive(live: boolean): void {
    if (live === this.#live) return
    this.#live = live
    this.#listener.live(live)
  }
}
