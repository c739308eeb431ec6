import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { Breaker } from '../../dist/cache/breaker.js'
import { suite } from '../support/suite.js'

const test = suite("the cache's breaker")

/** How many of 20 requests are answered by a node that takes 20 ms over each, in turn. */
async function answered(patienceMs, timeoutMs) {
  const node = { name: 'slow' }
  let queue = Promise.resolve()
  const redis = { nodeOf: () => node, attempt: () => (queue = queue.then(() => sleep(20))) }
  const breaker = new Breaker(redis, patienceMs, timeoutMs)
  const results = await Promise.allSettled(Array.from({ length: 20 }, () => breaker.send(0, { args: [] })))
  return results.filter(({ status }) => status === 'fulfilled').length
}

test('a backlog that moves is no outage, until the timeout is up', async () => {
  assert.equal(await answered(200, 20_000), 20)
  assert.ok((await answered(200, 250)) < 20)
})

test.run()
