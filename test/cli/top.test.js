import assert from 'node:assert/strict'
import { eventually } from '../support/expect.js'
import { freePort } from '../support/ports.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { hotlane, inTerminal } from './hotlane.js'

const test = suite('hotlane top')
const RATES = 'shop:hl:h1:{1bz}:rates:a'
const NASTY = '\x1b[2J\u009b\u202egpj.exe\n'
const LEAVE = '\x1b[?7h\x1b[?25h\x1b[?1049l'

test.before(async (context) => {
  const redis = (context.redis = await startRedis())
  defer(() => redis.kill())
  await redis.client.set('shop:hl:h1:{1bz}:engines:a', 3)
  await redis.client.zadd(RATES, -52_100, '["counter","likes","42"]', -0.2, '["limiter","api","007"]')
  await redis.client.zadd(RATES, -13_025, JSON.stringify(['cache', 'products', NASTY]))
  context.flags = `--redis ${redis.url} --prefix shop:`
})

/** The lines of the last whole frame. */
const frameOf = ({ stdout }) =>
  stdout
    .split('\x1b[H')
    .findLast((frame) => frame.includes('q quits'))
    ?.replaceAll('\r', '')
    .replaceAll('\x1b[K', '')
    .split('\n') ?? []

test('off a terminal it prints the ranking once, as text or as JSON that is exact', async ({ redis, flags }) => {
  const [text, json, none] = await Promise.all(
    [flags, `${flags} --json --limit 2`, `--redis ${redis.url}`].map((words) => hotlane(`top ${words}`)),
  )
  assert.deepEqual(text.stdout.split('\n'), [
    `Hot keys of 3 engines at ${redis.address}/0`,
    '',
    'per second                        kind     name      id',
    '    52,100  ████████████████████  counter  likes     42',
    String.raw`    13,025  ████████████████████  cache    products  \u{1b}[2J\u{9b}\u{202e}gpj.exe\u{a}`,
    '       0.2  ████████████████████  limiter  api       007',
    '',
  ])
  assert.match(json.stdout, /^[ -~\n]+$/)
  assert.deepEqual(JSON.parse(json.stdout), {
    engines: 3,
    keys: [
      { kind: 'counter', name: 'likes', id: '42', perSecond: 52_100 },
      { kind: 'cache', name: 'products', id: NASTY, perSecond: 13_025 },
    ],
  })
  assert.match(none.stdout, /No engine is sharing.*shareHotKeys/)
})

test(
  'names take turns, so that cents do not bury requests, and --kind keeps one kind',
  async ({ redis }) => {
    const engine = openEngine({ redis: redis.url, prefix: 'money:', shareHotKeys: true })
    const customers = Array.from({ length: 6000 }, (_, id) => id)
    const load = setInterval(() => {
      engine.counter('cents').incrMany(customers, 1e6)
      engine.counter('requests').incrMany(['home', 'about'], [4, 1])
      engine
        .limiter('api', { limit: 1e9, per: '1h' })
        .take('ada')
        .catch(() => {})
    }, 100)
    defer(() => clearInterval(load))
    const ranking = async (flags) => {
      const { stdout } = await hotlane(`top --redis ${redis.url} --prefix money: --json ${flags}`)
      return JSON.parse(stdout).keys.map(({ name, id }) => (name === 'cents' ? name : id))
    }
    const shows = (flags, keys) =>
      eventually(async () => assert.deepEqual(await ranking(flags), keys), { timeoutMs: 50_000 })
    await shows('--kind Counter --limit 5', ['cents', 'home', 'cents', 'about', 'cents'])
    await shows('--kind limiter', ['ada'])
    assert.match((await hotlane('top --kind lock')).stderr, /--kind: expected one of 'counter', 'cache', 'limiter'/)
  },
  { timeoutMs: 120_000 },
)

test('in a terminal it follows a resize, the store and an outage, and Ctrl-C restores all', async ({ redis }) => {
  const proxy = await startProxy(redis)
  defer(() => proxy.stop())
  const top = await inTerminal(
    `hotlane top --redis ${proxy.url} --prefix shop: --timeout 3s; echo "status $?"; stty -a`,
  )
  defer(() => top.kill())
  const shows = (pattern) => eventually(() => assert.match(frameOf(top).join('\n'), pattern))
  await shows(/52,100 +█+ +counter +likes +42/)
  assert.equal(frameOf(top).length, 12)

  await top.resize(40, 6)
  await eventually(() => assert.equal(frameOf(top).length, 6))
  await shows(/^ +13,025 +cache +products +\\u\{1b\}\[2…$/m)
  assert.ok(frameOf(top).every((line) => line.length <= 40))

  await proxy.stop()
  await shows(/^No ranking; trying again\.\n\n.+\n/)
  await redis.client.zincrby(RATES, -10_000, '["counter","likes","42"]')
  defer(() => redis.client.zincrby(RATES, 10_000, '["counter","likes","42"]'))
  await proxy.start()
  await shows(/62,100/)

  top.process.stdin.write('\x03')
  const [, after] = (await top.exited).stdout.split(LEAVE)
  assert.match(after, /^status 0[^]* icanon .* echo /)
})

test('a signal restores the terminal too', async ({ flags }) => {
  const top = await inTerminal(`exec hotlane top ${flags} < /dev/null`)
  await top.output(/52,100/)
  top.process.stdin.write('\x03')
  const { status, stdout } = await top.exited
  assert.deepEqual([status, stdout.endsWith(LEAVE)], [130, true])
})

test('a wrong --limit is answered with its own range', async ({ flags }) => {
  for (const limit of ['0', 'all', '2.5', '12k']) {
    const { status, stderr } = await hotlane(`top ${flags} --limit ${limit}`)
    assert.equal(status, 2)
    assert.ok(stderr.includes(`--limit: expected a whole number from 1 to 1000, got '${limit}'`), stderr)
  }
})

test('a store that is away ends it with 3, and shows no password', async () => {
  const { status, stdout, stderr } = await hotlane(`top --redis redis://:secret@127.0.0.1:${await freePort()}`)
  assert.deepEqual([status, stdout], [3, ''])
  assert.match(stderr, /^hotlane: .*ECONNREFUSED.*\n$/)
  assert.doesNotMatch(stderr, /secret/)
})

test.run()
