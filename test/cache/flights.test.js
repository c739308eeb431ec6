// The service thread's side of the cache, over an embedded store that the tests watch or break.
import assert from 'node:assert/strict'
import { Coordinator } from '../../dist/cache/service/coordinator.js'
import { MemoryStore } from '../../dist/cache/stores/memory.js'
import { checkDefinition, drawLifetime } from '../../dist/cache/app/options.js'
import { Stamps } from '../../dist/cache/shared/stamps.js'
import { HotlaneError } from '../../dist/base/errors.js'
import { Sketch } from '../../dist/hot/service/sketch.js'
import { eventually } from '../support/expect.js'
import { defer, suite } from '../support/suite.js'

const test = suite("the cache's loads")
const { terms, policy } = checkDefinition('c', {})
const thread = { gone: false }

function start() {
  let store
  const reports = []
  const stats = { loading: 0 }
  const coordinator = new Coordinator((listener) => (store = new MemoryStore(listener)), {
    stamps: new Stamps(Stamps.allocate()),
    stats,
    sketch: new Sketch(),
    report: (error) => reports.push(error),
  })
  defer(() => coordinator.close().then(() => store.close()))
  return { coordinator, store, reports, stats }
}

for (const method of ['read', 'claim', 'keepGeneration', 'fill']) {
  test(`a bug in the store's ${method} is reported, and an outage is left to the connection`, async () => {
    const bug = new TypeError('a bug')
    for (const error of [bug, new HotlaneError('STORE_UNAVAILABLE', 'away')]) {
      const { coordinator, store, reports } = start()
      store[method] = () => Promise.reject(error)
      const { load } = await coordinator.fetch(thread, terms, 'k')
      assert.ok(await coordinator.finish(load, { kind: 'j', data: '1' }, drawLifetime(policy, 0)))
      assert.deepEqual(reports, error === bug ? [bug] : [])
    }
  })
}

test('invalidations visit only the loads that they concern, and a run of them visits each once', async () => {
  const { coordinator, stats } = start()
  let visits = 0
  const watched = (id) =>
    new Proxy({ ...terms, tags: [`tag-${id}`] }, { get: (target, key) => (visits++, target[key]) })
  await Promise.all(Array.from({ length: 300 }, (_, id) => coordinator.fetch(thread, watched(id), String(id))))
  visits = 0
  const unrelated = Array.from({ length: 300 }, (_, id) => coordinator.retire('c', `other-${id}`))
  await Promise.all(unrelated)
  assert.deepEqual([visits, stats.loading], [0, 300])
  await Promise.all(Array.from({ length: 300 }, () => coordinator.retire('c', '')))
  await eventually(() => stats.loading === 0)
  assert.ok(visits < 300 * 20, `${visits} visits`)
})

test('a load that outlives old news of its tag is still dropped when the tag does end', async () => {
  const { coordinator, stats } = start()
  await coordinator.fetch(thread, { ...terms, tags: ['t'] }, 'k')
  coordinator.retired('c:t')
  await new Promise(setImmediate)
  assert.equal(stats.loading, 1)
  await coordinator.retire('c', 't')
  await eventually(() => stats.loading === 0)
})

test.run()
