// Makes one seed's calls on two counters and on the twin, compares their answers, and keeps the ledger.
import assert from 'node:assert/strict'
import { COLUMNS } from './schema.js'

const CALLS = 20
const REJECTED = 'rejected'
const WEIGHTS = { incr: 12, incrNow: 4, tryIncr: 2, record: 2, set: 1, delete: 1, get: 2, flush: 1, retry: 0.3 }
const DECK = Object.entries(WEIGHTS).flatMap(([call, weight]) => Array(weight * 10).fill(call))

const answerOf = (call) =>
  call.catch((error) => {
    if (error.code !== 'STORE_REJECTED') throw error
    return REJECTED
  })

/**
 * What the audit needs of any feature that writes rows is `accepted`, `play`, `rows` and `cellOf`. Another, such as one with
 * keys of several columns, gets a class like this one.
 */
export class Counters {
  /**
   * By id. A row has `diverged` once the twin has not taken a batched count: merging may then give another result. Each cell has
   * the `change` that the calls asked for.
   */
  rows = new Map()
  #engine
  #schema
  #twin
  #chance
  #note
  #counters = {}

  constructor({ engine, schema, twin, chance, note, qualify }) {
    ;[this.#engine, this.#schema, this.#twin, this.#chance, this.#note] = [engine, schema, twin, chance, note]
    for (const column of COLUMNS) {
      const sql = { table: qualify(schema.counted), column, missing: schema.inserts[column] ? 'insert' : 'report' }
      this.#counters[column] = engine.counter(this.#nameOf(column), { sql })
    }
    for (const id of schema.ids) {
      const cells = COLUMNS.map((column) => [
        column,
        { change: 0, pending: 0, spellings: new Set(), events: new Set() },
      ])
      // Counters have no order among themselves, so only one is called until the row exists.
      const maker = schema.present.includes(id) ? undefined : chance.pick(COLUMNS)
      this.rows.set(id, { id, maker, exists: !maker, diverged: false, cells: Object.fromEntries(cells) })
    }
  }

  /** A read makes the checks of `ready`, for this table alone. */
  async accepted() {
    const reads = Object.values(this.#counters).map((counter) => answerOf(counter.get(this.#schema.ids.at(-1))))
    return !(await Promise.all(reads)).includes(REJECTED)
  }

  /** The cell that an amount in an event or in `refused.list` is of. Undefined if it is another seed's. */
  cellOf({ name, id }) {
    const column = COLUMNS.find((each) => this.#nameOf(each) === name)
    const row = this.rows.get(id) ?? [...this.rows.values()].find((each) => this.#schema.key.respell?.(each.id) === id)
    return column && row.cells[column]
  }

  async play() {
    const [chance, { ids, present, hub }] = [this.#chance, this.#schema]
    const busy = ids.length > 20 ? [...ids.slice(0, 4), ...ids.slice(-3)] : ids
    for (let turn = 0; turn < CALLS; turn++) {
      if (turn === 0 || turn === CALLS / 2) await this.#countAll(turn === 0 ? present : busy)
      const row = this.rows.get(chance.pick(busy))
      const call = row.id === hub ? 'incr' : chance.pick(DECK)
      if (call === 'flush') await this.#flush()
      else if (call === 'retry') await this.#retry(chance.pick(COLUMNS))
      else await this.#call(call, row, chance.pick(COLUMNS))
    }
    await this.#flush()
    await this.#list(chance.pick(COLUMNS), busy)
  }

  #nameOf(column) {
    return `${this.#schema.table}${column}`
  }

  /** One batch with a count for each of these rows. */
  async #countAll(ids) {
    const column = this.#chance.pick(COLUMNS)
    const by = this.#chance.pick([1, 1, -1, 4])
    for (const id of ids) await this.#call('incr', this.rows.get(id), column, by)
    await this.#flush()
  }

  async #flush() {
    this.#note('flush')
    await this.#engine.flush()
    for (const row of this.rows.values()) {
      if (!row.exists && !row.diverged) row.exists = (await this.#twin.read(row.id, row.maker)).length > 0
      for (const cell of Object.values(row.cells)) Object.assign(cell, { pending: 0, blank: false }).spellings.clear()
    }
  }

  async #retry(column) {
    this.#note(`retry ${column}`)
    await this.#engine.refused.retry({ name: this.#nameOf(column) })
  }

  async #list(column, ids) {
    const listed = new Map()
    for await (const { id, count } of this.#counters[column].entries()) listed.set(id, count)
    for (const id of ids.filter((each) => !this.rows.get(each).diverged)) {
      const found = await this.#twin.read(id, column)
      if (found.length < 2) assert.equal(listed.get(id) ?? 0, found[0] ?? 0, `entries of ${column} for ${id}`)
    }
  }

  #drawAmount() {
    const chance = this.#chance
    return (chance() < 0.6 ? 1 : -1) * (chance() < 0.06 ? chance.pick([90, 20_000]) : 1 + chance.int(9))
  }

  async #call(call, row, wanted, by = this.#drawAmount()) {
    const { key, alters } = this.#schema
    const column = row.exists ? wanted : row.maker
    const cell = row.cells[column]
    const found = await this.#twin.read(row.id, column)
    // The ledger cannot tell what was reported before an overwrite from what was reported after it.
    if ((call === 'set' || call === 'delete') && alters && (row.diverged || cell.altered)) return
    const respelled = key.respell && row.exists && found.length === 1 && call !== 'record' && this.#chance() < 0.15
    const id = respelled ? key.respell(row.id) : row.id
    // Two differences that the docs state: a call follows the pending counts of its own spelling only, and counts
    // that cancel out write nothing, so they neither make a row nor replace a NULL.
    cell.blank ||= (found[0] ?? null) === null
    const isOvertaking = call !== 'incr' && [...cell.spellings].some((spelling) => spelling !== id)
    if (isOvertaking || (call === 'incr' && cell.blank && cell.pending + by === 0)) await this.#flush()

    const turn = { counter: this.#counters[column], id, by, cell, found }
    turn.write = async (next) => {
      const written = await this.#twin.write(row.id, column, found, next)
      cell.altered ||= written.outcome === 'altered'
      return written
    }
    const { answer, allowed, diverges = false } = await CALLERS[call](turn)
    this.#note(`${call} ${column} ${id} ${by}: ${answer}; the twin had [${found.map(String).join()}]`)
    if (!row.diverged) assert.ok(allowed.includes(answer), `${call} gave ${answer}, and not ${allowed.join(' or ')}`)
    row.diverged ||= diverges
  }
}

/** What a write may answer. One that a trigger has passed over may reject, and one that the twin refused must. */
function allowedFor({ outcome, was, value }, answer) {
  if (outcome === 'refused') return [REJECTED]
  return outcome === 'altered' && value === was ? [answer, REJECTED] : [answer]
}

/** The ledger counts from this value, and no longer from the row's first. */
function overwrite(cell, value) {
  Object.assign(cell, { change: 0, base: value })
}

/** Each makes its call on the counter and on the twin, enters it in the ledger, and says what the answer may be. */
const CALLERS = {
  async incr({ counter, id, by, cell, write }) {
    counter.incr(id, by)
    cell.change += by
    cell.pending += by
    cell.spellings.add(id)
    const { outcome } = await write((was) => was + by)
    return { answer: outcome, allowed: [outcome], diverges: outcome !== 'taken' }
  },

  async incrNow({ counter, id, by, cell, write }) {
    const answer = await answerOf(counter.incrNow(id, by))
    if (answer !== REJECTED) cell.change += by
    const written = await write((was) => was + by)
    return { answer, allowed: allowedFor(written, written.value) }
  },

  async tryIncr({ counter, id, by, cell, found, write }) {
    const [min, max, was] = [2, 20, found[0] ?? 0]
    const reply = await answerOf(counter.tryIncr(id, by, { min, max }))
    if (reply.applied) cell.change += by
    const answer = reply === REJECTED ? reply : `${reply.applied} ${reply.value}`
    // Without a statement the twin cannot tell whether the row is one that may be written.
    if (by < 0 ? was + by < min : was + by > max) return { answer, allowed: [`false ${was}`, REJECTED] }
    const written = await write(() => was + by)
    return { answer, allowed: allowedFor(written, `${written.value !== was} ${written.value}`) }
  },

  async record({ counter, id, by, cell, write }) {
    const eventId = `e${Math.abs(by) % 2}`
    const answer = await answerOf(counter.record({ id, eventId, by }))
    const isKnown = cell.events.has(eventId)
    if (answer === 'counted') [cell.change] = [cell.change + by, cell.events.add(eventId)]
    return { answer, allowed: isKnown ? ['duplicate'] : allowedFor(await write((was) => was + by), 'counted') }
  },

  async set({ counter, id, by, cell, write }) {
    const answer = await answerOf(counter.set(id, by).then(() => 'done'))
    if (answer !== REJECTED) overwrite(cell, by)
    return overwritten(answer, await write(() => by))
  },

  async delete({ counter, id, cell, found, write }) {
    const answer = await answerOf(counter.delete(id).then(() => 'done'))
    // Where the application sees no row, it only discards what was set aside.
    if (answer !== REJECTED) overwrite(cell, found.length === 0 ? undefined : 0)
    return found.length === 0 ? { answer, allowed: ['done'] } : overwritten(answer, await write(() => 0))
  },

  async get({ counter, id, found }) {
    return { answer: await answerOf(counter.get(id)), allowed: [found.length > 1 ? REJECTED : (found[0] ?? 0)] }
  },
}

/** A row that keeps its value does not show whether it could be written. */
function overwritten(answer, written) {
  const isUnchanged = written.outcome === 'taken' && written.value === written.was
  return { answer, allowed: isUnchanged ? ['done', REJECTED] : allowedFor(written, 'done') }
}
