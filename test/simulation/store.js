// The simulated store: partitions that keep the rules of Destination, on servers that fail over. Each holds markers
// and some of the ids. In a store that `spans`, as a Cluster does, a batch may write to any partition of its server.
import { HotlaneError } from '../../dist/base/errors.js'
import { Fenced } from '../../dist/delivery/destination.js'

const NOTHING = { cancelled: false, handedBack: [], dropped: [] }
const NO_MARKER = { seq: 0, counted: 0, outcome: NOTHING }
const handsBack = ({ cancelled, handedBack, dropped }) => cancelled || handedBack.length + dropped.length > 0

/** A primary and its successors. */
class Server {
  up = true
  /** It rejects whole batches. */
  full = false
  /** How many half-moved partitions it is importing. */
  importing = 0
  undo = []
  /** When it last came back, and when it last got its first partition. */
  returnedAt = -Infinity
  filledAt = -Infinity
  #store

  constructor(store) {
    this.#store = store
    this.succeed('failover')
  }

  /** A replica has another `name`, as its address. A primary that is promoted again is the same `process`, and keeps its connections. */
  succeed(how) {
    const id = `s${++this.#store.lastId}.`
    this.id = id
    if (how !== 'failback') this.process = id
    if (how === 'failover') this.name = id
    if (how !== 'restart') this.epoch = ++this.#store.epoch
  }
}

export class Partition {
  totals = new Map()
  moves = 0
  movedAt = -Infinity
  #events = new Map()
  #markers = new Map()
  #store
  #ownUndo = []

  constructor(store, server) {
    this.#store = store
    this.server = server
  }

