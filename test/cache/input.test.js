import assert from 'node:assert/strict'
import { rejects, throws } from '../support/expect.js'
import { suite } from '../support/suite.js'
import { never, openEngine, pausedLoader } from './fleet.js'

const test = suite('cache input')

test('bad definitions are refused, naming the option', () => {
  const engine = openEngine()
  const refusals = [
    [{ tll: 1 }, "did you mean 'ttl'"],
    [{ ttl: 0 }, 'ttl: 0 is too short'],
    [{ ttl: '60' }, 'ttl: cannot read'],
    [{ jitter: 10 }, 'jitter: expected a number from 0 to 1'],
    [{ beta: NaN }, 'beta'],
    [{ staleIfError: -1 }, 'staleIfError'],
    [{ local: true }, 'local: expected an object'],
    [{ local: null }, 'local: expected an object'],
    [{ local: { max: 5 } }, 'unknown option'],
    [{ local: { maxEntries: 0 } }, 'local.maxEntries'],
    [{ hotCopies: 1.5 }, 'hotCopies'],
    [{ loadTimeout: Infinity }, 'loadTimeout'],
    [{ codec: JSON }, 'codec: expected an object with encode and decode'],
  ]
  for (const [options, message] of refusals) throws(() => engine.cache('c', options), 'INVALID_ARGUMENT', message)
  for (const name of ['', undefined, 'x'.repeat(201)]) throws(() => engine.cache(name), 'INVALID_ARGUMENT', 'name')
})

test('a name keeps its first definition', () => {
  const engine = openEngine()
  const cache = engine.cache('c', { ttl: '1m' })
  assert.equal(engine.cache('c'), cache)
  assert.equal(engine.cache('c', { ttl: 60_000 }), cache)
  throws(() => engine.cache('c', { ttl: '2m' }), 'INVALID_ARGUMENT', 'already has other options')
})

test('bad arguments are refused on a hit as on a miss, and change nothing', async () => {
  const cache = openEngine().cache('c')
  for (const id of ['k', 'undefined', '1.5', 'null']) assert.equal(await cache.getOrSet(id, () => 1), cache.peek(id))
  for (const id of [undefined, null, '', 1.5, {}, '\ud800']) {
    throws(() => cache.peek(id), 'INVALID_ARGUMENT', 'id')
    const calls = [
      cache.get(id),
      cache.set(id, 2),
      cache.delete(id),
      cache.getOrSet(id, never),
      cache.getOrSetMany([id], never),
    ]
    await Promise.all(calls.map((call) => rejects(call, 'INVALID_ARGUMENT', 'id')))
  }
  const refusals = [
    [() => cache.getOrSet('k', 5), 'load: expected a function'],
    [() => cache.getOrSet('k', never, { tag: 'a' }), "did you mean 'tags'"],
    [() => cache.getOrSet('k', never, { signal: true }), 'signal'],
    [() => cache.getOrSet('new', () => ({ method() {} })), 'cannot cache a function'],
    [() => cache.getOrSet('new', ({ setFreshness }) => setFreshness({ ttl: -5 })), 'ttl'],
    [() => cache.set('k', undefined), 'use delete'],
    [() => cache.set('k', 2, { tags: 'a' }), 'tags: expected an array'],
    [() => cache.set('k', 2, { tags: [''] }), 'tags'],
    [() => cache.set('k', 2, { tags: Array(65).fill('a') }), 'the limit is 64'],
    [() => cache.deleteByTag(''), 'tag'],
    [() => cache.deleteByTag(), 'tag'],
    [() => cache.getOrSetMany('ab', never), 'ids: expected an array'],
    [() => cache.getOrSetMany(Array(10_001).fill(1), never), 'the limit is 10000'],
    [() => cache.getOrSetMany(['new'], () => [1]), 'return a Map'],
  ]
  for (const [call, message] of refusals) await rejects(call, 'INVALID_ARGUMENT', message)
  assert.deepEqual([await cache.get('k'), await cache.getOrSet('new', () => 3)], [1, 3])
})

test('closing settles open calls, aborts their loaders and refuses new ones', async () => {
  const engine = openEngine()
  const cache = engine.cache('c')
  await cache.set('hit', 1)
  assert.equal(cache.peek('hit'), 1)
  const load = pausedLoader()
  const open = rejects(cache.getOrSet('k', load), 'CLOSED')
  await load.started
  await Promise.all([engine.close(), open])
  assert.ok(load.context.signal.aborted)
  throws(() => cache.peek('hit'), 'CLOSED')
  throws(() => engine.cache('c'), 'CLOSED')
  await Promise.all([cache.getOrSet('hit', never), cache.clear()].map((call) => rejects(call, 'CLOSED')))
})

test.run()
