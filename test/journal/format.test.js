// Each fixture is the journal of a process that was killed with one of everything pending. They must never change.
import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import * as assert from 'uvu/assert'
import { age, editManifest, sceneSuite } from './scene.js'

const test = sceneSuite('journal formats')
const FIXTURE = new URL('format-1/', import.meta.url)
const WRITER = '2c616734e1ea878b8d'
const KILLED_AT = Date.parse('2026-12-25T11:05:21Z')
const VIEWS = {
  shards: 2,
  rollup: { minute: Infinity, hour: Infinity },
  leaderboard: true,
  timeZone: 'Europe/Berlin',
  dedupeWindow: '1h',
}

async function recoverFixture(scene, boot) {
  const journal = join(scene.dir, `${WRITER}.${WRITER}`)
  cpSync(FIXTURE, journal, { recursive: true })
  writeFileSync(join(journal, 'arena'), gunzipSync(readFileSync(join(journal, 'arena.gz'))))
  age(journal, KILLED_AT - Date.now())
  editManifest(journal, { store: `${scene.server.address}/0`, boot })
  // Where Redis stood: it had the first two batches.
  await scene.server.client.hset('hl:n1:{1bz}:markers', WRITER, `2 2 ${Math.floor(Date.now() / 1000)} `)
  assert.equal(await scene.start('await engine.flush(); await engine.close(); await tell(errors)').message(), [])
  assert.equal(scene.journals(), [])
}

test('format 1: its log gives counts, an open batch, an event, history and ranks', async ({ scene }) => {
  await recoverFixture(scene, 'an earlier boot')
  assert.equal(await scene.totals('acknowledged', 'open', 'event', 7, 'été', 'wide'), [0, 2, 3, 4, -5, 0])
  assert.is(await scene.server.client.get('likes:huge'), '18014398509481982')

  const engine = scene.open()
  assert.is(await engine.counter('likes').record({ eventId: 'e1', id: 'event' }), 'duplicate')
  const views = engine.counter('views', VIEWS)
  assert.is(await views.sum('post', { from: '2026-12-25T12:05', to: '2026-12-25T12:06' }), 6)
  assert.equal(await views.top(2), [{ id: 'post', count: 6 }])
})

if (process.platform === 'linux') {
  test('format 1: within the same boot, its arena adds what had not been drained', async ({ scene }) => {
    await recoverFixture(scene, readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim())
    assert.equal(await scene.totals('acknowledged', 'open', 7, 'été', 'wide'), [0, 2, 14, -5, 2 ** 40])
    assert.is(await scene.server.client.get('late:a:n'), '8')
  })
}

async function recoverLog(scene, format) {
  const fixture = new URL(`format-${format}/`, import.meta.url)
  const read = (name) => JSON.parse(readFileSync(new URL(name, fixture), 'utf8'))
  // As Redis had them when the writer was killed.
  const markers = read('markers.json')
  const writer = Object.keys(markers).find((field) => field !== 'incarnation')
  const journal = join(scene.dir, `${writer}.${writer}`)
  cpSync(fixture, journal, { recursive: true })
  age(journal, read('manifest.json').createdAtMs - Date.now())
  editManifest(journal, { store: `${scene.server.address}/0`, boot: 'an earlier boot' })
  await scene.server.client.hset('hl:n1:{1bz}:markers', markers)
  assert.equal(await scene.recover({ timeout: '60s' }), { adopted: 1, lostCounts: 0, errors: [] })
}

test('format 2: its log gives a count that was handed back too', async ({ scene }) => {
  await recoverLog(scene, 2)
  assert.equal(await scene.totals('acknowledged', 'held', 'open', 'event', 7, 'été'), [0, 9, 2, 3, 4, -5])
})

test('format 3: its log gives members and dated counts, and within the same boot so does its arena', async ({
  scene,
}) => {
  const fixture = new URL('format-3/', import.meta.url)
  const journal = join(scene.dir, `${WRITER}.${WRITER}`)
  cpSync(fixture, journal, { recursive: true })
  writeFileSync(join(journal, 'arena'), gunzipSync(readFileSync(join(journal, 'arena.gz'))))
  age(journal, JSON.parse(readFileSync(join(journal, 'manifest.json'), 'utf8')).createdAtMs - Date.now())
  const mapped = process.platform === 'linux'
  const boot = mapped ? readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim() : 'an earlier boot'
  editManifest(journal, { store: `${scene.server.address}/0`, boot })
  assert.equal(await scene.recover({ timeout: '60s' }), { adopted: 1, lostCounts: 0, errors: [] })

  const engine = scene.open()
  const rollup = { hour: Infinity, day: Infinity }
  const hours = async (source) => {
    const points = await source.series('home', { from: '2025-06-01T10:00', to: '2025-06-01T12:00', step: 'hour' })
    return points.map(({ count }) => count)
  }
  assert.equal(await hours(engine.distinct('visitors', { rollup })), [1, mapped ? 1 : 0])
  assert.equal(await hours(engine.counter('views', { rollup })), [2, mapped ? 2 ** 40 : 0])
  assert.is(await engine.distinct('visitors').count('i'.repeat(1024)), mapped ? 1 : 0)
})

test('format 3: its log gives the counts of a counter that had no definition yet', async ({ scene }) => {
  await recoverLog(scene, '3-borrowed')
  assert.equal(await scene.totals('acknowledged', 'event', 7, 'été'), [0, 3, 4, -5])
  assert.is(await scene.server.client.get('late:a'), '8')
})

test.run()
