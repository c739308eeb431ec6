import assert from 'node:assert/strict'
import { systemClock } from '../../dist/base/clock.js'
import { RedisClient } from '../../dist/redis/client.js'
import { eventually, rejects } from '../support/expect.js'
import { suite } from '../support/suite.js'

const test = suite('opening a target')

test('a module that fails is reported and tried again, until the signal aborts', async () => {
  const target = { kind: 'module', url: 'data:text/javascript,export default () => null.token' }
  const reports = []
  const context = { clock: systemClock, timeoutMs: 1000, report: (error) => reports.push(error) }
  const controller = new AbortController()
  const opening = RedisClient.open(target, context, controller.signal)
  await eventually(() => reports.length >= 3)
  controller.abort()
  await rejects(opening, 'CLOSED')
  assert.deepEqual([...new Set(reports.map(({ code }) => code))], ['INVALID_ARGUMENT'])
})

test.run()
