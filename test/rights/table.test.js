import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { commandsOf, RIGHTS, sampleCall } from '../../dist/redis/rights.js'
import { listFiles, root } from '../../scripts/toolchain.js'
import { hotlane } from '../cli/hotlane.js'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { FEATURES } from './features.js'

const test = suite('the table of rights')
const read = (...path) => readFileSync(join(root, ...path), 'utf8')
const PAGE = read('docs/rights.md')
const [, ...ACL_LINE] = /^ACL SETUSER .*/m.exec(PAGE)[0].split(' ')

const IN_LUA = /'([A-Z]+)'/g
const IN_TYPESCRIPT =
  /(?:args: \[|#send(?:<.*?>)?\(slot, |redis\.call\()'(\w+(?:', '(?:slots|nodes))?)'|redis\.(info|ping|select)\(|'(evalsha|eval)'/g

test.before(async (context) => {
  context.redis = await startRedis()
  defer(() => context.redis.kill())
})

test('it lists exactly what the scripts and the TypeScript of each part call', async ({ redis }) => {
  const known = new Set(await redis.client.command('LIST'))
  const calledIn = (folder) =>
    listFiles(join(root, 'src', folder)).flatMap((file) => {
      const code = read('src', folder, file).replaceAll(/^\s*(--|\/\/).*|\bfind\(.*?\)/gm, '')
      const words = [...code.matchAll(file.endsWith('.lua') ? IN_LUA : IN_TYPESCRIPT)].map((match) =>
        match.slice(1).join('').replace("', '", '|').toLowerCase(),
      )
      if (/\.subscribe\(/.test(code)) words.push('subscribe')
      if (file.endsWith('.lua') && /\bnow_[mu]s\(/.test(code)) words.push('time')
      return words.filter((word) => known.has(word))
    })
  const sorted = (commands) => [...new Set(commands)].sort((a, b) => a.localeCompare(b))
  // The Redis layer subscribes and reads the time on behalf of a feature.
  const shared = [...commandsOf('connection'), ...commandsOf('cluster')]
  const scanning = calledIn('counter').filter((command) => command.startsWith('cluster|'))
  assert.deepEqual(sorted([...calledIn('redis'), ...scanning]), sorted([...shared, 'subscribe', 'time']))
  for (const [part, folder] of Object.entries({
    counters: 'counter',
    cache: 'cache',
    locks: 'lock',
    limiters: 'limiter',
    shareHotKeys: 'hot',
  })) {
    const called = calledIn(folder).filter((command) => !shared.includes(command))
    const listed = [
      ...commandsOf(part),
      ...(part === 'counters' ? ['leaderboards', 'distinct counts'].flatMap(commandsOf) : []),
    ]
    assert.deepEqual({ [part]: sorted(called) }, { [part]: sorted(listed) })
  }
})

test('each sample call is whole, and denied exactly when its command is', async ({ redis: { client } }) => {
  for (const command of new Set(Object.keys(RIGHTS).flatMap(commandsOf))) {
    await client.acl('SETUSER', 'sample', 'reset', '~key', '&key')
    const dryRun = () => client.acl('DRYRUN', 'sample', ...sampleCall(command, 'key'))
    assert.match(await dryRun(), /no permissions/)
    await client.acl('SETUSER', 'sample', `+${command}`)
    assert.equal(await dryRun(), 'OK')
  }
})

test('the docs list the same commands', () => {
  for (const [part, { required, optional }] of Object.entries(RIGHTS)) {
    const [, ...cells] = new RegExp(`^\\| \`${part}\` +\\|(.*)\\|(.*)\\|$`, 'm').exec(PAGE)
    const listed = cells.map((cell) =>
      [...cell.matchAll(/`(.*?)`/g)].map(([, name]) => name.toLowerCase().replace(' ', '|')),
    )
    assert.deepEqual(listed, [required, Object.keys(optional)])
  }
})

async function runEverything(servers, client, target) {
  for (const server of servers) await server.client.acl(...ACL_LINE)
  const engine = openEngine({
    redis: { ...target, username: 'hotlane', password: 'PASSWORD' },
    prefix: 'shop:',
    locks: { nodeTimeout: '5s' },
  })
  for (const feature of [
    FEATURES.cache,
    FEATURES.locks,
    FEATURES.limiters,
    FEATURES.counters,
    FEATURES.leaderboards,
    FEATURES['distinct counts'],
  ]) {
    await feature({ engine, client, servers, prefix: 'shop:', step: (action) => action() })
  }
  const ids = []
  for await (const { id } of engine.counter('plain').entries()) ids.push(id)
  assert.equal(ids.length, 3)
  assert.deepEqual(engine.errors, [])
  for (const server of servers) assert.deepEqual(await server.client.acl('LOG'), [])
  const url = `redis://hotlane:PASSWORD@${servers[0].address}`
  const { stdout } = await hotlane(['doctor', '--json', '--redis', url, '--prefix', 'shop:'])
  assert.deepEqual([...new Set(JSON.parse(stdout).findings.map(({ check }) => check))], ['persistence'])
}

test("the docs' ACL line runs every feature on a server, with nothing denied", async ({ redis }) => {
  const client = redis.connect({ db: 2 })
  await runEverything([{ client, address: redis.address }], client, { url: redis.url, db: 2 })
})

test("the docs' ACL line runs every feature on a Cluster, where a denied ASKING or CLUSTER SLOTS is named", async () => {
  const cluster = await startCluster({ primaries: 2, nodeTimeoutMs: 15_000 })
  defer(() => cluster.stop())
  await runEverything(cluster.nodes, cluster.client, cluster.target)

  const change = (rule) => Promise.all(cluster.nodes.map(({ client }) => client.acl('SETUSER', 'hotlane', rule)))
  await change('-cluster|slots')
  const redis = { ...cluster.target, username: 'hotlane', password: 'PASSWORD' }
  const engine = openEngine({ redis, prefix: 'shop:', timeout: '1s' })
  await eventually(() => rejects(engine.ready(), 'STORE_UNAVAILABLE', "'cluster|slots'"))
  await change('+cluster|slots')
  const items = engine.cache('items', { local: false })
  await eventually(() => items.set('moving', 1))
  const [key] = (await Promise.all(cluster.nodes.map(({ client }) => client.keys('*moving')))).flat()
  await cluster.client.del(key)
  await change('-asking')
  const onStep = async () => {
    await eventually(() => rejects(items.delete('moving'), 'STORE_REJECTED', "'asking'"))
    await change('+asking')
    await eventually(() => items.delete('moving'))
  }
  await cluster.moveSlot(await cluster.slotOf(key), { onStep })
})

test("a key outside the user's patterns is named", async ({ redis }) => {
  await redis.client.acl('SETUSER', 'narrow', 'on', '>pw', '~hl:*', '&*', '+@all')
  const { locks } = openEngine({ redis: `redis://narrow:pw@${redis.address}` })
  await eventually(() => rejects(locks.tryAcquire('order:7'), 'NO_QUORUM', /NOPERM.*'order:7'/))
})

test.run()
