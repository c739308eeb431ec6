import assert from 'node:assert/strict'
import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { parse } from 'csv-parse/sync'
import { chart } from '../../dist/cli/chart.js'
import { startCluster } from '../support/cluster.js'
import { eventually } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { startSql } from '../support/sql.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { hotlane, inShell, inTerminal } from './hotlane.js'

const test = suite('hotlane get and export')
const HOUR_MS = 3_600_000
const MANY = 60_000
const TOTALS = { 42: 1500, '007': 7, '=1+1': -3, '--json': 2, 'a,"b"\n\x1b\u202e': 5 }

const totalsIn = (lines) =>
  Object.fromEntries(
    lines
      .split('\n')
      .filter(Boolean)
      .map((line) => Object.values(JSON.parse(line))),
  )
const jsonOf = async (words) => JSON.parse((await hotlane(`${words} --json`)).stdout)
const changesOf = (servers) =>
  Promise.all(servers.map(async ({ client }) => /rdb_changes_since_last_save:(\d+)/.exec(await client.info())[1]))

/** Leaves TOTALS in 'likes', of which 500 for id 42 came three hours ago. */
async function fill(target) {
  const engine = openEngine({ redis: target, prefix: 'shop:' })
  const likes = engine.counter('likes', {
    keyPattern: 'post:*:likes',
    shards: 3,
    rollup: true,
    timeZone: 'Europe/Berlin',
  })
  await likes.record({ eventId: 'e', id: 42, by: 500, at: Date.now() - 3 * HOUR_MS })
  for (const [id, count] of Object.entries({ ...TOTALS, 42: 1000 })) await likes.incrNow(id, count)
  engine.counter('narrower', { keyPattern: 'post:draft:*:likes' }).incr(1)
  await engine.close()
}

async function readAndChangeNothing(servers) {
  const flags = `--redis redis://${servers[0].address} --prefix shop:`
  const before = await changesOf(servers)
  const [{ count, history }, exported] = await Promise.all([
    jsonOf(`get likes 42 ${flags}`),
    hotlane(`export likes --json ${flags}`),
  ])
  assert.deepEqual([count, history.step, history.timeZone, history.buckets.length], [1500, 'hour', 'Europe/Berlin', 24])
  assert.deepEqual(history.buckets.map((bucket) => bucket.count).filter(Boolean), [500, 1000])
  assert.deepEqual(totalsIn(exported.stdout), TOTALS)
  assert.match(exported.stderr, /^Exported 5 ids in .*\n$/m)
  assert.deepEqual(await changesOf(servers), before)
}

test.before(async (context) => {
  const redis = (context.redis = await startRedis())
  defer(() => redis.kill())
  await fill(redis.url)
  await redis.client.eval(`for i = 1, ${MANY} do redis.call('SET', 'many:' .. string.rep('x', 40) .. i, i) end`, 0)
  context.flags = `--redis ${redis.url} --prefix shop:`
})

test('they find a stored definition, and write nothing', ({ redis }) => readAndChangeNothing([redis]))

test('likewise through one node of a Cluster', async () => {
  const cluster = await startCluster({ primaries: 2, nodeTimeoutMs: 15_000 })
  defer(() => cluster.stop())
  await fill(cluster.target)
  await readAndChangeNothing(cluster.nodes)
})

test("with the docs' user, get charts a total, also of an id that reads like a flag", async ({ redis }) => {
  await redis.client.acl(.../^ACL (SETUSER viewer .*)/m.exec(readFileSync('docs/rights.md', 'utf8'))[1].split(' '))
  const flags = `--redis redis://viewer:PASSWORD@${redis.address} --prefix shop:`
  const [usual, odd] = await Promise.all([hotlane(`get likes 42 ${flags}`), hotlane(`get likes ${flags} -- --json`)])
  assert.match(
    usual.stdout,
    /^likes 42: 1,500\n\n1,000 ┤ +██\n[^]*\n\+1,500 in the last 24 hours\. .* Europe\/Berlin\.\n$/,
  )
  assert.match(odd.stdout, /^likes --json: 2\n/)
})

test('a chart has one scale on both sides of its axis, and hides no count', () => {
  assert.deepEqual(chart([600, 250, 1, 0, -150], 5, ['a', 'z'], String), [
    ' 600 ┤█',
    '     │█',
    '     │█',
    '     │█▄',
    '     │██',
    '     │██▁',
    '   0 ┼─────',
    '     │    █',
    '-150 ┤    ▀',
    '      a   z',
  ])
})

