// The recipes of docs/limits.md, as the page has them, on a clock that the test moves.
import assert from 'node:assert/strict'
import { join } from 'node:path'
import { deferred } from '../../dist/base/deferred.js'
import { allowedOf, engineAt } from '../limiter/scene.js'
import { suite } from '../support/suite.js'
import { compilePage } from './compile.js'

const test = suite('the recipes for limits', { timeoutMs: 120_000 })
const times = (count, action) => Promise.all(Array.from({ length: count }, (_, index) => action(index)))

test.before(async (context) => {
  const folder = await compilePage('docs/limits.md')
  for (const name of ['logins', 'plans', 'throttle']) Object.assign(context, await import(join(folder, `${name}.js`)))
})

/** Work that has `begun` once it is called, and lasts until `end(result)`. */
function slowWork() {
  const [begun, ended] = [deferred(), deferred()]
  return { work: () => (begun.resolve(), ended.promise), begun: begun.promise, end: ended.resolve }
}

test('five guesses are checked in each window, be they parallel or slow, and a right one lifts the lock', async ({
  logIn,
}) => {
  const engine = engineAt('2030-01-01T00:00Z')
  const guesses = async (count) =>
    (await times(count, () => logIn(engine, 'ann', async () => false))).filter((result) => result === 'wrong').length
  const slow = slowWork()
  const spanning = logIn(engine, 'ann', slow.work)
  await slow.begun
  assert.equal(await guesses(20), 4)
  assert.equal(await logIn(engine, 'ann', async () => true), 'locked')
  await engine.advance('15m')
  slow.end(false)
  assert.deepEqual([await spanning, await guesses(4)], ['wrong', 4])
  assert.equal(await logIn(engine, 'ann', async () => true), 'welcome')
  assert.equal(await guesses(20), 5)
})

const ORG = { id: 7, tokensPerMonth: 10_000, subscribedAt: new Date('2029-08-31T09:30Z') }
const tokensLeft = async (engine) =>
  (await engine.limiter('tokens').get(ORG.id, { limit: ORG.tokensPerMonth, anchor: ORG.subscribedAt })).remaining

test('calls that span the billing date give the new month nothing, and their overruns are charged to it', async ({
  complete,
}) => {
  const engine = engineAt('2030-02-28T09:29Z')
  const [cheap, dear] = [slowWork(), slowWork()]
  const spanning = [cheap, dear].map(({ work }) => complete(engine, 'key', ORG, work))
  await Promise.all([cheap.begun, dear.begun])
  const denial = await complete(engine, 'key', ORG, assert.fail)
  assert.deepEqual([denial.allowed, denial.retryAfterMs], [false, 60_000])

  await engine.advance('1m')
  assert.equal(allowedOf(await times(5, () => complete(engine, 'key', ORG, async () => 4000))), 2)
  cheap.end(100)
  dear.end(4500)
  assert.equal(allowedOf(await Promise.all(spanning)), 2)
  assert.equal(await tokensLeft(engine), 1500)
})

test('a plan is charged what its calls used, and nothing for one that fails or that another limit denies', async ({
  complete,
}) => {
  const engine = engineAt('2030-01-01T00:00Z')
  await assert.rejects(
    complete(engine, 'key', ORG, () => Promise.reject(new Error('down'))),
    /down/,
  )
  let admitted = 0
  for (let call = 0; call < 610; call++) if ((await complete(engine, 'key', ORG, async () => 3)).allowed) admitted++
  assert.deepEqual([admitted, await tokensLeft(engine)], [599, 10_000 - 3 * 599])
})

test('the throttle lets a burst through, then its rate, in order, and gives up on time', async ({ callPartner }) => {
  const engine = engineAt('2030-01-01T00:00Z')
  const calls = []
  const results = Promise.allSettled(
    Array.from({ length: 1600 }, (_, index) => callPartner(engine, async () => calls.push(index))),
  )
  await engine.advance(1010)
  assert.equal(calls.length, 10 + 50)
  await engine.advance('29s')
  const refused = (await results).filter(({ reason }) => /saturated/.test(reason?.message))
  // The unit that comes just as the wait ends may go either way.
  assert.ok([1509, 1510].includes(calls.length) && calls.length + refused.length === 1600, `${calls.length}`)
  assert.ok(calls.every((index, place) => index === place))
})

test.run()
