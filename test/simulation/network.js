// One process's way to the simulated store: a Destination and a JournalStore, over a network that misbehaves.
import { HotlaneError } from '../../dist/base/errors.js'

const unavailable = (why) => new HotlaneError('STORE_UNAVAILABLE', why)

export class Connection {
  forgetful = true
  #world
  #clock
  #watchers = []
  /** What this process believes, which trails the truth: a node for each server, and each partition's node. */
  #nodes
  #owners = []
  /** For the ids of each partition, the partition that they are sent through, and the one that they should be. */
  #current
  #wanted
  /** Doubled requests that may come once more at the worst time, which is right after another. */
  #echoes = new Set()

  constructor(world, clock) {
    this.#world = world
    this.#clock = clock
    this.#nodes = new Map(world.store.servers.map((server) => [server, { server, session: undefined }]))
    this.#current = world.store.partitions.map((_, i) => i)
    this.#wanted = [...this.#current]
    if (world.store.spans) this.routes = this.#routes
    this.refresh()
  }

  #routes = {
    outdated: () => new Set(this.#current.filter((partition, i) => partition !== this.#wanted[i])),
    renew: (partition) => {
      const heirs = new Set(this.#wanted.filter((heir, i) => this.#current[i] === partition && heir !== partition))
      this.#current = this.#current.map((old, i) => (old === partition ? this.#wanted[i] : old))
      return heirs
    },
    standingOf: (serverId) => {
      const node = [...this.#nodes.values()].find(({ lastId }) => lastId === serverId)
      if (!node) return 'gone'
      return node.session ? 'intact' : 'down'
    },
  }

  /** Learns, a little later, which servers are up and what they hold. */
  refresh() {
    this.#clock.after(this.#world.chance() * this.#world.noticeMs, () => {
      for (const [{ up, id }, node] of this.#nodes) {
        if (node.session?.serverId !== id || !up) node.session = up ? { serverId: id } : undefined
        if (up) node.lastId = id
      }
      this.#owners = this.#world.store.partitions.map(({ server }) => this.#nodes.get(server))
      if (this.routes) this.#wanted = this.#owners.map((node) => this.#owners.lastIndexOf(node))
      for (const watcher of this.#watchers) watcher()
    })
  }

  /** Loses its connection to a server. What is under way may still arrive. */
  cut(server) {
    this.#nodes.get(server).session = undefined
    this.refresh()
  }

  partitionOf(_counter, _shard, id) {
    return this.#current[this.#world.store.partitionOf(id)]
  }

  nodeOf(partition) {
    return this.#owners[partition]
  }

  watch(watcher) {
    this.#watchers.push(watcher)
  }

  outage(partition) {
    const nodes = partition === undefined ? this.#owners : this.#owners.slice(partition, partition + 1)
    return nodes.some(({ session }) => !session) ? unavailable('a server is down') : undefined
  }

  apply(batch, attempt) {
    // What is on the wire no longer changes with the batch.
    const sent = {
      ...batch,
      parts: batch.parts.map(({ ids, deltas }) => ({ ids: [...ids], deltas: [...deltas] })),
      commands: batch.commands.filter(({ withdrawn }) => !withdrawn).map(({ id, action }) => ({ id, ...action })),
    }
    return this.#request(batch.partition, attempt.cancel ? 0 : batch.size, (partition) =>
      partition.server.full ? new HotlaneError('STORE_REJECTED', 'out of memory') : partition.apply(sent, attempt),
    )
  }

  readMarker(partition, writer) {
    return this.#request(partition, 0, (found) => found.readMarker(writer))
  }

  lacks(partition, parts, commands) {
    const ids = [...parts.flatMap((part) => part.ids), ...commands.map(({ id }) => id)]
    return this.#request(partition, 0, (found) => found.lacks(ids))
  }

  time() {
    return this.#request(0, 0, () => this.#world.date())
  }

  fateOf(writer, epoch, offer) {
    return this.#request(0, 0, () => this.#world.store.fateOf(`${writer} ${epoch}`, offer))
  }

  fence(partition, writer) {
    return this.#request(partition, 0, (found) => found.fence(writer))
  }

  /** One try. A request arrives twice only if no reply says that it did nothing, as Destination promises. */
  #request(index, size, perform) {
    const { store, network, scheduler, chance, timeoutMs, note } = this.#world
    const [node, partition] = [this.#owners[index], store.partitions[index]]
    const session = node?.session
    if (!session || this.#clock.stopped) return Promise.reject(unavailable('not connected'))
    const delayMs = () => chance() * (chance() < network.late ? 3 * timeoutMs : network.latencyMs)
    return new Promise((resolve, reject) => {
      const doubled = chance() < network.doubled
      const timer = this.#clock.after(timeoutMs, () => reject(new HotlaneError('OUTCOME_UNKNOWN', 'no reply')))
      const isThere = () => node.server.up && node.server.id === session.serverId
      const echo = () => isThere() && partition.server === node.server && perform(partition)
      const arrive = () => {
        if (!isThere()) return
        const reply = partition.server === node.server ? perform(partition) : unavailable('moved')
        for (const each of this.#echoes) each()
        const didNothing = reply === undefined || reply instanceof Error
        if ((doubled && didNothing) || chance() < network.lost) return
        this.#clock.after(delayMs(), () => {
          if (node.session !== session) return
          timer.cancel()
          if (reply instanceof Error) reject(reply)
          else resolve(reply)
        })
      }
      if (chance() < network.lost) return note('dropped')
      scheduler.after(delayMs() + size * network.msPerKey, arrive)
      if (!doubled) return
      note('doubled')
      this.#echoes.add(echo)
      scheduler.after(chance() * 3 * timeoutMs, () => this.#echoes.delete(echo) && arrive())
    })
  }
}
