import assert from 'node:assert/strict'
import { inspect } from 'node:util'
import fc from 'fast-check'
import { checkTarget } from '../../dist/redis/shared/target.js'
import { throws } from '../support/expect.js'
import { suite } from '../support/suite.js'

const test = suite('addresses as people have them')
const read = (target) => checkTarget('redis', target)
const at = (port, more) => ({ host: 'cache.test', port, ...more })

test('each way to write a server gives the same address', () => {
  const secure = at(6380, { password: 'a+b/c=', tls: {} })
  const cases = [
    [
      at(6379),
      'cache.test',
      ' cache.test:6379\r\n',
      'REDIS://cache.test/',
      'valkey://cache.test',
      { host: 'cache.test' },
    ],
    [
      at(6379),
      { host: 'cache.test', port: '', password: null, db: '', tls: undefined, keyPrefix: '', sentinels: null },
    ],
    [at(6379), { url: undefined, host: 'cache.test' }, { url: 'cache.test:6379', socket: { host: 'cache.test' } }],
    [
      at(6379),
      'redis://cache.test?protocol=3&connectTimeout=9&ssl=false',
      { socket: { host: 'cache.test', tls: false } },
    ],
    [at(7, { family: 6, db: 2 }), 'cache.test:7/2?family=6', at('7', { family: 6, database: 2 })],
    [
      secure,
      new URL('rediss://:a%2Bb%2Fc%3D@cache.test:6380'),
      'valkeys://:a+b%2Fc=@cache.test:6380',
      'redis://cache.test:6380?password=a%2Bb/c=&tls=true',
      'cache.test:6380,password=a+b/c=,ssl=True,abortConnect=False',
      'cache.test, Password = a+b/c=, SSL=true,',
      { url: 'rediss://:a+b%2Fc=@cache.test:6380', username: '', password: '' },
      { socket: at(6380, { tls: true }), password: 'a+b/c=' },
    ],
    [{ host: 'localhost', port: 7 }, { port: 7 }],
    [{ host: '::1', port: 6379 }, '[::1]', 'redis://[::1]:6379', { host: '::1' }, { host: '[::1]' }],
    [
      { path: '/run/r.sock', db: 2 },
      '/run/r.sock?db=2',
      'unix:///run/r.sock?db=2',
      { socket: { path: '/run/r.sock' }, db: 2 },
    ],
  ]
  for (const [address, ...forms] of cases) {
    for (const form of forms) assert.deepEqual(read(form), { kind: 'server', address }, inspect(form))
  }
})

test("TLS holds for the primary and the Sentinels, unless a client's options tell them apart", () => {
  const cases = [
    [{ sentinels: ['rediss://a'] }, true, true],
    [{ sentinels: ['a:1'], tls: true }, true, true],
    [{ sentinels: ['rediss://a'], tls: false }, false, true],
    [{ sentinels: [at(1)], tls: {}, enableTLSForSentinelMode: true }, true, false],
    [{ sentinels: [at(1)], enableTLSForSentinelMode: true }, true, false],
    [{ sentinels: [at(1)], sentinelTLS: {} }, true, true],
    [{ sentinels: [at(1)], sentinelTLS: {}, tls: false }, false, true],
    [{ sentinels: [at(1)], sentinelTLS: {}, enableTLSForSentinelMode: false }, false, true],
    [{ sentinelRootNodes: [at(1)], nodeClientOptions: { socket: { tls: true } } }, true, false],
    [{ sentinelRootNodes: [{ url: 'rediss://a' }] }, true, true],
    [{ sentinelRootNodes: [at(1)], sentinelClientOptions: { socket: { tls: true } } }, true, true],
    [{ sentinelRootNodes: [{ url: 'rediss://a' }], nodeClientOptions: { socket: { tls: false } } }, false, true],
  ]
  for (const [options, ...expected] of cases) {
    const { primary, sentinels } = read({ name: 'main', ...options })
    assert.deepEqual([Boolean(primary.tls), Boolean(sentinels[0].tls)], expected, inspect(options))
  }
  const group = read({ name: 'main', sentinels: [{ host: 'cache.test' }], sentinelPassword: 'a', password: 'b' })
  assert.deepEqual([group.sentinels, group.primary], [[at(26379, { password: 'a' })], { password: 'b' }])
})

