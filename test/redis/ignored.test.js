import assert from 'node:assert/strict'
import { rmSync } from 'node:fs'
import { checkTarget } from '../../dist/redis/shared/target.js'
import { endpointOf } from '../../dist/redis/endpoint.js'
import { writeModule } from '../support/child.js'
import { eventually, rejects } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('settings of a target that have no effect')
const moduleOf = (result) => ({ module: writeModule(`export default () => (${JSON.stringify(result)})`) })

test("a module's keyPrefix is refused, and counts wait until it is gone", async () => {
  const redis = await startRedis()
  defer(() => redis.stop())
  const flag = writeModule('')
  const module = writeModule(`
    import { existsSync } from 'node:fs'
    const keyPrefix = () => (existsSync(${JSON.stringify(flag)}) ? 'app:' : '')
    export default () => ({ options: { host: '${redis.host}', port: ${redis.port}, keyPrefix: keyPrefix() } })`)
  const engine = openEngine({ redis: { module } })
  engine.counter('likes').incr(7)
  await eventually(() => assert.match(engine.errors[0].message, /keyPrefix.*prefix.*keyPattern/))
  assert.deepEqual([engine.errors[0].code, await redis.client.dbsize()], ['INVALID_ARGUMENT', 0])
  rmSync(flag)
  await eventually(() => engine.flush())
  assert.equal(await redis.client.get('likes:7'), '1')
})

test("a module's setting that would lead elsewhere, or drop TLS or a login, is refused without its value", async () => {
  const cluster = ['a:1']
  const cases = [
    [{ cluster, options: { keyPrefix: 'a' } }, 'keyPrefix'],
    [{ cluster, options: { redisOptions: { keyPrefix: 'a' } } }, 'keyPrefix'],
    [{ options: {}, db: 2 }, 'move db into options'],
    [{ options: { password: 's3cret' }, tls: {} }, 'move tls into options'],
    [{ options: 'redis://:s3cret@a' }, 'options must be an object'],
    [{ options: { url: 'redis://:s3cret@a', database: 2 } }, 'in place of url and database'],
    [{ options: { redisOptions: { host: 'a' } } }, 'in place of redisOptions'],
    [{ cluster, options: { tls: {} } }, 'move tls into options.redisOptions'],
    [{ cluster: ['rediss://:s3cret@a:1'] }, 'move password and tls into options.redisOptions'],
  ]
  for (const [result, message] of cases) {
    const error = await rejects(endpointOf(checkTarget('redis', moduleOf(result))), 'INVALID_ARGUMENT', message)
    assert.doesNotMatch(error.message, /s3cret/)
  }
})

test('each setting that would surprise is named, without its value, and harmless ones are not', async () => {
  const cluster = ['a:1']
  const harmless = { retryStrategy: null, maxRetriesPerRequest: 3, lazyConnect: false, protocol: 3, keyPrefix: '' }
  const cases = [
    [moduleOf({ options: { host: 'a', password: 's3cret', connectTimeout: 9, ...harmless } })],
    [moduleOf({ cluster, options: { scaleReads: 'master', redisOptions: { password: 's3cret', ...harmless } } })],
    [moduleOf({ cluster: ['redis://:s3cret@a:1', 2], options: { redisOptions: { password: 's3cret' } } })],
    [moduleOf({ options: { commandTimeout: 50 } }), 'commandTimeout'],
    [moduleOf({ cluster, options: { scaleReads: 'slave', useSRVRecords: true } }), 'scaleReads', 'useSRVRecords'],
    [{ host: 'a', password: 's3cret', retryStrategy: () => 1, ...harmless }],
    [{ cluster, scaleReads: 'slave', redisOptions: { commandTimeout: 50 } }, 'commandTimeout', 'scaleReads'],
    [{ rootNodes: [{ url: 'a:1' }], useReplicas: true }, 'useReplicas'],
    [{ cluster: ['rediss://:s3cret@a:1', 'rediss://:s3cret@b:1', 'c:1'] }],
    [{ sentinels: ['redis://a/2'], name: 'main', db: 2 }],
  ]
  for (const [target, ...expected] of cases) {
    const { ignored } = await endpointOf(checkTarget('redis', target))
    assert.deepEqual(
      ignored.map(({ setting }) => setting),
      expected,
    )
    assert.doesNotMatch(JSON.stringify(ignored), /s3cret/)
  }
})

test.run()
