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
    ...[-1, 1.5, NaN, -Infinity, '5'].map((limit) => [{ ...good, limit }, /^limit:/]),
    [{ ...good, per: 0 }, /^per:/],
    [{ ...good, burst: 0 }, /^burst:/],
    [{ limit: 1, resets: 'day', burst: 1 }, /^burst:/],
    [{ limit: 1, resets: 'year' }, /^resets:/],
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
    ...[Infinity, -1, NaN, 0.5, '1', null].map((cost) => ({ cost })),
    { limit: -1 },
    { limit: NaN },
    { anchor: 0 },
    { per: 0 },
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

test('an anchor that is no time, or a length for what has none, is refused by name', async () => {
  const engine = openEngine()
  const quota = engine.limiter('quota', { limit: 1, resets: 'month' })
  for (const anchor of [null, 'soon', '', new Date(NaN), NaN, -1, {}, 5n])
    await rejects(quota.take(1, { anchor }), 'INVALID_ARGUMENT', /^anchor:/)
  await rejects(quota.take(1, { anchor: 1_790_000_000 }), 'INVALID_ARGUMENT', /looks like seconds/)
  for (const limiter of [quota, engine.limiter('bucket', { limit: 1, per: '1s', burst: 1 })]) {
    await rejects(limiter.take(1, { per: '1s' }), 'INVALID_ARGUMENT', /^per:/)
    await rejects(limiter.reset(1, { after: '1s' }), 'INVALID_ARGUMENT', /^after:/)
  }
})

test('settle refuses anything but its own decision and a true cost, and can then be called again', async () => {
  const engine = openEngine()
  const [limiter, other] = ['a', 'b'].map((name) => engine.limiter(name, { limit: 10, per: '1h' }))
  const decision = await limiter.take(1, { cost: 5 })
  const copies = [{ ...decision }, structuredClone(decision), Object.create(decision)]
  for (const wrong of [...copies, await limiter.get(1), await other.take(1), undefined, 1])
    await rejects(limiter.settle(wrong, 0), 'INVALID_ARGUMENT', /^decision:/)
  for (const cost of [undefined, -1, 0.5, NaN, Infinity, '1'])
    await rejects(limiter.settle(decision, cost), 'INVALID_ARGUMENT', /^cost:/)
  await limiter.settle(decision, 1)
  assert.equal((await limiter.get(1)).remaining, 9)
})

test('takeAll takes nothing if any of its takes is bad', async () => {
  const engine = openEngine()
  const rule = { limit: 10, per: '1h' }
  const good = { limiter: engine.limiter('a', rule), id: 1 }
  const cases = [
    [good, /^takes: expected an array/],
    [Array(101).fill(good), /the most is 100/],
    [[good, null], /^takes:/],
    [[good, undefined], /^limiter:/],
    [[good, { ...good, limiter: 'a' }], /^limiter:/],
    [[good, { ...good, limiter: openEngine().limiter('a', rule) }], /^limiter:/],
    [[good, { ...good, id: undefined }], /^id:/],
    [[good, { ...good, cost: -1 }], /^cost:/],
    [[good, { ...good, wait: 1 }], /'wait'/],
  ]
  for (const [takes, message] of cases) await rejects(engine.takeAll(takes), 'INVALID_ARGUMENT', message)
  assert.equal((await good.limiter.get(1)).remaining, 10)
  await engine.close()
  await rejects(engine.takeAll([good]), 'CLOSED')
})

test.run()