test('a mistake is named, and its password is not', () => {
  const url = 'redis://:s3cret@cache.test:6379'
  const cases = [
    [`"${url}"`, 'in quotes'],
    [{ url: `'${url}'` }, 'in quotes'],
    [`REDIS_URL=${url}`, "a variable's name"],
    ['${REDIS_URL}', 'nothing has expanded'],
    [`redis-cli --tls -u ${url}`, 'a command line'],
    ['https://cache.test', 'REST'],
    ['redis+sentinel://:s3cret@a:1/main', '{ sentinels'],
    ['a:1, b:2', 'several servers'],
    ['a:1,b:2,password=s3cret', 'several servers'],
    ['undefined', 'cannot read the address'],
    ['redis://:s3cret/=@cache.test', 'percent-encode'],
    ['redis://app:1?s3cret@cache.test', 'setting 1 after the address is unknown'],
    ['a:1,password=x,s3cret', 'setting 2 after the address is unknown'],
    [`${url}?family=5`, 'the value of family'],
    [{}, 'redis.url: is missing'],
    [{ host: undefined, port: 6379 }, 'redis.host: is missing'],
    [{ socket: { host: '', port: 6379 } }, 'redis.host: is missing'],
    [{ host: url }, 'goes in url'],
    [{ host: 'cache.test:6379' }, 'goes in url'],
    [at(NaN), 'redis.port'],
    [at('tcp://10.0.0.1:6379'), 'REDIS_SERVICE_PORT'],
    [{ url, port: 7 }, 'url and port name different servers'],
    [{ url, keyPrefix: 'app:' }, /keyPrefix.*prefix.*keyPattern/],
    [{ cluster: [url], redisOptions: { keyPrefix: 'app:' } }, 'redis.redisOptions.keyPrefix'],
    [{ url, tls: { ca: './ca.pem' } }, "not the file's name"],
    [{ url, tls: { key: String.raw`-----BEGIN KEY-----\ns3cret` } }, 'line breaks'],
    [{ url, tls: { rejectUnauthorized: 'false' } }, 'true or false'],
    [{ url, socket: { prot: 1 } }, "redis.socket: unknown option 'prot'"],
    [{ url, credentialsProvider: { credentials() {} } }, '{ module }'],
    [{ cluster: [url], dnsLookup() {} }, '{ module }'],
    [{ sentinels: [url], name: 'main', role: 'slave' }, 'needs the primary'],
    [{ cluster: ['a:1', 'rediss://b:1'], password: 's3cret' }, 'redis.cluster[1]: its tls differs'],
    [{ sentinels: ['a:1', url], name: 'main' }, 'redis.sentinels[1]: its password differs'],
    [{ rootNodes: [{ path: '/run/redis.sock' }] }, 'redis.rootNodes[0]: cannot be a socket path'],
    [{ sentinels: [`${url}/2`], name: 'main' }, 'redis.sentinels[0]: a Sentinel has no database'],
  ]
  for (const [target, message] of cases) {
    assert.doesNotMatch(throws(() => read(target), 'INVALID_ARGUMENT', message).message, /s3cret/)
  }
})

test('any password is read back when it is encoded, and is never quoted when it is not', () => {
  const property = fc.property(fc.string({ minLength: 1 }), (text) => {
    const password = `${text}s3cret${text}`
    assert.equal(read(`redis://:${encodeURIComponent(password)}@cache.test`).address.password, password)
    for (const raw of [`redis://app:${password}@cache.test`, `cache.test:1,password=${password}`]) {
      try {
        assert.equal(read(raw).address.host, 'cache.test')
      } catch (error) {
        assert.deepEqual([error.code, error.message.includes('s3cret')], ['INVALID_ARGUMENT', false], raw)
      }
    }
  })
  fc.assert(property, { seed: 1, numRuns: 500 })
})

test.run()
