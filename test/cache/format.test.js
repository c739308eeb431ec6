// Keys that version 1.0.0 wrote. Every later version must read them: add fixtures, and never change one.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { suite } from '../support/suite.js'
import { openEngine, stores } from './fleet.js'

const test = suite('the stored format')
const fixture = JSON.parse(readFileSync(new URL('fixtures/format-1.json', import.meta.url), 'utf8'))
const values = {
  json: { name: 'é', list: [1, null] },
  rich: { at: new Date(5), big: 2n ** 70n, map: new Map([[1, new Set([-0.5])]]), none: undefined, half: '\ud800' },
  binary: { bytes: Buffer.from('hi'), view: Uint16Array.of(1, 2, 3).subarray(1) },
  buffer: Buffer.from([0, 255]),
}
const codec = { encode: (text) => text.toUpperCase(), decode: (bytes) => String(bytes).toLowerCase() }

test('entries in format 1 are read, and their tags still work', async () => {
  const { redis, server } = await stores.Redis()
  await server.client.mset(fixture.generations)
  for (const [key, { entry, ...fields }] of Object.entries(fixture.entries)) {
    await server.client.hset(key, { ...fields, entry: Buffer.from(entry, 'latin1') })
  }
  const engine = openEngine({ redis, prefix: 'app:' })
  await engine.ready()
  const cache = engine.cache('a:b')
  for (const [id, value] of Object.entries(values)) assert.deepEqual(await cache.get(id), value)
  assert.equal(await engine.cache('coded', { codec }).get(7), 'text')
  await cache.deleteByTag('t')
  assert.equal(await cache.get('json'), undefined)
})

test('this version writes the same keys and payloads', async () => {
  const { redis, server } = await stores.Redis()
  const engine = openEngine({ redis, prefix: 'app:' })
  const options = { ttl: '36500d', jitter: 0, tags: ['t'] }
  for (const [id, value] of Object.entries(values)) await engine.cache('a:b').set(id, value, options)
  await engine.cache('coded', { codec }).set(7, 'text', options)
  const expected = [...Object.keys(fixture.generations), ...Object.keys(fixture.entries)]
  assert.deepEqual((await server.client.keys('*')).sort(), expected.sort())
  const kindAndPayload = (bytes) => [bytes.subarray(0, 2), bytes.subarray(6 + bytes.readUInt32BE(2))]
  for (const [key, fields] of Object.entries(fixture.entries)) {
    const written = await server.client.hgetallBuffer(key)
    assert.deepEqual(Object.keys(written).sort(), Object.keys(fields).sort())
    assert.deepEqual(kindAndPayload(written.entry), kindAndPayload(Buffer.from(fields.entry, 'latin1')))
  }
})

test.run()
