// The simulated store: partitions that keep the rules of Destination, on servers that fail over. Each holds markers
// and some of the ids. In a store that `spans`, as a Cluster does, a batch may write to any partition of its server.
import { HotlaneError } from '../../dist/base/errors.js'
import { Fenced } from '../../dist/delivery/destination.js'

const NOTHING = { cancelled: false, answers: [], handedBack: [], dropped: [] }
const NO_MARKER = { seq: 0, counted: 0, outcome: NOTHING }
const handsBack = ({ cancelled, handedBack, dropped, answers }) =>
  cancelled || handedBack.length + dropped.length > 0 || answers.some((answer) => typeof answer !== 'string')

export class Partition {
  totals = new Map()
  /** The partitions that it may not meet again. docs/durability.md has this limit. */
  estranged = new Set()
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

  apply(batch, { adopted, heard, cancel, orphaned }) {
    if (this.#markers.has(`fence ${batch.writer}`) && !adopted) return new Fenced()
    const marker = this.#markers.get(batch.writer) ?? NO_MARKER
    if (marker.seq >= batch.seq) return marker.seq === batch.seq ? marker.outcome : NOTHING
    if (!this.follows(batch, marker) || (handsBack(marker.outcome) && !heard)) return undefined
    this.#undo.push([])
    const outcome = { cancelled: cancel, answers: [], handedBack: [], dropped: [] }
    const counted = cancel ? batch.countedBefore : batch.counted - this.#perform(batch, orphaned, outcome)
    this.#set(this, this.#markers, batch.writer, { seq: batch.seq, counted: Math.max(counted, 0), outcome })
    if (handsBack(outcome)) this.#store.note(cancel ? 'cancelled' : 'handed back')
    return outcome
  }

  /** Undoes its last batches, as a replica that was behind does. */
  forget(batches) {
    for (const changes of this.#undo.splice(Math.max(this.#undo.length - batches, 0)).reverse()) {
      const [left, stayed] = [true, false].map((moved) => changes.filter((change) => change.moved === moved))
      for (const { home } of left) for (const other of stayed) this.#store.estrange(home, other.home)
      for (const { home, map, key, value } of stayed.reverse()) {
        if (map === home.totals) this.#store.ledger.forgot(key, map.get(key) - (value ?? 0))
        if (value === undefined) map.delete(key)
        else map.set(key, value)
      }
    }
  }

  /** What has reached another server is beyond a failover of either. */
  moveTo(server) {
    if (server === this.server || [...this.estranged].some((other) => other.server === server)) return
    for (const change of this.server.undo.flat()) change.moved ||= change.home === this
    server.undo.length = 0
    this.server = server
    this.#store.note('moved')
  }

  evictMarkers() {
    this.#markers.clear()
    this.#undo.length = 0
  }

  flushAll() {
    for (const [id, total] of this.totals) this.#store.ledger.forgot(id, total, true)
    this.totals.clear()
    this.#events.clear()
    this.evictMarkers()
  }

  /** Returns the size of the counts that it handed back. */
  #perform({ parts, commands }, orphaned, { answers, handedBack, dropped }) {
    const { refuses, ledger } = this.#store
    const reason = new HotlaneError('STORE_REJECTED', 'not now')
    const moved = new HotlaneError('STORE_UNAVAILABLE', 'moved')
    const isAway = (id) => this.#store.homeOf(id).server !== this.server
    const waiting = new Map()
    let size = 0
    for (const [part, { ids, deltas }] of parts.entries()) {
      for (const [from, id] of ids.entries()) {
        if (deltas[from] === 0) continue
        if (isAway(id)) this.#store.note(orphaned ? 'stranded' : 'moved away')
        if (isAway(id) && orphaned)
          dropped.push({ size: deltas[from], reason: new HotlaneError('COUNTS_LOST', 'moved') })
        else if (!isAway(id) && !refuses(id)) this.#add(id, deltas[from])
        else {
          waiting.set(id, isAway(id) ? moved : reason)
          handedBack.push({ part, from, to: from + 1, reason: waiting.get(id) })
          size += deltas[from]
        }
      }
    }
    for (const { id, kind, by, fingerprint } of commands) {
      const home = this.#store.homeOf(id)
      if (isAway(id)) answers.push(orphaned ? new HotlaneError('OUTCOME_UNKNOWN', 'moved') : moved)
      else if (waiting.has(id) || refuses(id)) answers.push(reason)
      else if (home.#events.has(fingerprint)) answers.push('-')
      else {
        if (kind === 'once') this.#set(home, home.#events, fingerprint, true)
        ledger.checkOrder(id, by)
        this.#add(id, by)
        answers.push(kind === 'once' ? '+' : `+${home.totals.get(id)}`)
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
  /** Whether it hands back what is written to an id. */
  refuses = () => false
  /** What has become of logs. No fault takes these away. */
  #fates = new Map()

  constructor({ ledger, note }, servers, partitions, spans) {
    this.spans = spans
    this.ledger = ledger
    this.note = note
    /** A server gets a new `id` when another takes its place. One that is `full` rejects whole batches. */
    this.servers = Array.from({ length: servers }, () => ({ id: `s${++this.lastId}`, up: true, full: false, undo: [] }))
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

  /** A failover has undone a batch in one of them, and the other had left with its share. */
  estrange(one, other) {
    one.estranged.add(other)
    other.estranged.add(one)
  }
}
