import assert from 'node:assert/strict'
import { join } from 'node:path'
import { ipKeyGenerator } from 'express-rate-limit'
import { ipKey } from 'hotlane/adapters'
import { compilePage } from '../docs/compile.js'
import { eventually, throws } from '../support/expect.js'
import { random } from '../support/random.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'

const test = suite('ipKey', { timeoutMs: 120_000 })

test("an IPv6 client's id is its subnet, and an IPv4 client's is its address, however they are spelled", () => {
  const spellings = {
    '2001:db8:0:100::/56': ['2001:db8:0:1ff::1', '2001:0DB8:0:0100:a:b:c:d', '2001:db8:0:1ab::1.2.3.4'],
    '203.0.113.7': ['203.0.113.7', '::ffff:203.0.113.7', '::FFFF:cb00:7107'],
    'fe80::/56': ['fe80::1%eth0'],
    '::/56': ['::', '::1'],
    unknown: [undefined],
  }
  for (const [id, addresses] of Object.entries(spellings)) for (const each of addresses) assert.equal(ipKey(each), id)
})

test('it gives the subnet that express-rate-limit gives', () => {
  const next = random(1)
  for (let round = 0; round < 500; round++) {
    const groups = Array.from({ length: 7 }, () => next.pick([0, next.int(65_536)]).toString(16))
    const [address, bits] = [`2a00:${groups.join(':')}`, 1 + next.int(128)]
    assert.equal(ipKey(address, bits), ipKeyGenerator(address, bits))
  }
})

test("the guide's plain server counts a subnet as one client", async () => {
  const redis = await startRedis()
  process.env.REDIS_URL = redis.url
  const { server, engine } = await import(join(await compilePage('docs/adapters.md'), 'server.js'))
  defer(() => engine.close().finally(() => redis.kill()))
  await eventually(() => engine.ready().then(() => true))
  const remainingFor = (remoteAddress) =>
    new Promise((resolve) => {
      const writeHead = (_, headers) => ({ end: () => resolve(/r=(\d+)/.exec(headers.RateLimit)[1]) })
      server.emit('request', { socket: { remoteAddress } }, { writeHead })
    })
  // In one batch, so that the store decides all of them, or on a stalled machine the fallback does.
  const remaining = await Promise.all(['2001:db8::1', '2001:db8:0:7::2', '2001:db9::1'].map(remainingFor))
  assert.deepEqual(remaining, ['99', '98', '99'])
})

test('what is no address is refused', () => {
  throws(() => ipKey('1.2.3.4, 5.6.7.8'), 'INVALID_ARGUMENT', /^address:/)
  throws(() => ipKey('::1', 129), 'INVALID_ARGUMENT', /^ipv6Subnet:/)
})

test.run()
