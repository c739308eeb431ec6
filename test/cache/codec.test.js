import assert from 'node:assert/strict'
import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import { decode, seal as sealWith, take } from '../../dist/cache/app/codec.js'
import { packEntry, unpackEntry } from '../../dist/cache/shared/entry.js'
import { throws } from '../support/expect.js'
import { suite } from '../support/suite.js'

const test = suite('codec')
const lifetime = { freshMs: 1, staleWhileRevalidateMs: 2, staleIfErrorMs: 3, loadMs: 4 }
const encodingOf = (codec) => ({ codec, types: [], freeze: true })
const seal = (value, codec) => sealWith(value, encodingOf(codec))
const pack = (value, codec) => packEntry({ lifetime, lineage: [['', 'g']], payload: seal(value, codec).payload })
const roundTrip = (value, codec) => take(decode(unpackEntry(pack(value, codec)).payload, encodingOf(codec)))
const nested = (depth) => Array.from({ length: depth }).reduce((inner) => [inner], 1)

test('any supported value comes back equal from its stored bytes', () => {
  const text = fc.oneof(fc.string({ unit: 'binary' }), fc.constantFrom('\ud800', 'a\udfffb', '', '</script>'))
  const values = fc.anything({
    key: fc.string({ unit: 'binary' }).filter((key) => key !== '__proto__'),
    values: [
      text,
      fc.double(),
      fc.boolean(),
      fc.constantFrom(null, undefined),
      fc.date({ noInvalidDate: true }),
    ].concat(fc.uint8Array().map((bytes) => Buffer.from(bytes))),
    maxDepth: 3,
    withBigInt: true,
    withMap: true,
    withSet: true,
    withTypedArray: true,
    withNullPrototype: true,
    withSparseArray: true,
  })
  fc.assert(
    fc.property(values, (value) => assert.deepEqual(roundTrip(value), value)),
    { seed: 1, numRuns: 1000 },
  )
})

test('odd keys are kept or refused, never changed', () => {
  for (const json of ['{"__proto__":{"admin":true}}', '{"\\ud800":1}', '{"toJSON":1}']) {
    assert.deepEqual(roundTrip(JSON.parse(json)), JSON.parse(json))
  }
  throws(() => seal({ ...JSON.parse('{"__proto__":1}'), at: new Date() }), 'INVALID_ARGUMENT', '__proto__')
  assert.deepEqual(roundTrip({ '\ud800': 1n }), { '\ud800': 1n })
})

test('methods under symbols are left out, whether or not JSON could hold the rest', () => {
  const hidden = { [Symbol('meta')]: () => {} }
  for (const row of [{ id: 1 }, { at: new Date(1) }]) {
    assert.deepEqual(roundTrip([{ ...row, ...hidden }]), [row])
    assert.deepEqual(
      roundTrip(Object.assign(Object.create(null), row, hidden)),
      Object.assign(Object.create(null), row),
    )
  }
})

test('a view is stored without the rest of its buffer', () => {
  const view = new Uint16Array(10_000).fill(7).subarray(5, 7)
  assert.deepEqual(roundTrip({ view }), { view: Uint16Array.of(7, 7) })
  assert.ok(pack({ view }).length < 200)
})

test("values from another realm, such as a test runner's, are plain data", () => {
  assert.deepEqual(roundTrip(runInNewContext('({ at: new Date(1), list: [{}] })')), { at: new Date(1), list: [{}] })
})

test('what would not come back the same is refused, with its place', () => {
  class User {}
  const loop = {}
  loop.self = loop
  const doubling = Array.from({ length: 60 }).reduce((inner) => [inner, inner], 'x'.repeat(100))
  const refusals = [
    [{ rows: [{ save() {} }] }, "value['rows'][0]['save']: cannot cache a function"],
    [{ user: new User() }, /cannot cache an instance of 'User'.*`types`/],
    [new Map([[1, Symbol()]]), 'cannot cache a symbol'],
    [{ row: { [Symbol('state')]: 1 } }, "value['row']: cannot cache the key Symbol(state)"],
    [Object.assign([], { [Symbol('state')]: 1 }), 'cannot cache the key Symbol(state)'],
    [{ pending: Promise.resolve() }, "'Promise'"],
    [loop, 'contains itself'],
    [nested(101), 'more than 100 deep'],
    ['é'.repeat(2 ** 23), 'more than 16777216 bytes'],
    [Buffer.alloc(2 ** 24 + 1), 'more than 16777216 bytes'],
    [doubling, 'more than 16777216 bytes'],
  ]
  for (const [value, message] of refusals) throws(() => seal(value), 'INVALID_ARGUMENT', message)
  assert.deepEqual(roundTrip(nested(100)), nested(100))
})

test('a custom codec gets bytes, its values are frozen, and its failures are clear', () => {
  class Point {
    x = 1
  }
  const codec = { encode: JSON.stringify, decode: (bytes) => Object.assign(new Point(), JSON.parse(bytes)) }
  assert.deepEqual(roundTrip(new Point(), codec), new Point())
  assert.ok(Object.isFrozen(roundTrip(new Point(), codec)))
  throws(() => seal(1n, codec), 'INVALID_ARGUMENT', /cannot be encoded: .*BigInt/)
  throws(() => seal(1, { ...codec, encode: Number }), 'INVALID_ARGUMENT', 'text or a Uint8Array, got 1')
  throws(() => seal(1, { ...codec, encode: () => '{' }), 'INVALID_ARGUMENT', 'cannot be decoded')
})

test('a damaged entry either throws or has a sound head', () => {
  const whole = pack({ a: 1 })
  const damage = fc.property(fc.nat(whole.length - 1), fc.nat(255), fc.nat(whole.length), (place, byte, length) => {
    let entry
    try {
      entry = unpackEntry(Buffer.from(whole.with(place, byte)).subarray(0, length))
    } catch {
      return
    }
    assert.ok(Object.values(entry.lifetime).every((ms) => ms >= 0) && entry.lineage[0][0] === '')
  })
  fc.assert(damage, { seed: 2, numRuns: 3000 })
  assert.throws(() => unpackEntry(Buffer.from(whole.with(0, 2))), /its format is 2/)
})

test.run()
