import assert from 'node:assert/strict'
import { suite } from '../support/suite.js'
import { openProcess, stores } from './fleet.js'

const test = suite('getOrSetMany of 10,000 ids', { timeoutMs: 120_000 })

async function loadAll(engine, reversed) {
  const ids = Array.from({ length: 10_000 }, (_, id) => (reversed ? 9999 - id : id))
  let loaded = []
  const values = await engine.cache('c', { loadTimeout: '100s' }).getOrSetMany(ids, (missing) => {
    loaded = loaded.concat(missing)
    return sleep(1500, new Map(missing.map((id) => [id, id * 2])))
  })
  return { loaded: loaded.length, right: values.every((value, index) => value === ids[index] * 2) }
}

test('two processes load each id once', async () => {
  const { redis } = await stores.Redis()
  const peers = await Promise.all([openProcess({ redis }), openProcess({ redis })])
  const [a, b] = await Promise.all(peers.map((peer, index) => peer.run(loadAll, index === 1)))
  assert.deepEqual([a.loaded + b.loaded, a.right, b.right], [10_000, true, true])
})

test.run()
