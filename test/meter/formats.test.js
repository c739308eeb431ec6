// What a meter has stored, which every later release must read. The fixtures must never change.
import assert from 'node:assert/strict'
import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { age, editManifest } from '../journal/scene.js'
import { serverOf } from '../sql/scene.js'
import { eventually } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'
import { COLUMNS, PATIENCE, refusedOf, rowsOf } from './scene.js'

const test = suite("a meter's formats", { timeoutMs: 90_000 })
const WRITER = '29656f90ed20316278'
const fixture = (name) => new URL(name, import.meta.url)
const read = (name) => JSON.parse(readFileSync(fixture(name), 'utf8'))
let db

test.before(async () => {
  const server = await serverOf('postgres')
  db = { server, query: (text, values) => server.query(text, values) }
  await db.query(`CREATE TABLE usage_daily (${COLUMNS})`)
})

test('journal format 3: the log gives drained adds and an event, and the arena the adds after those', async () => {
  const [journalDir, manifest, isSameBoot] = [tempDir(), read('journal-3/manifest.json'), process.platform === 'linux']
  const journal = join(journalDir, `${WRITER}.${WRITER}`)
  cpSync(fixture('journal-3/'), journal, { recursive: true })
  writeFileSync(join(journal, 'arena'), gunzipSync(readFileSync(join(journal, 'arena.gz'))))
  age(journal, manifest.createdAtMs - Date.now())
  const boot = isSameBoot ? readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim() : 'an earlier boot'
  editManifest(journal, { store: manifest.store.replace(/:\d+/, `:${db.server.port}`), boot, uptimeMs: undefined })
  const engine = openEngine({ sql: db.server.url, journalDir, timeout: '60s' })
  await eventually(async () => assert.equal((await engine.stats()).journal.adopted, 1), PATIENCE)
  const fromArena = ['1|wide|2026-03-14|0|9007199254740993|null|null', '1|été|2026-03-14|2|-3|0.004210|5']
  const rows = [
    '1|event|2026-03-14|1|null|0.500000|null',
    ...(isSameBoot ? fromArena : ['1|été|2026-03-14|1|null|0.004210|5']),
  ]
  assert.deepEqual([await rowsOf(db), engine.errors], [rows, []])
})

test('refused amounts of format 2 are listed and retried by an engine that has no such meter', async () => {
  const engine = openEngine({ sql: db.server.url, timeout: '60s' })
  await engine.ready()
  await db.query('DELETE FROM usage_daily')
  const row = { ...read('refused-2.json'), refused_at: Date.now() }
  await db.query(
    'INSERT INTO hotlane_markers_refused SELECT * FROM json_populate_record(NULL::hotlane_markers_refused, $1)',
    [row],
  )
  const [{ key, values }] = await refusedOf(engine)
  assert.deepEqual(key, { org_id: '9', model: 'été', day: '2026-03-14T00:00+01:00' })
  assert.deepEqual(values, { requests: 2, cost: '0.250000', peak: -4 })
  assert.deepEqual(await engine.refused.retry({ id: JSON.stringify(Object.values(key)) }), { applied: 1, left: 0 })
  assert.deepEqual(await rowsOf(db), ['9|été|2026-03-14|2|null|0.250000|-4'])
})

test.run()
