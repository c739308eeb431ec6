// One process's way to the simulated store: a Destination and a JournalStore, over a network that misbehaves.
import { HotlaneError } from '../../dist/base/errors.js'
import { Lookout } from '../../dist/delivery/lookout.js'

/** A lookout's. Its longest gap is 20 of them. */
export const TICK_MS = 20

const unavailable = (why) => new HotlaneError('STORE_UNAVAILABLE', why)

export class Connection {
  forgetful = true
  space = { sharded: true }
  #world
  #clock
  #watchers = []
  /** It reaches no server while this is above 0. */
  cutOffs = 0
  /** What this process believes, which trails the truth: a node for each primary's name, and each partition's node. */
  #nodes = new Map()
  #homes = new Map()
  /** Whether its scripts span partitions, and whether it can tell servers apart. */
  #spans
  #hasInfo
  #watching = false
  #owners = []
  /** For the ids of each partition, the partition that they are sent through, and the one that they should be. */
  #current
  #wanted
  /** Doubled requests that may come once more at the worst time, which is right after another. */
  #echoes = new Set()

  constructor(world, clock, { spans = true, hasInfo = true } = {}) {
    this.#world = world
    this.#clock = clock
    this.#spans = spans
    this.#hasInfo = hasInfo
    this.#current = world.store.partitions.map((_, i) => i)
    this.#wanted = [...this.#current]
    if (world.store.spans) this.routes = this.#routes()
    this.refresh()
  }

  #routes() {
    const { store } = this.#world
    const cluster = {
      homes: () => this.#homes,
      layoutOf: (node) => this.#send(node, 0, () => store.layout(node.server)),
      identify: (node) => this.#send(node, 0, () => (this.#hasInfo ? node.server.id : '')),
      isDown: (node) => !node.session,
    }
    return {
      lookout: new Lookout(this.#clock, cluster, () => this.#tell(), TICK_MS),
      outdated: () => new Set(this.#current.filter((partition, i) => partition !== this.#wanted[i])),
      renew: (partition) =>
        (this.#current = this.#current.map((old, i) => (old === partition ? this.#wanted[i] : old))),
    }
  }

  /** Learns, a little later, which servers are up and what they hold. */
  refresh() {
    this.#clock.after(this.#world.chance() * this.#world.noticeMs, () => {
      if (this.cutOffs > 0) return
      const known = this.#nodes
      this.#nodes = new Map()
      this.#owners = this.#world.store.partitions.map(({ server }) => {
        const node = this.#nodes.get(server.name) ?? known.get(server.name) ?? { server, session: undefined }
        if (!server.up) node.session = undefined
        else if (node.session?.process !== server.process)
          node.session = { serverId: this.#hasInfo ? server.id : '', process: server.process }
        return this.#nodes.set(server.name, node).get(server.name)
      })
      this.#homes = new Map(this.#owners.map((node, partition) => [node, partition]))
      if (this.routes && this.#spans) this.#wanted = this.#owners.map((node) => this.#homes.get(node))
      this.routes?.lookout.update()
      this.#tell()
      if (this.routes && !this.#watching) this.#startWatching()
    })
  }

  /** Loses its connection to a server. What is under way may still arrive. */
  cut(server) {
    const node = this.#nodes.get(server.name)
    if (node) node.session = undefined
    this.refresh()
  }

  #startWatching() {
    const live = this.#owners.find(({ session }) => session)
    const begin = () => ((this.#watching = true), this.#tell())
    if (live) this.routes.lookout.start(live).then(begin, () => this.refresh())
  }

  #tell() {
    for (const watcher of this.#watchers) watcher()
  }

  partitionOf(_counter, _shard, id) {
    return this.#current[this.#world.store.partitionOf(id)]
  }

  nodeOf(partition) {
    return this.routes && !this.#watching ? undefined : this.#owners[partition]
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
    }
    return this.#request(batch.partition, attempt.cancel ? 0 : batch.size, (partition) =>
      partition.server.full ? new HotlaneError('STORE_REJECTED', 'out of memory') : partition.apply(sent, attempt),
    )
  }

  slotOf(_counter, _shard, id) {
    return this.#world.store.partitionOf(id)
  }

  write({ ticket, commands }) {
    const sent = { ...ticket, commands: commands.map(({ id, action }) => ({ id, ...action })) }
    return this.#request(ticket.slot, 0, (partition) =>
      partition.server.full ? new HotlaneError('STORE_REJECTED', 'out of memory') : partition.write(sent),
    )
  }

  serverIds() {
    return this.#owners.flatMap((_, partition) => this.nodeOf(partition)?.session?.serverId || [])
  }

  readMarker(partition, writer) {
    return this.#request(partition, 0, (found) => found.readMarker(writer))
  }

  lacks(partition, parts) {
    const ids = parts.flatMap((part) => part.ids)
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

  /** A request is lost once its partition has moved twice. README.md has the limit that this stands for. */
  #request(index, size, perform) {
    const [node, partition] = [this.#owners[index], this.#world.store.partitions[index]]
    const { moves } = partition
    const isHere = () => partition.server === node.server
    return this.#send(
      node,
      size,
      () => (isHere() ? perform(partition) : unavailable('moved')),
      () => partition.moves > moves + 1,
    )
  }

  /** One try. A request arrives twice only if no reply says that it did nothing, as Destination promises. */
  #send(node, size, perform, isTooLate = () => false) {
    const { network, scheduler, chance, timeoutMs, note } = this.#world
    const session = node?.session
    if (!session || this.#clock.stopped) return Promise.reject(unavailable('not connected'))
    const { server } = node
    const { id } = server
    const delayMs = () => chance() * (chance() < network.late ? 3 * timeoutMs : network.latencyMs)
    return new Promise((resolve, reject) => {
      const doubled = chance() < network.doubled
      const timer = this.#clock.after(timeoutMs, () => reject(new HotlaneError('OUTCOME_UNKNOWN', 'no reply')))
      const isThere = () => server.up && server.process === session.process && server.id === id && !isTooLate()
      const echo = () => isThere() && perform()
      const arrive = () => {
        if (!isThere()) return
        const reply = perform()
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
