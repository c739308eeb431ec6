// What the meters' tests share: a usage table, and a way to read any table as text, without hotlane.
import { startSource } from '../support/child.js'
import { openEngine } from '../support/stores.js'
import { defer } from '../support/suite.js'

export const PATIENCE = { timeoutMs: 60_000, intervalMs: 25 }
export const AT = { at: '2026-03-14T10:00Z' }

export const COLUMNS = `org_id bigint, model varchar(80), day date, requests bigint NOT NULL DEFAULT 0, tokens bigint,
  cost numeric(30, 6), peak integer, PRIMARY KEY (org_id, model, day)`

export const USAGE = {
  table: 'usage_daily',
  key: ['org_id', 'model'],
  period: { column: 'day', unit: 'day' },
  sum: ['requests', 'tokens', 'cost'],
  decimals: { cost: 6 },
  max: ['peak'],
}

/** An engine with the meter `usage`, for which `options` replace those of `USAGE`. */
export function open(db, options, engineOptions) {
  const engine = openEngine({ sql: db.server.url, timeout: '20s', ...engineOptions })
  return { engine, usage: engine.meter('usage', { ...USAGE, ...options }), errors: engine.errors }
}

/** Each row as its columns between bars, in order. */
export async function rowsOf(db, columns = 'org_id, model, day, requests, tokens, cost, peak', table = 'usage_daily') {
  const type = db.server.kind === 'postgres' ? 'text' : 'char'
  const texts = columns.split(', ').map((column) => `COALESCE(CAST(${column} AS ${type}), 'null')`)
  const rows = await db.query(`SELECT concat_ws('|', ${texts.join()}) AS line FROM ${table}`)
  return rows.map(({ line }) => line).sort()
}

export async function refusedOf(engine) {
  const amounts = []
  for await (const amount of engine.refused.list()) amounts.push(amount)
  return amounts
}

/** A process that runs `source` once its `engine` and `usage` are ready. */
export function startMetering(db, source, options) {
  const child = startSource(`
    import { once } from 'node:events'
    import { createEngine } from 'hotlane'
    const engine = createEngine(${JSON.stringify({ sql: db.server.url, flushInterval: '1h', timeout: '30s', ...options })})
    const usage = engine.meter('usage', ${JSON.stringify(USAGE)})
    const AT = ${JSON.stringify(AT)}
    await engine.ready()
    ${source}`)
  defer(() => child.kill())
  return child
}
