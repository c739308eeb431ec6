// PgBouncer keeps its clients' connections while the server behind it fails over to a replica that lags.
import assert from 'node:assert/strict'
import { eventually } from '../support/expect.js'
import { startPgBouncer } from '../support/sql.js'
import { defer, suite } from '../support/suite.js'
import { PATIENCE, Scene, serverOf } from './scene.js'

const test = suite('a failover behind PgBouncer', { timeoutMs: 120_000 })
/** More than a page of `entries`. */
const POSTS = 6000

/** An engine has counted each post once, and the replica has none of that. */
async function beforeFailover(options) {
  const scene = new Scene(await serverOf('postgres'))
  const ids = await scene.posts(POSTS)
  await (await scene.engine()).engine.close()
  const promote = await scene.server.replicate()
  const bouncer = await startPgBouncer(scene.server)
  defer(() => bouncer.stop())
  const { engine, likes } = await scene.engine({ sql: bouncer.url, ...options })
  likes.incrMany(ids)
  await engine.flush()
  const counted = async () => (await scene.totals()).filter((total) => total === 1).length
  return { engine, likes, promote, counted }
}

for (const call of ['flush', 'close']) {
  test(`${call} resolves only once the counts are back`, async () => {
    const { engine, promote, counted } = await beforeFailover()
    await promote()
    await engine[call]()
    assert.equal(await counted(), POSTS)
  })
}

test('entries lists every id, though the failover comes between two pages', async () => {
  const { likes, promote } = await beforeFailover()
  let listed = 0
  for await (const { count } of likes.entries()) if ((listed += count) === 1) await promote()
  assert.equal(listed, POSTS)
})

test('an engine that makes no call replays too', async () => {
  const { promote, counted } = await beforeFailover({ flushInterval: '100ms' })
  await promote()
  await eventually(async () => (await counted()) === POSTS, { ...PATIENCE, intervalMs: 250 })
})

test.run()
