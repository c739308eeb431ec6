import assert from 'node:assert/strict'
import { connect } from 'node:net'
import { runSource } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { suite } from '../support/suite.js'

const test = suite('the test wrapper')
const support = (name) => JSON.stringify(new URL(`../support/${name}.js`, import.meta.url))
const run = (body) =>
  runSource(`import { defer, suite } from ${support('suite')}\nconst test = suite('s')\n${body}`, { env: { ONLY: '' } })

const SILENT_IN_UVU = {
  'a before hook that throws': "test.before(() => { throw new Error('x') }); test('t', () => {}); test.run()",
  'an after hook that throws': "test.after(() => { throw new Error('x') }); test('t', () => {}); test.run()",
  'a cleanup that throws': "test('t', () => defer(() => { throw new Error('x') })); test.run()",
  'a thrown string': "test('t', () => { throw 'x' }); test.run()",
  'a rejection with nothing': "test('t', () => Promise.reject()); test.run()",
  'a test after run()': "test('t', () => {}); test.run(); test('late', () => {})",
  'a file without tests': 'test.run()',
  'a test that never ends': "test('t', () => new Promise(() => {}), { timeoutMs: 20 }); test.run()",
  'an exit in mid-test': "test('t', () => process.exit(0)); test.run()",
}

for (const [trap, body] of Object.entries(SILENT_IN_UVU)) {
  test(`${trap} fails the file`, async () => {
    const { status, stdout, stderr } = await run(body)
    assert.equal(status, 1)
    assert.match(stdout + stderr, /^\d passed, 1 failed$|Exiting early/m)
  })
}

test('a passing file exits with 0, and takes a forgotten, frozen server with it', async () => {
  const { status, stdout } = await run(`const { startRedis } = await import(${support('redis')})
    test('t', async () => { const redis = await startRedis(); redis.freeze(); console.log('port', redis.port) })
    test.run()`)
  assert.equal(status, 0)
  const port = Number(/port (\d+)/.exec(stdout)[1])
  const isRefused = (resolve) => {
    const socket = connect(port, '127.0.0.1', () => resolve(!socket.destroy())).on('error', () => resolve(true))
  }
  await eventually(() => new Promise(isRefused))
})

test.run()