test('without a definition, shards, history and zone are found from the keys', async ({ redis }) => {
  const engine = openEngine({ redis: redis.url, prefix: 'old:' })
  const plays = engine.counter('plays', { shards: 4, rollup: true, timeZone: 'Asia/Tokyo' })
  for (let i = 0; i < 8; i++) await plays.incrNow('song', 10)
  const ranked = engine.counter('ranked', { keyPattern: 'r/*', shards: 4, leaderboard: { windows: ['day'] } })
  for (let i = 0; i < 8; i++) await ranked.incrNow('song', 1)
  await engine.close()
  assert.equal(await redis.client.del('old:hl:n1:{1bz}:definitions'), 1)
  const flags = `--redis ${redis.url} --prefix old:`
  const [{ count, history }, csv, patterned, lost] = await Promise.all([
    jsonOf(`get plays song ${flags} --last 10m`),
    hotlane(`export plays ${flags}`),
    hotlane(`get ranked song ${flags} --key-pattern r/*`),
    hotlane(`export ranked ${flags}`),
  ])
  assert.deepEqual(
    [count, history.timeZone, history.buckets.reduce((sum, each) => sum + each.count, 0)],
    [80, 'Asia/Tokyo', 80],
  )
  assert.notEqual(history.buckets[0].count, 0, 'what may have expired is not shown as 0')
  assert.equal(csv.stdout, 'id,count\nsong,80\n')
  assert.equal(patterned.stdout, 'ranked song: 8\n')
  assert.match(lost.stderr, /no totals under that name.*--key-pattern/)
  assert.equal(await redis.client.exists('old:hl:n1:{1bz}:definitions'), 0)
})

