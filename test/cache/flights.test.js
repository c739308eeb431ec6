// The service thread's side of the cache, over an embedded store that the tests watch or break.
import assert from 'node:assert/strict'
import { systemClock } from '../../dist/base/clock.js'
import { CacheService } from '../../dist/cache/service/service.js'
import { MemoryCacheStore } from '../../dist/cache/stores/memory.js'
import { checkDefinition, drawLifetime } from '../../dist/cache/app/options.js'
import { Stamps } from '../../dist/cache/shared/stamps.js'
import { HotlaneError } from '../../dist/base/errors.js'
import { Sketch } from '../../dist/hot/service/sketch.js'
import { eventually } from '../support/expect.js'
import { defer, suite } from '../support/suite.js'

const test = suite("the cache's loads")
const { params, policy } = checkDefinition('c', {})
const thread = { gone: false }

function start() {
  const reports = []
  const store = new MemoryCacheStore(systemClock)
  const context = { clock: systemClock, report: (error) => reports.push(error) }
  const service = new CacheService(context, store, Stamps.allocate(), new Sketch(systemClock))
  defer(() => service.close())
  return { service, store, reports, stats: service.stats.of(params.name) }
}

for (const method of ['read', 'lease', 'keepGeneration', 'fill']) {
  test(`a bug in the store's ${method} is reported, and an outage is left to the connection`, async () => {
    const bug = new TypeError('a bug')
    for (const error of [bug, new HotlaneError('STORE_UNAVAILABLE', 'away')]) {
      const { service, store, reports } = start()
      store[method] = () => Promise.reject(error)
      const { load } = await service.calls.fetch(thread, params, 'k')
      assert.ok(await service.calls.finish(thread, load, { kind: 'j', data: '1' }, drawLifetime(policy, 0, 0.5)))
      assert.deepEqual(reports, error === bug ? [bug] : [])
    }
  })
}

test('invalidations visit only the loads that they concern, and a run of them visits each once', async () => {
  const { service, stats } = start()
  let visits = 0
  const watched = (id) =>
    new Proxy({ ...params, tags: [`tag-${id}`] }, { get: (target, key) => (visits++, target[key]) })
  await Promise.all(Array.from({ length: 300 }, (_, id) => service.calls.fetch(thread, watched(id), String(id))))
  visits = 0
  const unrelated = Array.from({ length: 300 }, (_, id) => service.calls.retire(thread, params, `other-${id}`))
  await Promise.all(unrelated)
  assert.deepEqual([visits, stats.loading], [0, 300])
  await Promise.all(Array.from({ length: 300 }, () => service.calls.retire(thread, params, '')))
  await eventually(() => stats.loading === 0)
  assert.ok(visits < 300 * 20, `${visits} visits`)
})

test('a load that outlives old news of its tag is still dropped when the tag does end', async () => {
  const { service, stats } = start()
  await service.calls.fetch(thread, { ...params, tags: ['t'] }, 'k')
  service.retired('c:t')
  await new Promise(setImmediate)
  assert.equal(stats.loading, 1)
  await service.calls.retire(thread, params, 't')
  await eventually(() => stats.loading === 0)
})

test.run()
