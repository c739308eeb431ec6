// The usage table of the meters' benchmarks, and the ways to write it.
export const TABLE = `CREATE TABLE usage_daily (org_id bigint, model text, day date, requests bigint, tokens bigint,
  cost numeric(18, 6), PRIMARY KEY (org_id, model, day))`

export const USAGE = {
  table: 'usage_daily',
  key: ['org_id', 'model'],
  period: { column: 'day', unit: 'day' },
  sum: ['requests', 'tokens', 'cost'],
  decimals: { cost: 6 },
}

export const MODELS = ['small', 'medium', 'large', 'embed']

export const upsertOf = (rows) => `INSERT INTO usage_daily AS u ${rows} ON CONFLICT (org_id, model, day) DO UPDATE
  SET requests = u.requests + excluded.requests, tokens = u.tokens + excluded.tokens, cost = u.cost + excluded.cost`

/** The buffer that services write by hand: a Map by a joined key. */
export function addToBuffer(buffer, org, model, tokens, cost) {
  const day = Math.floor(Date.now() / 86_400_000)
  const key = `${org}|${model}|${day}`
  let row = buffer.get(key)
  if (!row) buffer.set(key, (row = { org, model, day, requests: 0, tokens: 0, cost: 0 }))
  row.requests += 1
  row.tokens += tokens
  row.cost += cost
}
