import * as assert from 'uvu/assert'
import { redisServer } from '../../scripts/redis-server.js'
import { startScript } from '../support/child.js'
import { defer, suite } from '../support/suite.js'

// 600 hand-overs in a row each wait for a processor, which takes most of a minute on a busy machine.
const test = suite('the stock example', { timeoutMs: 180_000 })

test('every item is sold once while two of five lock nodes die', async () => {
  const example = startScript('examples/stock/sell.js', { env: { HOTLANE_REDIS_SERVER: redisServer() } })
  defer(() => example.kill('SIGTERM'))
  const { status, stdout, stderr } = await example.exited
  assert.equal([status, stderr], [0, ''])
  assert.match(stdout, /^sold 600 of 600 .* with 3 of 5 lock nodes left$/m)
})

test.run()
