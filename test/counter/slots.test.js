import assert from 'node:assert/strict'
import fc from 'fast-check'
import { checkDefinition } from '../../dist/counter/shared/definition.js'
import { CounterKeys, Keyspace } from '../../dist/counter/stores/keys.js'
import { SLOT_COUNT } from '../../dist/redis/shared/target.js'
import { hashSlot, slotTag } from '../../dist/redis/slots.js'
import { freePort } from '../support/ports.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'

const RUNS = { seed: 1, numRuns: 1000 }
const awkward = fc.string({ unit: fc.constantFrom(...Array.from('{{}}:*a0 é🔥\0')), minLength: 1, maxLength: 6 })

const keysOf = (name, options) => new CounterKeys(checkDefinition(name, options, 'app:'), 0, new Keyspace('app:', true))

const test = suite('hash slots')

test("a key's slot is the one that Redis gives it", async () => {
  const redis = await startRedis({ args: ['--cluster-enabled', 'yes', '--cluster-port', await freePort()] })
  defer(() => redis.stop())
  const keys = fc.sample(fc.oneof(awkward, fc.string({ unit: 'binary' })), { ...RUNS, numRuns: 3000 })
  assert.deepEqual(keys.map(hashSlot), await Promise.all(keys.map((key) => redis.client.cluster('KEYSLOT', key))))
})

test('every slot has a tag that leads to it', () => {
  for (let slot = 0; slot < SLOT_COUNT; slot++) assert.equal(hashSlot(`app:${slotTag(slot)}:{x}`), slot)
})

test("whatever the name and id, a shard's keys share its slot and are nobody else's", () => {
  const owners = new Map()
  const property = fc.property(awkward, awkward, fc.integer({ min: 0, max: 11 }), (name, id, shard) => {
    const counter = keysOf(name, { shards: 12 })
    const history = ['minute', 'hour', 'day'].map((step) => counter.history(id, shard, step))
    for (const key of [counter.total(id, shard), ...history]) assert.equal(hashSlot(key), counter.slotOf(id, shard))
    const owner = JSON.stringify([name, id, shard])
    for (const key of shard > 0 ? [counter.total(id, shard), ...history] : history) {
      assert.equal(owners.get(key) ?? owner, owner)
      owners.set(key, owner)
    }
  })
  fc.assert(property, RUNS)
})

test('shards spread over nodes of equal ranges to within three of an even share', () => {
  const counter = keysOf('likes')
  const property = fc.property(
    fc.nat(),
    fc.integer({ min: 2, max: 64 }),
    fc.integer({ min: 2, max: 8 }),
    (id, shards, nodes) => {
      const load = Array(nodes).fill(0)
      for (let shard = 0; shard < shards; shard++) load[Math.floor((counter.slotOf(id, shard) * nodes) / SLOT_COUNT)]++
      assert.ok(
        load.every((count) => Math.abs(count - shards / nodes) < 3),
        `${load}`,
      )
    },
  )
  fc.assert(property, RUNS)
})

test.run()
