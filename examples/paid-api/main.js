// node examples/paid-api/main.js
//
// Two processes serve a paid API, on a throwaway PostgreSQL and Redis. One is killed with usage in its memory. The
// invoice waits for `settled`, and is then compared with what the customers were told, to the last decimal.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { createEngine } from 'hotlane'
import { tempDir } from '../../test/support/leftovers.js'
import { startRedis } from '../../test/support/redis.js'
import { startSql } from '../../test/support/sql.js'
import { PLANS, PRICES } from './plans.js'

const CALLS_PER_CUSTOMER = 60

const children = []
process.on('exit', () => children.forEach((child) => child.kill('SIGKILL')))
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))

const [database, redis] = await Promise.all([startSql('postgres'), startRedis()])
await database.query(`CREATE TABLE usage_daily (
  org_id bigint, model text, day date, requests bigint, tokens bigint, cost numeric(18, 6),
  PRIMARY KEY (org_id, model, day))`)

/** Each server has a folder of its own, as on two hosts. */
async function startServer(journalDir) {
  const env = { ...process.env, REDIS_URL: redis.url, DATABASE_URL: database.url, JOURNAL_DIR: journalDir }
  const child = fork(new URL('server.js', import.meta.url), { env })
  children.push(child)
  const exited = once(child, 'exit')
  const [url] = await Promise.race([once(child, 'message'), exited.then(() => [])])
  if (!url) throw new Error('a server did not start')
  return { url, journalDir, pid: child.pid, end: (signal) => (child.kill(signal), exited) }
}

/** What the customers saw, in whole millionths of a dollar. It is kept without hotlane. */
const receipts = new Map([...PLANS.keys()].map((org) => [org, { requests: 0, micros: 0, denied: 0 }]))

async function callAs(org, { url }) {
  const receipt = receipts.get(org)
  for (let call = 0; call < CALLS_PER_CUSTOMER; call++) {
    const model = call % 3 === 0 ? 'large' : 'small'
    const body = JSON.stringify({ org, model, maxTokens: 1000 })
    const response = await fetch(`${url}/complete`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body,
    })
    const { tokens } = await response.json()
    if (response.status === 429) receipt.denied++
    else if (!response.ok) throw new Error(`the API answered ${response.status}`)
    else
      [receipt.requests, receipt.micros] = [
        receipt.requests + 1,
        receipt.micros + tokens * Math.round(PRICES[model] * 1e6),
      ]
  }
}

const callAll = (server) => Promise.all([...PLANS.keys()].map((org) => callAs(org, server)))

const [survivor, victim] = await Promise.all([startServer(tempDir()), startServer(tempDir())])
const traffic = callAll(survivor).then(() => callAll(survivor))
// The victim has no request under way as it dies, since no customer could say whether that one was served.
await callAll(victim)
const { pendingKeys } = await (await fetch(`${victim.url}/stats`)).json()
await victim.end('SIGKILL')
console.log(`Killed process ${victim.pid}, which had usage for ${pendingKeys} rows in its memory.`)
await traffic

// The billing job is a process like any other, and needs no meter.
const engine = createEngine({ redis: redis.url, sql: database.url, timeout: '30s' })
const before = new Date()
const early = await engine.settled({ before, wait: 0 })
console.log(`Settled: ${early.settled}. It waits for process ${early.waitingFor.map(({ pid }) => pid).join(' and ')}.`)

const successor = await startServer(victim.journalDir)
console.log(`Started process ${successor.pid}, which adopts the journal.`)
const { settled } = await engine.settled({ before, wait: '2m' })
console.log(`Settled: ${settled}.\n`)

const invoice = await database.query(
  'SELECT org_id, sum(requests) AS requests, sum(cost) AS cost FROM usage_daily GROUP BY org_id ORDER BY org_id',
)
const line = (title, ...cells) =>
  console.log(title.padEnd(10) + cells.map((cell) => String(cell).padStart(14)).join(''))
line('customer', 'requests', 'denied', 'invoice', 'receipts')
let exact = settled && invoice.length === PLANS.size
for (const { org_id: org, requests, cost } of invoice) {
  const receipt = receipts.get(Number(org))
  const expected = (receipt.micros / 1e6).toFixed(6)
  line(PLANS.get(Number(org)).name, requests, receipt.denied, cost, expected)
  exact &&= cost === expected && Number(requests) === receipt.requests
}
console.log(exact ? '\nThe invoice is exact.' : '\nThe invoice is WRONG.')

await Promise.all([engine.close(), survivor.end('SIGTERM'), successor.end('SIGTERM')])
await Promise.all([database.stop(), redis.stop()])
process.exitCode = exact ? 0 : 1
