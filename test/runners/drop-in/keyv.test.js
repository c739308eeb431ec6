import assert from 'node:assert/strict'
import { eventually } from '../../support/expect.js'
import { random } from '../../support/random.js'
import { inTwoProcesses, PATIENT, SEED, STORES } from './compare.js'
import { HOUR_MS, SETS } from './keyv-options.js'

const test = inTwoProcesses("Keyv and cache-manager, with hotlane's store and with @keyv/redis", 'keyv-host.js')
const KEYS = ['a', 'b:c', '{ü}', 'k'.repeat(2000)]
const VALUES = [0, '', false, null, 'text', { list: [1, { deep: true }] }]
const TTLS = [undefined, undefined, 0, HOUR_MS, 3 * HOUR_MS, String(HOUR_MS)]
const ROUNDS = 4

const run = async ({ ask }, on, store, message) => (await ask(on, { store, ...message })).result

/** A write reaches the other process a moment after it has resolved. */
async function untilBothHave(context, name, expected) {
  const read = { name, call: 'getManyRaw', keys: KEYS }
  for (const on of [0, 1]) {
    await eventually(async () => assert.deepEqual(await run(context, on, 'hotlane', read), expected), PATIENT)
  }
}

for (const [index, name] of Object.keys(SETS).entries()) {
  test(`the same answers with ${name}`, async (context) => {
    const next = random(SEED * 1000 + index)
    const calls = Array(ROUNDS).fill(context.hello[0]).flat()
    let mostHeld = 0
    while (calls.length > 0) {
      const [call] = calls.splice(next.int(calls.length), 1)
      const keys = KEYS.toSpliced(next.int(KEYS.length), 1).slice(next.int(2))
      const sent = { name, call, key: next.pick(KEYS), keys, value: next.pick(VALUES), ttl: next.pick(TTLS) }
      const on = next.int(2)
      const [ours, usual] = [await run(context, on, 'hotlane', sent), await run(context, on, 'usual', sent)]
      assert.deepEqual({ call, result: ours }, { call, result: usual })
      const held = await run(context, on, 'usual', { name, call: 'getManyRaw', keys: KEYS })
      await untilBothHave(context, name, held)
      mostHeld = Math.max(mostHeld, held.filter(Boolean).length)
    }
    assert.ok(mostHeld > 1)
  })
}

for (const store of STORES) {
  const reads = (context, name, key, value) =>
    eventually(async () => (await run(context, 1, store, { name, call: 'get', key })) === value, PATIENT)

  test(`a ttl in text ends an entry: ${store}`, async (context) => {
    const [name, key] = ['defaults', 'brief']
    await run(context, 0, store, { name, call: 'set', key, value: 1 })
    await reads(context, name, key, 1)
    assert.equal(await run(context, 0, store, { name, call: 'set', key, value: 1, ttl: '200' }), true)
    await reads(context, name, key, undefined)
  })

  test(`wrap refreshes in the background, also when it is nonBlocking: ${store}`, async (context) => {
    const sent = { name: 'nonBlocking', call: 'wrapWithFunctions', key: 'a', ttl: HOUR_MS, threshold: 2 * HOUR_MS }
    for (const value of ['old', 'new']) {
      assert.equal(await run(context, 1, store, { ...sent, value }), 'old')
      await reads(context, sent.name, sent.key, value)
    }
  })
}

test.run()
