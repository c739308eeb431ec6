// The meter of a chaos run in SQL: what a thread adds to it, and the audit of every column of every row.
import assert from 'node:assert/strict'

const STEPS_PER_ADD = 4
const AT = { at: Date.UTC(2026, 0, 1) }
/** A constraint refuses this model, so its adds are set aside and retried. */
const MODELS = ['small', 'large', 'é "x"', 'refused']

export const TABLE = `CREATE TABLE metered (thread varchar(100), model varchar(20), day date, requests bigint, tokens bigint,
  cost numeric(18, 6), steps bigint, last bigint, PRIMARY KEY (thread, model, day), CHECK (model <> 'refused'))`

export const METER = {
  table: 'metered',
  key: ['thread', 'model'],
  period: { column: 'day', unit: 'day' },
  sum: ['requests', 'tokens', 'cost', 'steps'],
  decimals: { cost: 6 },
  max: ['last'],
}

const modelOf = (n) => MODELS[(n / STEPS_PER_ADD) % MODELS.length]

/** Returns what a thread calls before its add number `n`. A step that FULL has cut short comes again. */
export function meteringOf(engine, thread) {
  const meter = engine.meter('metered', METER)
  let latest = -1
  return (n) => {
    if (n % STEPS_PER_ADD !== 0 || n === latest) return
    meter.add({ thread, model: modelOf(n) }, { requests: 1, tokens: 3, cost: 0.000007, steps: n, last: n }, AT)
    latest = n
  }
}

/** What a row holds after the thread's first `steps`. */
function ledgerOf(model, steps) {
  const row = { requests: 0, steps: 0, last: -1 }
  for (let n = 0; n < steps; n += STEPS_PER_ADD) {
    if (modelOf(n) === model) Object.assign(row, { requests: row.requests + 1, steps: row.steps + n, last: n })
  }
  return row
}

/**
 * `threads` has each one's name, how many steps it had `done`, and how many of those are `certain` to be kept. Where those
 * are the same, a row equals the ledger, with or without the add that was under way. Any row holds whole adds only.
 */
export async function auditMeter(engine, stored, threads) {
  const rows = new Map(stored.map((row) => [`${row.thread} ${row.model}`, row]))
  for await (const { key, values } of engine.refused.list({ name: 'metered' })) {
    assert.equal(key.model, 'refused')
    rows.set(`${key.thread} ${key.model}`, values)
  }
  const figures = { meterRows: rows.size, exactMeterRows: 0 }
  for (const { thread, done, certain } of threads) {
    for (const model of MODELS) {
      const name = `${thread} ${model}`
      const { requests = 0, tokens = 0, cost = 0, steps = 0, last = -1 } = rows.get(name) ?? {}
      const row = { requests: Number(requests), steps: Number(steps), last: Number(last) }
      assert.deepEqual(
        [Number(tokens), Math.round(cost * 1e6)],
        [3 * requests, 7 * requests],
        `${name} has a part of an add`,
      )
      const [least, most] = [ledgerOf(model, certain), ledgerOf(model, done + 1)]
      for (const column in row) {
        const [value, from, to] = [row[column], least[column], most[column]]
        assert.ok(value >= from && value <= to, `${column} of ${name} is ${value}, and not from ${from} to ${to}`)
      }
      if (certain === done)
        assert.deepEqual(row, row.requests === least.requests ? least : most, `${name} differs from the ledger`)
      if (rows.delete(name) && certain === done) figures.exactMeterRows++
    }
  }
  assert.deepEqual([...rows.keys()], [], 'there are rows that nobody added to')
  assert.ok(figures.meterRows > 0, 'the meter has no rows')
  return figures
}
