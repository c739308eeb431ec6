// What applications really cache: rows from an ORM, ObjectIds, Decimals and their own classes.
import assert from 'node:assert/strict'
import { Decimal128, Long, ObjectId, deserialize, serialize } from 'bson'
import { Decimal } from 'decimal.js'
import { parse } from 'devalue'
import { drizzle } from 'drizzle-orm/node-postgres'
import * as column from 'drizzle-orm/pg-core'
import { decode, seal, take } from '../../dist/cache/app/codec.js'
import { checkDefinition } from '../../dist/cache/app/options.js'
import { eventually, rejects, throws } from '../support/expect.js'
import { startSql } from '../support/sql.js'
import { defer, suite } from '../support/suite.js'
import { countingLoader, never, openEngine, openThread, stores } from './fleet.js'

const HEX = '65f1c2a9e4b0a1b2c3d4e5f6'
const asText = (Class, decodeText = (text) => new Class(text)) => ({
  is: (value) => value instanceof Class,
  encode: String,
  decode: decodeText,
})
const types = {
  ObjectId: asText(ObjectId),
  Decimal: asText(Decimal),
  Decimal128: asText(Decimal128),
  Long: asText(Long, (text) => Long.fromString(text)),
}

/** Each call makes the class anew, as a hot reload does. */
function loadUser() {
  class User {
    #name
    constructor(id, name) {
      this.id = id
      this.#name = name
    }
    get name() {
      return (this.asked ??= this.#name)
    }
  }
  const type = {
    is: (value) => value instanceof User,
    encode: (user) => [user.id, user.name],
    decode: (data) => new User(...data),
  }
  return { User, type }
}

const test = suite('cached values')
let writer
let reader
test.before(async () => {
  const { redis } = await stores.Redis()
  ;[writer, reader] = [openEngine({ redis }), openEngine({ redis })]
  await Promise.all([writer.ready(), reader.ready()])
})

/** The value as its loader's caller gets it, then from the local layer, and in another engine. */
async function fromEachLayer(name, options, value) {
  const [here, there] = [writer, reader].map((engine) => engine.cache(name, options))
  return [await here.getOrSet('k', () => value), await here.getOrSet('k', never), await there.getOrSet('k', never)]
}

test("Drizzle's rows from PostgreSQL come back as they were", async () => {
  const server = await startSql('postgres')
  defer(() => server.stop())
  const db = drizzle(server.url)
  // The pool's end does not wait for its sockets, so one may still hear the server stop.
  defer(() => db.$client.on('error', () => {}).end())
  const custom = (sql, fromDriver) => column.customType({ dataType: () => sql, fromDriver })
  const orders = column.pgTable('orders', {
    id: column.bigint({ mode: 'bigint' }),
    at: column.timestamp({ withTimezone: true }),
    notes: column.jsonb(),
    labels: column.text().array(),
    gift: column.boolean(),
    hash: custom('bytea')(),
    link: custom('text', (text) => new URL(text))(),
    total: custom('numeric', (text) => new Decimal(text))(),
  })
  await server.query(`CREATE TABLE orders AS SELECT 9007199254740993 AS id, now() AS at, '{"a":[1]}'::jsonb AS notes,
    ARRAY['é'] AS labels, NULL::boolean AS gift, '\\x00ff'::bytea AS hash, 'https://shop.test/7?a=b' AS link,
    12345678901234567890.12345 AS total`)
  const rows = await db.select().from(orders)
  await rejects(
    writer.cache('untyped').set('k', rows),
    'INVALID_ARGUMENT',
    /^value\[0\]\['total'\].*'Decimal'.*`types`/,
  )
  for (const cached of await fromEachLayer('orders', { types }, rows)) {
    assert.deepEqual(cached, rows)
    const [{ id, link, total }] = cached
    assert.deepEqual(
      [id, link.href, total.toFixed()],
      [2n ** 53n + 1n, 'https://shop.test/7?a=b', '12345678901234567890.12345'],
    )
  }
})

test('a document from bson keeps its classes, wherever they lie', async () => {
  const id = new ObjectId(HEX)
  const document = deserialize(
    serialize({ _id: id, price: new Decimal128('0.10'), views: Long.fromString('9007199254740993'), at: new Date(5) }),
  )
  const value = { document, byId: new Map([[id, new Set([new Decimal('0.1')])]]), [Symbol('inspect')]() {} }
  for (const cached of await fromEachLayer('documents', { types }, value)) {
    assert.deepEqual(serialize(cached.document), serialize(document))
    const [[key, [amount]]] = cached.byId
    assert.deepEqual([id.equals(key), amount.plus('0.2').toString()], [true, '0.3'])
    assert.deepEqual(Reflect.ownKeys(cached), ['document', 'byId'])
  }
})

test("instances and URLs are each caller's own, and the plain data around them is frozen", async () => {
  const { User, type } = loadUser()
  const link = () => new URL('https://shop.test/?a=b')
  const cases = [
    [new User(new ObjectId(HEX), 'Ada'), (user) => `${user.name} ${user.id.toHexString()}`, (user) => (user.id = 0)],
    [link(), String, (url) => (url.pathname = '/changed')],
    [link().searchParams, String, (query) => query.set('a', 'changed')],
  ]
  for (const [index, [part, describe, change]] of cases.entries()) {
    for (const cached of await fromEachLayer(`own-${index}`, { types: { ...types, User: type } }, { part })) {
      assert.deepEqual([describe(cached.part), Object.isFrozen(cached)], [describe(part), true])
      change(cached.part)
    }
  }
})

test('with freeze: false every read has a copy that it may change', async () => {
  const codec = { encode: JSON.stringify, decode: JSON.parse }
  const cases = [
    { make: () => ({ list: [1] }) },
    { make: () => ({ list: [1], at: new Date(1) }) },
    { make: () => ({ list: [1] }), codec },
  ]
  for (const [index, { make, ...options }] of cases.entries()) {
    const cache = writer.cache(`thawed-${index}`, { freeze: false, ...options })
    const check = (copy) => {
      assert.deepEqual(copy, make())
      copy.list.push(2)
      copy.at?.setTime(2)
    }
    for (const copy of await Promise.all([cache.getOrSet(1, make), cache.getOrSet(1, never)])) check(copy)
    for (const copy of await cache.getOrSetMany([1, 1], never)) check(copy)
    for (let read = 0; read < 3; read++) for (const copy of [await cache.get(1), cache.peek(1)]) check(copy)
  }
  throws(() => writer.cache('thawed-0', { freeze: true }), 'INVALID_ARGUMENT', 'already has other options')
})

test('defining a cache again replaces its types, also for the copies that it has', async () => {
  const [old, reloaded] = [loadUser(), loadUser()]
  const cache = writer.cache('reloaded', { ttl: '1h' })
  writer.cache('reloaded', { ttl: '1h', types: { User: old.type, ObjectId: types.ObjectId } })
  await cache.set(1, new old.User(new ObjectId(HEX), 'Ada'))
  assert.equal(writer.cache('reloaded', { ttl: '1h', types: { User: reloaded.type } }), cache)
  await cache.set(2, new reloaded.User(2, 'Grace'))
  for (const id of [1, 2]) assert.ok((await cache.get(id)) instanceof reloaded.User)
  assert.deepEqual(writer.errors, [])
})

test('another thread inherits freeze, and must pass types itself', async () => {
  await writer.cache('inherited', { freeze: false }).set(1, {})
  writer.cache('typed', { types })
  const thread = await openThread(writer)
  assert.equal(await thread.run(async (engine) => Object.isFrozen(await engine.cache('inherited').get(1))), false)
  await rejects(
    thread.run((engine) => engine.cache('typed')),
    'INVALID_ARGUMENT',
    'each thread must pass its options',
  )
})

test('a process that lacks a type takes the entry for a miss, and names the type', async () => {
  await writer.cache('mixed', { types }).set(1, { total: new Decimal(1) })
  assert.equal(await reader.cache('mixed').getOrSet(1, countingLoader()), 1)
  await eventually(() =>
    reader.errors.some(({ code, message }) => code === 'ENTRY_UNREADABLE' && /'Decimal'/.test(message)),
  )
})

test('typed values keep their stored form, which the decoder of version 1.0.0 refuses', () => {
  const data = '[{"total":1,"link":5},["Typed",2],[3,4],"Date","0.1",["URL","https://shop.test/"]]'
  const value = { total: new Decimal('0.1'), link: new URL('https://shop.test/') }
  // Under the name of one of devalue's own types, to show that names cannot collide.
  const { encoding } = checkDefinition('c', { types: { Date: types.Decimal } })
  assert.deepEqual(seal(value, encoding).payload, { kind: 'd', data })
  assert.deepEqual(take(decode({ kind: 'd', data }, encoding)), value)
  assert.throws(() => parse(data, { Buffer: never, Utf16: never, Slice: never }), /Unknown type Typed/)
})

test('mistaken types are refused with their cause', async () => {
  const type = types.Decimal
  const definitions = [
    [{ types: [Decimal] }, 'types: expected a plain object'],
    [{ types: new Map([['Decimal', type]]) }, 'types: expected a plain object'],
    [{ types: { Decimal } }, "expected 'Decimal' to have is, encode and decode"],
    [{ types, codec: type }, 'either types or codec'],
    [{ freeze: 0 }, 'freeze: expected true or false'],
  ]
  for (const [options, message] of definitions) throws(() => writer.cache('bad', options), 'INVALID_ARGUMENT', message)
  const failures = [
    [{ encode: never }, "type 'Decimal' threw"],
    [{ encode: (same) => same }, 'contains itself'],
    [{ encode: () => ({ save() {} }) }, "['types.Decimal.encode()']['save']: cannot cache a function"],
    [{ decode: never }, 'cannot be decoded'],
  ]
  for (const [fault, message] of failures) {
    const cache = writer.cache('bad', { types: { Decimal: { ...type, ...fault } } })
    await rejects(cache.set(1, new Decimal(1)), 'INVALID_ARGUMENT', message)
    assert.equal(await cache.get(1), undefined)
  }
})

test.run()
