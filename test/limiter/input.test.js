import assert from 'node:assert/strict'
import { rejects, throws } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'
import { heat } from './scene.js'

const test = suite("a limiter's input")

test('a bad definition is refused by the name of what is wrong', () => {
  const engine = openEngine()
  const good = { limit: 1, per: '1s' }
  const cases = [
    [undefined, /not defined yet/],
    [{ limit: 1 }, /either `per`/],
    [{ ...good, resets: 'day' }, /either `per`/],
    [{ per: '1s' }, /^limit:/],
    ...[-1, 1.5, NaN, Infinity, '5'].map((limit) => [{ ...good, limit }, /^limit:/]),
    [{ ...good, per: 0 }, /^per:/],
    [{ ...good, burst: 0 }, /^burst:/],
    [{ limit: 1, resets: 'day', burst: 1 }, /^burst:/],
    [{ limit: 1, resets: 'week' }, /^resets:/],
    [{ limit: 1, resets: 'day', timeZone: 'Mars/Olympus' }, /^timeZone:/],
    [{ ...good, timeZone: 'UTC' }, /^timeZone:/],
    [{ ...good, fallback: 'open' }, /^fallback:/],
    [{ ...good, lease: 0 }, /^lease:/],
    [{ ...good, points: 1 }, /'points'/],
  ]
  for (const [options, message] of cases) throws(() => engine.limiter('a', options), 'INVALID_ARGUMENT', message)
  throws(() => engine.limiter('', good), 'INVALID_ARGUMENT', /^name:/)
})

test('a name keeps its first definition, and there is room for 1,024', () => {
  const engine = openEngine()
  const limiter = engine.limiter('a', { limit: 1, per: '1s' })
  assert.equal(engine.limiter('a'), limiter)
  assert.equal(engine.limiter('a', { per: 1000, limit: 1, fallback: 'local' }), limiter)
  throws(() => engine.limiter('a', { limit: 2, per: '1s' }), 'INVALID_ARGUMENT', /already defined/)
  for (let index = 1; index < 1024; index++) engine.limiter(`${index}`, { limit: 1, per: '1s' })
  throws(() => engine.limiter('more', { limit: 1, per: '1s' }), 'FULL')
})

test('a bad call uses nothing up, even on an id with a lease', async () => {
  const limiter = openEngine().limiter('a', { limit: 100_000, per: '1h' })
  const used = await heat(limiter, 1)
  const bad = [
    ...[0, -1, NaN, 0.5, '1', null].map((cost) => ({ cost })),
    { limit: -1 },
    { limit: NaN },
    { costs: 2 },
    2,
    null,
  ]
  for (const options of bad) {
    throws(() => limiter.takeLocal(1, options), 'INVALID_ARGUMENT')
    for (const method of ['take', 'get']) await rejects(limiter[method](1, options), 'INVALID_ARGUMENT')
  }
  for (const options of [{ wait: -1 }, { wait: 'soon' }, { signal: {} }])
    await rejects(limiter.take(1, options), 'INVALID_ARGUMENT')
  throws(() => limiter.takeLocal(1, { wait: 1 }), 'INVALID_ARGUMENT')
  for (const units of [0, -1, NaN]) await rejects(limiter.refund(1, units), 'INVALID_ARGUMENT', /^units:/)
  for (const id of ['', 1.5, undefined, {}, 'x'.repeat(1025), '\ud800']) {
    throws(() => limiter.takeLocal(id), 'INVALID_ARGUMENT', /^id:/)
    for (const method of ['take', 'get', 'refund', 'reset'])
      await rejects(limiter[method](id), 'INVALID_ARGUMENT', /^id:/)
  }
  assert.equal((await limiter.get(1)).remaining, 100_000 - used)
})

test.run()
