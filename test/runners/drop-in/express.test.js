import assert from 'node:assert/strict'
import { compareEach, endsItsWindow, inTwoProcesses, STORES, statusesOf } from './compare.js'
import { SETS } from './express-options.js'

const test = inTwoProcesses("Express, with hotlane's store and with rate-limit-redis", 'express-host.js')

compareEach(test, SETS, (next, name) => ({
  path: `/${name}${SETS[name].managed ? next.pick(['', '', '', '', '', '/getKey', '/resetKey']) : ''}`,
  plan: next.pick([1, 2, 4]),
  fail: next() < 0.4,
  'x-forwarded-for': `2001:db8:0:${next.int(2)}::${next.int(9)}`,
}))

test('after another process has reset a key, a success is taken back though this one had denied the key', async (context) => {
  const path = '/resetKey-skipSuccessfulRequests'
  const steps = [{ fail: true }, { fail: true }, { on: 1, path: `${path}/resetKey` }, {}, {}]
  for (const store of STORES) {
    const requests = steps.map((step) => ({ path, user: 'reset', ...step }))
    assert.deepEqual(await statusesOf(context, store, requests), [500, 429, 200, 200, 200])
  }
})

test('a window ends', (context) =>
  endsItsWindow(
    context,
    '/short',
    ({ status }) => status === 429,
    ({ status }) => status === 200,
  ))

test("express-slow-down's count ends with its window", (context) =>
  endsItsWindow(
    context,
    '/slow-down-short',
    ({ body }) => JSON.parse(body).used > 1,
    ({ body }) => JSON.parse(body).used === 1,
  ))

test.run()
