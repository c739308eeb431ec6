// Asks `settled` between the faults of a chaos run, and holds each answer against the ledger.
import assert from 'node:assert/strict'
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { createEngine } from 'hotlane'
import { OUTAGE, tolerating } from './load.js'
import { addOf, Page } from './script.js'

const LOOK_MS = 200

/**
 * With processes dying all the time, somebody is always waited for. So it goes writer by writer: once one is no longer
 * waited for, the store must have all that it had counted by the time in question.
 */
export class Biller {
  figures = { writersSettled: 0 }
  #store
  #fleet
  #engine
  /** By writer: a time, and the least total that each of some ids had by then. */
  #questions = new Map()
  /** By thread: how many of its adds have been summed, and the totals of its hot ids. */
  #sums = new Map()

  constructor(store, fleet) {
    this.#store = store
    this.#fleet = fleet
    this.#engine = createEngine({ ...store.targets, timeout: 1000 }).on('error', () => {})
  }

  /** Looks at least once. No fault may begin meanwhile, since a failover can take back what was rightly called stored. */
  async watch(ms) {
    const endsAt = performance.now() + ms
    do {
      await tolerating(OUTAGE, () => this.#look())
      await sleep(LOOK_MS)
    } while (performance.now() < endsAt)
  }

  close() {
    return this.#engine.close()
  }

  async #look() {
    for (const [writer, { before, least }] of this.#questions) {
      if ((await this.#waitedFor(before)).includes(writer)) continue
      const totals = await this.#store.totals('own', [...least.keys()])
      for (const [i, [id, amount]] of [...least].entries())
        assert.ok(totals[i] >= amount, `settled gave up ${writer} too early: ${id} is ${totals[i]}, and was ${amount}`)
      this.#questions.delete(writer)
      this.figures.writersSettled++
    }
    for (const writer of await this.#waitedFor(Date.now())) {
      const owner = this.#fleet.names.get(writer)
      if (!owner || this.#questions.has(writer)) continue
      const least = this.#countedBy(owner)
      this.#questions.set(writer, { least, before: Date.now() + 1 })
    }
  }

  async #waitedFor(before) {
    return (await this.#engine.settled({ before, wait: 0 })).waitingFor.map(({ writer }) => writer)
  }

  #countedBy(owner) {
    const { ledger, mapped } = this.#fleet
    const least = new Map()
    for (const thread of readdirSync(ledger).filter((name) => name.split('.')[0] === owner)) {
      const { done, kept, recorded } = Page.read(join(ledger, thread))
      const sums = this.#sums.get(thread) ?? { n: 0, totals: new Map() }
      this.#sums.set(thread, sums)
      for (; sums.n < (mapped.get(owner) ? done : kept); sums.n++) {
        const [, id, by] = addOf(thread, sums.n)
        if (String(id).includes(':hot:')) sums.totals.set(id, (sums.totals.get(id) ?? 0) + by)
      }
      for (const [id, total] of sums.totals) least.set(id, total)
      least.set(`${thread}:events`, recorded)
    }
    return least
  }
}
