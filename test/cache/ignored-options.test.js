import assert from 'node:assert/strict'
import { eventually } from '../support/expect.js'
import { suite } from '../support/suite.js'
import { openEngine, openThread, stores } from './fleet.js'

const test = suite('cache options that have no effect')

/** The events so far. Those of the service thread come before its answer. */
async function eventsOf(engine) {
  await engine.stats()
  return engine.errors.map(({ code, message }) => `${code} ${message}`)
}

const marking = (mark) => ({ encode: (text) => mark + text, decode: (bytes) => String(bytes) })
class Marker {
  constructor(mark) {
    this.mark = mark
  }
  encode(text) {
    return this.mark + text
  }
  decode(bytes) {
    return String(bytes)
  }
}

for (const [kind, make] of Object.entries({ closure: marking, instance: (mark) => new Marker(mark) })) {
  test(`another ${kind} as the codec is told of once, and the cache goes on with its first`, async () => {
    const engine = openEngine()
    const cache = engine.cache('c', { codec: make('a') })
    for (const mark of 'bcd') assert.equal(engine.cache('c', { codec: make(mark) }), cache)
    assert.equal(await cache.getOrSet('k', () => '!'), 'a!')
    assert.match((await eventsOf(engine)).join('\n'), /^INVALID_ARGUMENT codec: cache 'c' keeps its first codec.*$/)
  })
}

test('the same codec again is no event', async () => {
  const engine = openEngine()
  const [plain, instance] = [marking('a'), new Marker('a')]
  for (const codec of [plain, plain, { ...plain }]) engine.cache('plain', { codec })
  for (const codec of [instance, instance]) engine.cache('instance', { codec })
  assert.deepEqual(await eventsOf(engine), [])
})

for (const store of ['embedded', 'Redis']) {
  test(`hotCopies on ${store} is told of once, however many threads define it`, async () => {
    const engine = openEngine({ redis: (await stores[store]()).redis })
    await engine.cache('c', { hotCopies: 2 }).set('k', 1)
    const thread = await openThread(engine)
    assert.equal(await thread.run((engine) => engine.cache('c', { hotCopies: 2 }).get('k')), 1)
    assert.match((await eventsOf(engine)).join('\n'), /^INVALID_ARGUMENT hotCopies: it has no effect on cache 'c'.*$/)
  })
}

test('setFreshness after the loader has ended is told of once', async () => {
  const engine = openEngine()
  const late = await new Promise((resolve) => {
    let context
    const load = (given) => ((context = given).setFreshness({ ttl: '1h' }), 1)
    void engine
      .cache('c')
      .getOrSet('k', load)
      .then(() => resolve(context))
  })
  assert.deepEqual(await eventsOf(engine), [])
  for (const ttl of [1, 2]) late.setFreshness({ ttl })
  await eventually(() => engine.errors.length > 0)
  assert.match((await eventsOf(engine)).join('\n'), /^INVALID_ARGUMENT setFreshness: a loader of cache 'c'.*$/)
})

test.run()
