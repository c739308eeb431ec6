// The simulated store: partitions that keep the rules of Destination, on servers that fail over.
import { HotlaneError } from '../../dist/base/errors.js'

const NOTHING = { cancelled: false, answers: [], handedBack: [], dropped: [] }
const NO_MARKER = { seq: 0, counted: 0, outcome: NOTHING }
const handsBack = ({ cancelled, handedBack, answers }) =>
  cancelled || handedBack.length > 0 || answers.some((answer) => typeof answer !== 'string')

export class Partition {
  totals = new Map()
  #events = new Map()
  #markers = new Map()
  #store
  /** For each batch that a failover may forget, the values that it replaced. */
  #undo = []

  constructor(store, server) {
    this.#store = store
    this.server = server
  }

  readMarker(writer) {
    if (!this.#markers.has('incarnation')) this.#markers.set('incarnation', `i${++this.#store.lastId}`)
    const { seq, counted } = this.#markers.get(writer) ?? NO_MARKER
    return { incarnation: this.#markers.get('incarnation'), seq, counted }
  }

  lacks(ids) {
    return !ids.some((id) => this.totals.has(id))
  }

  follows(batch, marker) {
    return marker.seq === batch.after && batch.incarnation === this.#markers.get('incarnation')
  }

  apply(batch, { heard, cancel }) {
    const marker = this.#markers.get(batch.writer) ?? NO_MARKER
    if (marker.seq >= batch.seq) return marker.seq === batch.seq ? marker.outcome : NOTHING
    if (!this.follows(batch, marker) || (handsBack(marker.outcome) && !heard)) return undefined
    this.#undo.push([])
    const outcome = { cancelled: cancel, answers: [], handedBack: [], dropped: [] }
    const counted = cancel ? batch.countedBefore : batch.counted - this.#perform(batch, outcome)
    this.#set(this.#markers, batch.writer, { seq: batch.seq, counted: Math.max(counted, 0), outcome })
    if (handsBack(outcome)) this.#store.note(cancel ? 'cancelled' : 'handed back')
    return outcome
  }

  /** Undoes its last batches, as a replica that was behind does. */
  forget(batches) {
    for (const changes of this.#undo.splice(Math.max(this.#undo.length - batches, 0)).reverse()) {
      for (const [map, key, value] of changes.reverse()) {
        if (map === this.totals) this.#store.ledger.forgot(key, map.get(key) - (value ?? 0))
        if (value === undefined) map.delete(key)
        else map.set(key, value)
      }
    }
  }

  evictMarkers() {
    this.#markers.clear()
    this.#undo = []
  }

  flushAll() {
    for (const [id, total] of this.totals) this.#store.ledger.forgot(id, total)
    this.totals.clear()
    this.#events.clear()
    this.evictMarkers()
  }

  /** Returns the size of the counts that it handed back. */
  #perform({ parts, commands }, { answers, handedBack }) {
    const { refuses, ledger } = this.#store
    const reason = new HotlaneError('STORE_REJECTED', 'not now')
    const waiting = new Set()
    let size = 0
    for (const [part, { ids, deltas }] of parts.entries()) {
      for (const [from, id] of ids.entries()) {
        if (deltas[from] === 0) continue
        if (!refuses(id)) this.#add(id, deltas[from])
        else {
          handedBack.push({ part, from, to: from + 1, reason })
          waiting.add(id)
          size += deltas[from]
        }
      }
    }
    for (const { id, kind, by, fingerprint } of commands) {
      if (waiting.has(id) || refuses(id)) answers.push(reason)
      else if (this.#events.has(fingerprint)) answers.push('-')
      else {
        if (kind === 'once') this.#set(this.#events, fingerprint, true)
        ledger.checkOrder(id, by)
        this.#add(id, by)
        answers.push(kind === 'once' ? '+' : `+${this.totals.get(id)}`)
      }
    }
    return size
  }

  #add(id, delta) {
    this.#set(this.totals, id, (this.totals.get(id) ?? 0) + delta)
    this.#store.ledger.applied(id, this.totals.get(id))
  }

  #set(map, key, value) {
    this.#undo.at(-1).push([map, key, map.get(key)])
    map.set(key, value)
  }
}

export class Store {
  lastId = 0
  /** Whether it hands back what is written to an id. */
  refuses = () => false
  /** The logs that are void. No fault takes these away. */
  voided = new Set()

  constructor({ ledger, note }, servers, partitions) {
    this.ledger = ledger
    this.note = note
    /** A server gets a new `id` when another takes its place. One that is `full` rejects whole batches. */
    this.servers = Array.from({ length: servers }, () => ({ id: `s${++this.lastId}`, up: true, full: false }))
    this.partitions = Array.from({ length: partitions }, (_, i) => new Partition(this, this.servers[i % servers]))
  }

  partitionOf(id) {
    return id % this.partitions.length
  }

  totalOf(id) {
    return this.partitions[this.partitionOf(id)].totals.get(id) ?? 0
  }
}
