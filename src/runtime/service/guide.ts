import type { RedisClient } from '../../redis/client.js'
import type { Session } from '../../redis/connection.js'
import type { Place } from '../../redis/endpoint.js'
import type { Target } from '../../redis/shared/target.js'
import { Control } from '../shared/control.js'
import type { Directions } from '../shared/protocol.js'

/**
 * Tells application threads where Redis is, and when it has moved. They neither ping nor listen to Sentinels, so a
 * thread could otherwise go on reading from a primary that has been replaced.
 */
export class Guide {
  readonly #control: Control
  readonly #directions: Directions
  readonly #sessions = new WeakMap<RedisClient, Session>()

  constructor(control: SharedArrayBuffer, targets: Target[], rest: Omit<Directions, 'targets'>) {
    this.#control = new Control(control)
    this.#directions = { ...rest, targets: targets.map((target) => ({ target, known: [] as Place[] })) }
  }

  readonly directions = (): Directions => this.#directions

  readonly onRedisChange = (client: RedisClient): void => {
    const { targets } = this.#directions
    const index = targets.findIndex(({ target }) => target === client.target)
    targets[index].known = client.places()
    if (client.cluster || this.#hasNewServer(client)) this.#control.noteMove(index)
  }

  #hasNewServer(client: RedisClient): boolean {
    const [last, session] = [this.#sessions.get(client), client.nodeOf(0)?.session]
    if (!session || session === last) return false
    this.#sessions.set(client, session)
    return last !== undefined && (session.serverId === '' || session.serverId !== last.serverId)
  }
}
