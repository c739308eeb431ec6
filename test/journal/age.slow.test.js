// Redis prunes a marker after seven days by its own clock, and a batch without its marker would be applied again.
import { readFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import * as assert from 'uvu/assert'
import { CounterKeys, Keyspace } from '../../dist/counter/stores/keys.js'
import { eventually } from '../support/expect.js'
import { skipAhead } from './clock.js'
import { age, editLog, editManifest, isAdopted, logOf, sceneSuite } from './scene.js'

const test = sceneSuite("a journal's age")
const DAY_MS = 86_400_000
const ADOPT = 'await connect(); await engine.flush(); await engine.close(); await tell(errors)'
const TIMED = { name: 'likes', windows: ['day'] }
const isRewritten = (journal) => isAdopted(journal) && /^[^]{0,120}"arena":false}\],\["clock"/.test(logOf(journal))
const fatesOf = (scene) => scene.journals().map((path) => basename(path).split('.')[1])
const without = (kind) => (frame) => frame.filter((entry) => entry[0] !== kind)

/** Leaves a batch of 5 that Redis has, though the log does not say so. */
async function loseReply(scene) {
  await scene.crash(`await connect(); likes.incr('a', 5); await engine.flush()`, { core: 'ts' })
  const [journal] = scene.journals()
  editLog(journal, without('acknowledged'))
  return journal
}

async function pruneMarkers({ server: { client } }) {
  await client.del(await client.keys('*:markers'))
}

for (const [writerDays, adopterDays] of [
  [0, 0],
  [3, 0],
  [0, -8],
  [8, -8],
]) {
  test(`one that has outlived its markers is set aside, with clocks ${writerDays} and ${adopterDays} days off`, async ({
    scene,
  }) => {
    const disk = scene.useTestDisk()
    skipAhead(disk, writerDays * DAY_MS)
    age(await loseReply(scene), 8 * DAY_MS)
    await pruneMarkers(scene)
    skipAhead(disk, adopterDays * DAY_MS)
    const errors = await scene.start(ADOPT).message()
    assert.equal([await scene.totals('a'), fatesOf(scene)], [[5], ['expired']])
    assert.ok(errors.some(({ message }) => message.includes('over six days old')))
  })
}

test('a young one is recovered, however wrong both clocks are', async ({ scene }) => {
  const disk = scene.useTestDisk()
  skipAhead(disk, -30 * DAY_MS)
  await scene.crash(`await connect(); likes.incr('a', 5); await engine.flush(); likes.incr('a', 2)`)
  skipAhead(disk, 30 * DAY_MS)
  await scene.start(ADOPT).message()
  assert.equal([await scene.totals('a'), fatesOf(scene)], [[7], []])
})

test("one that never heard the store's time is set aside if its own is implausible", async ({ scene }) => {
  const journal = await loseReply(scene)
  editLog(journal, without('clock'))
  age(journal, -3 * DAY_MS)
  const { errors } = await scene.recover()
  assert.equal([await scene.totals('a'), fatesOf(scene)], [[5], ['expired']])
  assert.match(errors[0].message, 'its age is unknown')
})

for (const { days, manifest, total, fates } of [
  { days: 8, manifest: {}, total: 5, fates: [] },
  { days: -3, manifest: {}, total: 5, fates: [] },
  { days: 8, manifest: { boot: 'an earlier one' }, total: 0, fates: ['expired'] },
  { days: 8, manifest: { uptimeMs: -7 * DAY_MS }, total: 0, fates: ['expired'] },
].filter(({ total }) => total === 0 || process.platform === 'linux')) {
  test(`one that never heard it, from a clock ${days} days behind, is dated by the uptime: ${JSON.stringify(manifest)}`, async ({
    scene,
  }) => {
    await scene.crash(`likes.incr('a', 5)`)
    const [journal] = scene.journals()
    editLog(journal, without('clock'))
    age(journal, days * DAY_MS)
    const { createdAtMs } = JSON.parse(readFileSync(join(journal, 'manifest.json'), 'utf8'))
    editManifest(journal, { createdAtMs: createdAtMs - days * DAY_MS, ...manifest })
    await scene.recover()
    assert.equal([await scene.totals('a'), fatesOf(scene)], [[total], fates])
  })
}

test('an adopter that dies before it has finished a batch does not make that batch younger', async ({ scene }) => {
  const journal = await loseReply(scene)
  age(journal, 5 * DAY_MS)
  // The batch waits for its counter's zone, which is the wrong kind of key.
  editLog(journal, (frame) => frame.map((entry) => (entry[0] === 'counter' ? ['counter', 0, TIMED] : entry)))
  await scene.server.client.hset(new CounterKeys(TIMED, 0, new Keyspace('', false)).zone(), 'in', 'the way')
  const adopter = scene.start('await hear()', { timeout: '60s' })
  await eventually(() => scene.journals().some(isRewritten), { timeoutMs: 60_000 })
  await adopter.kill()
  age(scene.journals().find(isAdopted), 3 * DAY_MS)
  await pruneMarkers(scene)
  await scene.recover()
  assert.equal([await scene.totals('a'), fatesOf(scene)], [[5], ['expired']])
})

test('an old one that is empty goes without a word', async ({ scene }) => {
  await scene.crash(`await connect(); likes.incr('a'); await engine.flush()`)
  age(scene.journals()[0], 8 * DAY_MS)
  assert.equal([(await scene.recover()).errors, scene.journals()], [[], []])
})

test.run()
