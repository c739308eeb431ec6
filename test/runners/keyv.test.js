import assert from 'node:assert/strict'
import { join } from 'node:path'
import { createCache } from 'cache-manager'
import Keyv from 'keyv'
import { keyvStore } from '../../dist/adapters.js'
import { createTestEngine } from '../../dist/testing.js'
import { compilePage } from '../docs/compile.js'
import { runScript } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { onEachStore, openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { vitest } from './run.js'

onEachStore('Keyv', (test) => {
  const conforms = ({ target }) => vitest('specs/keyv.spec.js', { TARGET: JSON.stringify(target) })
  test('@keyv/test-suite passes', conforms, { timeoutMs: 120_000 })
})

const test = suite('cache-manager', { timeoutMs: 120_000 })
const managerOn = (engine, options) =>
  createCache({ stores: [new Keyv({ store: keyvStore(engine, 'c'), ...options })] })

async function startServer() {
  const redis = await startRedis()
  defer(() => redis.kill())
  return redis
}

test('two engines share values and invalidations', async () => {
  const { url } = await startServer()
  const [one, two] = [1, 2].map(() => managerOn(openEngine({ redis: url })))
  assert.deepEqual(await one.wrap('a', () => ({ n: 1 }), 60_000), { n: 1 })
  assert.deepEqual(await two.wrap('a', assert.fail), { n: 1 })
  const expiresAt = await two.ttl('a')
  assert.ok(expiresAt > Date.now() && expiresAt <= Date.now() + 60_000)
  await one.mset([
    { key: 'b', value: 2 },
    { key: 'c', value: 3 },
    { key: 'd', value: 4 },
  ])
  assert.deepEqual(await two.mget(['b', 'c', 'd', 'e']), [2, 3, 4, undefined])
  await one.del('a')
  await one.mdel(['b', 'c'])
  await eventually(async () =>
    assert.deepEqual(await two.mget(['a', 'b', 'c', 'd']), [undefined, undefined, undefined, 4]),
  )
  await one.clear()
  await eventually(async () => (await two.get('d')) === undefined)
})

for (const fault of ['kill', 'freeze']) {
  // A call that waited for the engine's timeout would outlast the test.
  test(`after a ${fault} of Redis nobody waits: wrap answers from its loader, and writes say that they failed`, async () => {
    const redis = await startServer()
    const engine = openEngine({ redis: redis.url, timeout: '10m' })
    const manager = managerOn(engine)
    await engine.ready()
    await manager.set('kept', 1)
    await redis[fault]()
    for (let id = 0; id < 200; id++) assert.equal(await manager.wrap(`id-${id}`, () => id), id)
    const strict = new Keyv({ store: keyvStore(engine, 'c'), throwOnErrors: true })
    for (const write of [() => strict.set('kept', 2), () => strict.delete('a'), () => strict.clear()]) {
      await assert.rejects(write, { code: 'STORE_UNAVAILABLE' })
    }
    assert.equal(await manager.get('kept'), undefined)
    await redis[fault === 'kill' ? 'start' : 'thaw']()
  })
}

test("without Keyv's serializer a value keeps its types, and each reader has a copy", async () => {
  const engine = createTestEngine()
  defer(() => engine.close())
  const manager = managerOn(engine, { serialize: undefined, deserialize: undefined })
  await manager.set('a', { at: new Date(5) }, 60_000)
  ;(await manager.get('a')).at = null
  assert.deepEqual(await manager.get('a'), { at: new Date(5) })
  await engine.advance('1m')
  assert.equal(await manager.get('a'), undefined)
})

test("the docs' sample fits the types of both, and runs", async () => {
  const { url } = await startServer()
  const sample = join(await compilePage('docs/adapters.md', { installed: true }), 'managed.js')
  const { status, stdout, stderr } = await runScript(sample, { env: { REDIS_URL: url } })
  assert.deepEqual([status, stdout, stderr], [0, 'Kettle\n', ''])
})

test.run()