test('a slip is named, and never answered with 0 or an empty file', async ({ flags }) => {
  const slips = {
    'get lieks 42': /no definition of 'lieks'.*did you mean 'likes'/,
    'export lieks': /no definition of 'lieks', and no totals/,
    'get likes': /ID: is missing/,
    'get likes -5': /ID: if it starts with a dash/,
    'get likes 42 --last 3d --step minute': /keeps minutes for 48 h only/,
    'export likes --out /dev/null': /no plain file/,
  }
  const check = async ([words, message]) => {
    const { status, stdout, stderr } = await hotlane(`${words} ${flags}`)
    assert.equal(status, 2, stderr)
    assert.match(stderr, message)
    assert.match(stdout, words === 'export lieks' ? /^"INCOMPLETE EXPORT: / : /^$/)
  }
  await Promise.all(Object.entries(slips).map(check))
})

test('a file has its ids as text, and its ending can choose JSON lines', async ({ flags }) => {
  const dir = tempDir()
  const [csv] = await Promise.all([
    hotlane(`export likes ${flags} --bom --quiet --out ${dir}/a.csv`),
    hotlane(`export likes ${flags} --starts-with 0 --out ${dir}/a.jsonl`),
  ])
  assert.deepEqual([csv.status, csv.stdout, csv.stderr, readdirSync(dir)], [0, '', '', ['a.csv', 'a.jsonl']])
  const [header, ...rows] = readFileSync(join(dir, 'a.csv'), 'utf8').trimEnd().split('\n')
  assert.equal(header, '\ufeffid,count')
  assert.deepEqual(rows.sort(), [
    String.raw`"a,""b""\u{a}\u{1b}\u{202e}",5`,
    "'--json,2",
    "'007,7",
    "'=1+1,-3",
    '42,1500',
  ])
  assert.equal(readFileSync(join(dir, 'a.jsonl'), 'utf8'), '{"id":"007","count":7}\n')
})

test('a closed pipe ends it quietly', async ({ redis }) => {
  const line = `set -o pipefail; hotlane export many --redis ${redis.url} | head -n 1`
  assert.deepEqual(await inShell(line).exited, { status: 0, signal: null, stdout: 'id,count\n', stderr: '' })
})

test('a terminal shows progress, and then the result in its place', async ({ redis }) => {
  const file = join(tempDir(), 'many.csv')
  const proxy = await startProxy(redis)
  defer(() => proxy.stop())
  proxy.stall('replies')
  const child = await inTerminal(`hotlane export many --redis ${proxy.url} --out ${file}`)
  await child.output(/0 ids in/)
  proxy.resume()
  const { stdout } = await child.exited
  const lines = stdout.split('\r\x1b[K')
  assert.match(lines.at(-2), /[\d,]+ ids? in .*\/s$/)
  assert.match(lines.at(-1), /^Exported 60,000 ids in /)
  assert.equal(new Set(readFileSync(file, 'utf8').trimEnd().split('\n')).size, MANY + 1)
})

/** Starts an export that nobody reads, and resolves once it has stopped asking Redis for more. */
async function blockedExport(redis, words) {
  const read = async () => Number(/keyspace_hits:(\d+)/.exec(await redis.client.info('stats'))[1])
  await redis.client.config('RESETSTAT')
  const child = inShell(`exec hotlane export many ${words}`)
  child.process.stdout.pause()
  let last = 0
  await eventually(async () => last === (last = await read()) && last > 3100, { intervalMs: 200 })
  assert.ok(last < MANY / 2, `it has read ${last} keys`)
  return child
}

test('it waits for its reader, and an outage or a signal leaves what no parser takes', async ({ redis }) => {
  const proxy = await startProxy(redis)
  const cut = await blockedExport(redis, `--redis ${proxy.url} --timeout 3s`)
  await proxy.stop()
  cut.process.stdout.resume()
  const stopped = await blockedExport(redis, `--redis ${redis.url} --json`)
  stopped.signal('SIGTERM')
  stopped.process.stdout.resume()

  const [csv, lines] = await Promise.all([cut.exited, stopped.exited])
  assert.deepEqual([csv.status, lines.signal], [3, 'SIGTERM'])
  for (const { stdout, stderr } of [csv, lines]) {
    assert.match(stderr, /the export is incomplete/)
    assert.match(stdout.slice(-300), /\d\}?\n"INCOMPLETE EXPORT: .*\n$/)
  }
  assert.throws(() => parse(csv.stdout), { code: 'CSV_QUOTE_NOT_CLOSED' })
  assert.throws(() => totalsIn(lines.stdout), SyntaxError)
})

test('a disk that fills fails it, even in the last write, and leaves an older file as it was', async ({ redis }) => {
  const dir = tempDir()
  writeFileSync(join(dir, 'old.csv'), 'old')
  const some = `ulimit -f 1; hotlane export many --redis ${redis.url} --starts-with ${'x'.repeat(40)}123`
  for (const result of [`--out ${dir}/old.csv`, `> ${dir}/new.csv`].map((to) => inShell(`${some} ${to}`).exited)) {
    const { status, stderr } = await result
    assert.equal(status, 1)
    assert.match(stderr, /^hotlane: the export is incomplete: EFBIG.*\n$/m)
  }
  assert.deepEqual([readdirSync(dir), readFileSync(join(dir, 'old.csv'), 'utf8')], [['new.csv', 'old.csv'], 'old'])
})

const READERS = {
  postgres: ["CREATE USER reader PASSWORD 'pw'", 'GRANT SELECT ON posts TO reader'],
  mariadb: ["CREATE USER reader IDENTIFIED BY 'pw'", 'GRANT SELECT ON posts TO reader'],
}

test(
  'totals in SQL take only the right to SELECT, with or without Redis',
  async ({ redis }) => {
    const check = async ([kind, statements]) => {
      const database = await startSql(kind)
      defer(() => database.stop({ crash: true }))
      await database.query('CREATE TABLE posts (slug varchar(20) PRIMARY KEY, likes bigint)')
      await database.query("INSERT INTO posts VALUES ('007', 5), ('b', -2), ('none', NULL), ('zero', 0)")
      for (const statement of statements) await database.query(statement)
      const engine = openEngine({ redis: redis.url, sql: database.url, prefix: `${kind}:` })
      engine.counter('hearts', { sql: { table: 'posts', column: 'likes', id: 'slug' }, rollup: true }).incr('007', 2)
      await engine.close()

      const reader = Object.assign(new URL(database.url), { username: 'reader', password: 'pw' }).href
      const flags = `--redis ${redis.url} --prefix ${kind}:`
      const [{ count, history }, exported, unnamed] = await Promise.all([
        jsonOf(`get hearts 007 ${flags} --sql ${reader}`),
        hotlane('export likes --json --table posts --id-column slug', { env: { DATABASE_URL: reader } }),
        hotlane(`get hearts 007 ${flags}`),
      ])
      assert.deepEqual([count, history.buckets.map((bucket) => bucket.count).filter(Boolean)], [7, [2]])
      assert.deepEqual(totalsIn(exported.stdout), { '007': 7, b: -2 })
      assert.match(unnamed.stderr, /--sql: the totals of 'hearts' are in the table 'posts'/)
    }
    await Promise.all(Object.entries(READERS).map(check))
  },
  { timeoutMs: 120_000 },
)

test.run()
