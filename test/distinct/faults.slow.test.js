// Distinct counts have the guarantees of counters, and a hot id's filter hides no member for long.
import assert from 'node:assert/strict'
import { sceneSuite } from '../journal/scene.js'
import { runSource } from '../support/child.js'
import { CORES } from '../support/cores.js'
import { eventually, throws } from '../support/expect.js'
import { startSentinel } from '../support/sentinel.js'
import { openEngine } from '../support/stores.js'
import { defer } from '../support/suite.js'
import { addAll, people, plainCount } from './oracle.js'

const test = sceneSuite('distinct counts under faults', { timeoutMs: 300_000 })
const CROWD = people(3000)
const ADD_CROWD = `for (let i = 0; i < 3000; i++) engine.distinct('visitors', {}).add('home', 'person-' + i)`

async function afterASecond() {
  const from = Date.now()
  await eventually(() => Date.now() > from + 1000)
}

test("a second after another process's delete, or an expiry, a hot id's members count again", async ({ scene }) => {
  const { client, url } = scene.server
  const [engine, other] = [openEngine({ redis: url }), openEngine({ redis: url })]
  const visitors = engine.distinct('visitors', {})
  await engine.ready()
  const ids = ['deleted', 'expired']
  for (const id of ids) addAll(visitors, id, [...CROWD, ...CROWD])
  await engine.flush()
  await other.distinct('visitors', {}).delete('deleted')
  await client.pexpire('visitors:expired', 1)
  await afterASecond()
  for (const id of ids) {
    assert.equal(await visitors.count(id), 0)
    addAll(visitors, id, CROWD)
    assert.equal(await visitors.count(id), await plainCount(client, CROWD))
  }
})

test('members that a Sentinel failover forgot are sent again, also those that a filter hides', async () => {
  const group = await startSentinel()
  defer(() => group.stop())
  const engine = openEngine({ redis: group.target, timeout: '60s' })
  const visitors = engine.distinct('visitors', { rollup: true })
  await engine.ready()
  visitors.add('home', 'first')
  await engine.flush()
  await eventually(async () => (await group.replica.client.exists('visitors:home')) === 1)
  await group.replica.client.config('SET', 'masterauth', 'wrong')
  await group.primary.client.client('KILL', 'TYPE', 'replica')
  addAll(visitors, 'home', CROWD)
  await engine.flush()
  assert.equal(await group.replica.client.pfcount('visitors:home'), 1)
  const { client } = await group.failover({ kill: true })
  addAll(visitors, 'home', CROWD.slice(0, 1000))
  const expected = await plainCount(client, ['first', ...CROWD])
  assert.deepEqual([await visitors.count('home'), await visitors.count('home', { last: '3h' })], [expected, expected])
})

test('the last flush takes the members of a process that exits', async ({ scene }) => {
  await scene.start(`await connect(); ${ADD_CROWD}; process.exit()`, { journalDir: undefined, timeout: '60s' }).exited
  const { client } = scene.server
  assert.equal(await client.pfcount('visitors:home'), await plainCount(client, CROWD))
})

for (const core of CORES) {
  test(`a journal keeps members through kill -9, on the ${core} core`, async ({ scene }) => {
    await scene.crash(`await connect(); ${ADD_CROWD}`, { core })
    const { client } = scene.server
    assert.deepEqual(await scene.recover({ timeout: '60s' }), { adopted: 1, lostCounts: 0, errors: [] })
    assert.equal(await client.pfcount('visitors:home'), await plainCount(client, CROWD))
  })
}

test('with Redis away, add throws FULL, and every member that it took arrives', async ({ scene: { server } }) => {
  const engine = openEngine({ redis: server.url, maxPendingBytes: 2 ** 20, timeout: '60s' })
  const visitors = engine.distinct('visitors', {})
  await engine.ready()
  await server.kill()
  let taken = 0
  const flood = () => {
    for (; taken < 1e6; taken++) visitors.add(taken % 1000, `person-${taken}`)
  }
  throws(flood, 'FULL')
  await server.start()
  const ids = Array.from({ length: 1000 }, (_, id) => id)
  assert.equal(await visitors.count(ids), await plainCount(server.client, people(taken)))
})

test('a million ids, and ten million members of one, pass through a small heap', async ({ scene: { server } }) => {
  const { status, stdout, stderr } = await runSource(
    `import { createEngine } from 'hotlane'
    import { markOf, Sketch } from '${new URL('../../dist/counter/shared/sketch.js', import.meta.url)}'
    const engine = createEngine({ redis: '${server.url}', timeout: '60s' })
    const [visitors, all] = [engine.distinct('visitors', {}), new Sketch()]
    await engine.ready()
    for (let n = 1; n <= 1e7; n++) {
      visitors.add('home', n)
      all.add(markOf(String(n)))
      if (n % 10 === 0) visitors.add(n, 'ada')
      if (n % 50_000 === 0) await engine.flush()
    }
    console.log(all.count())`,
    { env: { NODE_OPTIONS: '--max-old-space-size=96' } },
  )
  assert.equal(status, 0, stderr)
  assert.equal(await server.client.pfcount('visitors:home'), Number(stdout))
  assert.equal((await server.client.dbsize()) - (await server.client.keys('hl:*')).length, 1_000_001)
})

test.run()