  /** For each batch that a failover may forget, the values that it replaced. */
  get #undo() {
    return this.#store.spans ? this.server.undo : this.#ownUndo
  }

  readMarker(writer) {
    if (!this.#markers.has('incarnation')) this.#markers.set('incarnation', `i${++this.#store.lastId}`)
    const { seq, counted } = this.#markers.get(writer) ?? NO_MARKER
    return { incarnation: this.#markers.get('incarnation'), seq, counted }
  }

  lacks(ids) {
    return !ids.some((id) => this.#store.homeOf(id).totals.has(id))
  }

  follows(batch, marker) {
    return marker.seq === batch.after && batch.incarnation === this.#markers.get('incarnation')
  }

  fence(writer) {
    this.#markers.set(`fence ${writer}`, true)
  }

  apply(batch, { adopted, heard, cancel }) {
    if (this.#markers.has(`fence ${batch.writer}`) && !adopted) return new Fenced()
    const marker = this.#markers.get(batch.writer) ?? NO_MARKER
    if (marker.seq >= batch.seq) return marker.seq === batch.seq ? marker.outcome : NOTHING
    if (!this.follows(batch, marker) || (handsBack(marker.outcome) && !heard)) return undefined
    this.#undo.push([])
    const outcome = { cancelled: cancel, handedBack: [], dropped: [] }
    const counted = cancel ? batch.countedBefore : batch.counted - this.#perform(batch, outcome)
    this.#set(this, this.#markers, batch.writer, { seq: batch.seq, counted: Math.max(counted, 0), outcome })
    if (handsBack(outcome)) this.#store.note(cancel ? 'cancelled' : 'handed back')
    return outcome
  }

  admits({ after, incarnation }, receipt) {
    return receipt.seq === after && incarnation === this.#markers.get('incarnation')
  }

  /** A request of awaited writes. Its receipt lies among the markers. */
  write(request) {
    const receipt = this.#markers.get(request.sender) ?? NO_MARKER
    if (!this.admits(request, receipt)) return receipt.seq === request.seq ? receipt.outcome : undefined
    this.#undo.push([])
    const answers = request.commands.map(({ id, kind, by, fingerprint }) => {
      if (this.#store.refuses(id)) return new HotlaneError('STORE_REJECTED', 'not now')
      if (this.#events.has(fingerprint)) return '-'
      if (kind === 'once') this.#set(this, this.#events, fingerprint, true)
      this.#store.ledger.checkOrder(id, by)
      this.#add(id, by)
      return kind === 'once' ? '+' : `+${this.totals.get(id)}`
    })
    if (answers.some((answer) => answer instanceof Error)) this.#store.note('handed back')
    const outcome = { answers, dropped: [] }
    this.#set(this, this.#markers, request.sender, { seq: request.seq, counted: 0, outcome })
    return outcome
  }

  /** Undoes its last batches, as a replica that was behind does. */
  forget(batches) {
    for (const changes of this.#undo.splice(Math.max(this.#undo.length - batches, 0)).reverse()) {
      for (const { home, map, key, value } of changes.filter(({ moved }) => !moved).reverse()) {
        if (key === undefined) home.#wipe(map)
        else if (map === home.totals) this.#store.ledger.forgot(key, map.get(key) - (value ?? 0))
        if (value === undefined) map.delete(key)
        else map.set(key, value)
      }
    }
  }

  /**
   * What has left is beyond a failover of its old server. One of its new server can lose it whole, and since keys move one
   * by one, that can take the totals without the markers or the reverse.
   */
  moveTo(server, markersFirst = true) {
    if (server === this.server) return
    for (const change of this.#undo.flat()) change.moved ||= change.home === this
    this.server = server
    this.moves++
    const arrivals = [[this.#markers], [this.totals, this.#events]].map((maps) =>
      maps.map((map) => ({ home: this, map })),
    )
    if (this.#store.spans) server.undo.push(...(markersFirst ? arrivals : arrivals.reverse()))
    // As in Redis, so that a move to the newest primary and back after a failover leaves no trace.
    if (server.epoch !== this.#store.epoch) server.epoch = ++this.#store.epoch
    this.#store.note('moved')
  }

  /** Its totals have left in a move that was not finished. */
  strand() {
    for (const change of this.#undo.flat()) change.moved ||= change.home === this && change.map !== this.#markers
    for (const map of [this.totals, this.#events]) this.#wipe(map)
  }

  evictMarkers() {
    this.#markers.clear()
    this.#undo.length = 0
  }

  flushAll() {
    for (const map of [this.totals, this.#events]) this.#wipe(map)
    this.evictMarkers()
  }

  #wipe(map) {
    if (map === this.totals) for (const [id, total] of map) this.#store.ledger.forgot(id, total)
    map.clear()
  }

  /** Returns the size of the counts that it handed back. */
  #perform({ parts }, { handedBack }) {
    const { refuses } = this.#store
    const reason = new HotlaneError('STORE_REJECTED', 'not now')
    const moved = new HotlaneError('STORE_UNAVAILABLE', 'moved')
    const isAway = (id) => this.#store.homeOf(id).server !== this.server
    let size = 0
    for (const [part, { ids, deltas }] of parts.entries()) {
      for (const [from, id] of ids.entries()) {
        if (deltas[from] === 0) continue
        if (isAway(id)) this.#store.note('moved away')
        if (!isAway(id) && !refuses(id)) this.#add(id, deltas[from])
        else {
          handedBack.push({ part, from, to: from + 1, reason: isAway(id) ? moved : reason })
          size += deltas[from]
        }
      }
    }
    return size
  }

  #add(id, delta) {
    const home = this.#store.homeOf(id)
    this.#set(home, home.totals, id, (home.totals.get(id) ?? 0) + delta)
    this.#store.ledger.applied(id, home.totals.get(id))
  }

  #set(home, map, key, value) {
    this.#undo.at(-1).push({ home, map, key, value: map.get(key), moved: false })
    map.set(key, value)
  }
}

export class Store {
  lastId = 0
  /** The highest of any server. */
  epoch = 0
  /** Whether it hands back what is written to an id. */
  refuses = () => false
  /** What has become of logs. No fault takes these away. */
  #fates = new Map()

  constructor({ ledger, note }, servers, partitions, spans) {
    this.spans = spans
    this.ledger = ledger
    this.note = note
    this.servers = Array.from({ length: servers }, () => new Server(this))
    this.partitions = Array.from({ length: partitions }, (_, i) => new Partition(this, this.servers[i % servers]))
  }

  fateOf(log, offer) {
    if (offer && !this.#fates.has(log)) this.#fates.set(log, offer)
    return this.#fates.get(log)
  }

  partitionOf(id) {
    return id % this.partitions.length
  }

  homeOf(id) {
    return this.partitions[this.partitionOf(id)]
  }

  totalOf(id) {
    return this.homeOf(id).totals.get(id) ?? 0
  }

  partitionsOn(server) {
    return this.partitions.filter((each) => each.server === server)
  }

  /** As `asked` sees it. */
  layout(asked) {
    const slotsOf = (server) => this.partitions.flatMap((each, i) => (each.server === server ? i : [])).join()
    const primaries = this.servers.map((server) => ({ id: server.name, epoch: server.epoch, slots: slotsOf(server) }))
    return { primaries, moving: asked.importing > 0 }
  }
}
