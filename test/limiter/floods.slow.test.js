import assert from 'node:assert/strict'
import { Ledger } from '../../dist/limiter/shared/ledger.js'
import { checkRule } from '../../dist/limiter/shared/rule.js'
import { Kind } from '../../dist/limiter/shared/step.js'
import { runSource } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { commandCount, PATIENT } from './scene.js'

const test = suite('a limiter under a flood', { timeoutMs: 300_000 })

test.before(async (context) => {
  context.redis = await startRedis()
  defer(() => context.redis.kill())
})

test('a million ids fit a small heap: the embedded store keeps those it has, and says that the fallback has the rest', async () => {
  const source = `
    import { createEngine } from 'hotlane'
    const codes = new Set()
    const engine = createEngine().on('error', ({ code }) => codes.add(code))
    const limiter = engine.limiter('a', { limit: 1, per: '1h' })
    for (let id = 0; id < 1e6; ) await Promise.all(Array.from({ length: 500 }, () => limiter.take(id++)))
    const verdicts = [await limiter.take(0), await limiter.take(999_999)].map(({ allowed, degraded }) => [allowed, degraded])
    console.log(JSON.stringify([verdicts, [...codes], (await engine.stats()).limiters.allowed]))`
  const { stdout, stderr } = await runSource(source, { execArgv: ['--max-old-space-size=96'] })
  assert.equal(stderr, '')
  assert.deepEqual(JSON.parse(stdout), [
    [
      [false, false],
      [false, true],
    ],
    ['FULL'],
    1e6,
  ])
})

test('a full ledger takes new ids again as old windows end', () => {
  const ledger = new Ledger(100_000, 'refuse')
  const rule = checkRule('a', { limit: 1, per: 1000 })
  const admit = (now) =>
    Array.from({ length: 1000 }, (_, id) =>
      ledger.apply({ kind: Kind.TAKE, rule, id: `${now + id}`, limit: 1, units: 1 }, now),
    ).filter(Boolean).length
  const room = admit(1000)
  assert.ok(room > 100 && room < 1000)
  assert.equal(admit(2000), room)
})

test('in Redis every key of new ids expires, and receipts are reused', async ({ redis }) => {
  const engine = openEngine({ redis: redis.url, ...PATIENT })
  const limiters = [engine.limiter('a', { limit: 1, per: 300 }), engine.limiter('b', { limit: 1, per: 300, burst: 1 })]
  for (let id = 0; id < 20_000;) await Promise.all(Array.from({ length: 256 }, () => limiters[id % 2].take(id++)))
  const receipts = await eventually(async () => {
    const keys = await redis.client.keys('*')
    return keys.every((key) => key.includes(':receipt:')) && keys
  })
  assert.ok(receipts.length <= 8)
  for (const key of receipts) assert.notEqual(await redis.client.pttl(key), -1)
  assert.equal((await engine.stats()).limiters.leases, 0)
})

test('one id, a million times past its limit, hardly reaches Redis', async ({ redis }) => {
  const limiter = openEngine({ redis: redis.url, ...PATIENT }).limiter('flooded', { limit: 1000, per: '1h' })
  const before = await commandCount(redis.client)
  let admitted = 0
  for (let take = 0; take < 1e6; take++) if ((await limiter.take('attacker')).allowed) admitted++
  assert.equal(admitted, 1000)
  assert.ok((await commandCount(redis.client)) - before < 5000)
})

test.run()
