import assert from 'node:assert/strict'
import { eventually } from '../../support/expect.js'
import { compareEach, endsItsWindow, inTwoProcesses, PATIENT, request, STORES, statusesOf } from './compare.js'
import { setsOf } from './nest-options.js'

const test = inTwoProcesses("Nest, with hotlane's storage and with @nest-lab/throttler-storage-redis", 'nest-host.js')

compareEach(test, setsOf(), (next) => ({
  plan: next.pick([1, 2, 4]),
  'user-agent': next.pick(['a bot', 'a browser', 'a phone']),
  'x-forwarded-for': `2001:db8:0:${next.int(2)}::${next.int(9)}`,
}))

test('a window ends, and its block', (context) =>
  endsItsWindow(
    context,
    '/short',
    ({ status }) => status === 429,
    ({ status }) => status === 200,
  ))

const twice = (path) => [0, 1].map((on) => ({ on, path, user: 'differs' }))

test("on purpose, a key starts afresh after a block, as in Nest's own storage", async (context) => {
  const [first, second] = twice('/short-block')
  // The usual storage's block began first, so it has ended too by the time that hotlane's has.
  for (const store of ['usual', 'hotlane']) {
    assert.deepEqual(await statusesOf(context, store, [first, second]), [200, 429])
  }
  const admits = async (store) => (await request(context, store, first)).status === 200
  await eventually(() => admits('hotlane'), { ...PATIENT, intervalMs: 100 })
  assert.equal(await admits('usual'), false)
})

for (const [path, wait] of [
  ['/no-block', '1 h'],
  ['/endless-block', '876600 h'],
]) {
  test(`on purpose, a blockDuration that the usual storage fails on works: ${path}`, async (context) => {
    assert.deepEqual(await statusesOf(context, 'usual', twice(path)), [200, 500])
    assert.deepEqual(await statusesOf(context, 'hotlane', twice(path)), [200, 429])
    assert.equal((await request(context, 'hotlane', twice(path)[0]))['retry-after'], wait)
  })
}

test('on purpose, a ttl that is corrected shortens the blocks that it caused', async (context) => {
  const waits = []
  for (const store of STORES) {
    const send = (on, hours) => request(context, store, { on, path: '/corrected', user: 'differs', hours })
    await send(0, 720)
    waits.push([(await send(0, 720))['retry-after'], (await send(1, 1))['retry-after']])
  }
  assert.deepEqual(waits, [
    ['720 h', '1 h'],
    ['720 h', '720 h'],
  ])
})

test.run()
