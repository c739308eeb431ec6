import * as assert from 'uvu/assert'
import { runScript, startScript } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'

const test = suite('the stream example', { timeoutMs: 60_000 })

test.before.each(async (context) => {
  const server = (context.server = await startRedis())
  defer(() => server.kill())
})

test('it counts and rebuilds exactly while consumers are killed, and leaves no key behind', async ({ server }) => {
  const example = startScript('examples/stream/main.js', { env: { REDIS_URL: server.url } })
  defer(() => example.kill('SIGTERM'))
  const { status, stdout, stderr } = await example.exited
  assert.equal([status, stderr], [0, ''])
  assert.match(stdout, '/pricing: 1500 views, 1500 counted, 1500 rebuilt')
  assert.is(await server.client.dbsize(), 0)
})

test('entries that were counted and never acknowledged are not counted again', async ({ server }) => {
  const { client } = server
  await client.xgroup('CREATE', 'page-views', 'counting', '0', 'MKSTREAM')
  for (let i = 0; i < 5; i++) await client.xadd('page-views', '*', 'page', '/')
  const env = { REDIS_URL: server.url, PREFIX: '' }
  const consume = (name) => {
    const consumer = startScript('examples/stream/consumer.js', { args: [name], env })
    defer(() => consumer.kill())
    return consumer
  }
  await client.acl('SETUSER', 'default', '-xack')
  assert.match((await consume('first').exited).stdout, 'first: 5 entries, 0 seen before')
  await client.acl('SETUSER', 'default', '+xack')
  await consume('second').output(/second: 5 entries, 5 seen before/)
  await eventually(async () => (await client.xpending('page-views', 'counting'))[0] === 0)
  for (let run = 0; run < 2; run++) await runScript('examples/stream/rebuild.js', { args: ['again'], env })
  assert.equal(await client.mget('views:/', 'again:/'), ['5', '5'])
})

test.run()
