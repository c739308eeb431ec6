import assert from 'node:assert/strict'
import { compareEach, endsItsWindow, inTwoProcesses, request, STORES, statusesOf } from './compare.js'
import { setsOf } from './fastify-options.js'

const test = inTwoProcesses("Fastify, with hotlane's store and with the plugin's own for Redis", 'fastify-host.js')
const HOUR_MS = 3_600_000

const sets = { createRateLimit: {}, rateLimit: {} }
for (const [name, options] of Object.entries(setsOf())) sets[name] = sets[`route-${name}`] = options
const sent = new Map()

compareEach(test, sets, (next, name, user) => {
  const nth = sent.get(user + name) ?? 0
  sent.set(user + name, nth + 1)
  // This set reaches its limit only with a user's last request.
  const strays = !/by-request|createRateLimit/.test(name) && next() < 0.2
  return {
    ...(strays && next.pick([{ path: `/${name}/other` }, { method: 'HEAD' }])),
    nth,
    plan: next.pick([1, 2, 4]),
    fail: next() < 0.3,
    'x-forwarded-for': `2001:db8:0:${next.int(2)}::${next.int(9)}`,
  }
})

test('a window ends', (context) =>
  endsItsWindow(
    context,
    '/short',
    ({ status }) => status === 429,
    ({ status }) => status === 200,
  ))

/** Resolves to the statuses with each store. The processes take turns. */
function withEach(context, steps) {
  const requests = steps.map((step, index) => ({ on: index % 2, user: 'differs', ...step }))
  return Promise.all(STORES.map((store) => statusesOf(context, store, requests)))
}

test('on purpose, the routes of a groupId share one count', async (context) => {
  const steps = Array.from({ length: 15 }, (_, index) => ({ path: `/group-${index % 3}` }))
  const admitted = (await withEach(context, steps)).map((all) => all.filter((status) => status === 200).length)
  assert.deepEqual(admitted, [4, 12])
})

test('on purpose, hooks with different limits are counted apart', async (context) => {
  const [ours, usual] = await withEach(context, [{ path: '/hook-9' }, { path: '/hook-1' }])
  assert.deepEqual([ours[1], usual[1]], [200, 429])
})

test('on purpose, denied requests do not count against a limit that is then raised', async (context) => {
  const [ours, usual] = await withEach(
    context,
    [1, 1, 2].map((plan) => ({ path: '/plan', plan })),
  )
  assert.deepEqual([ours[2], usual[2]], [200, 429])
})

test('on purpose, a denied request waits no longer than its own window', async (context) => {
  const waits = []
  for (const store of STORES) {
    const send = (on, hours) => request(context, store, { on, path: '/window', user: 'differs', ms: hours * HOUR_MS })
    await send(0, 720)
    waits.push([(await send(1, 1))['retry-after'], (await send(0, 720))['retry-after']])
  }
  assert.deepEqual(waits, [
    ['1 h', '1 h'],
    ['720 h', '720 h'],
  ])
})

test.run()
