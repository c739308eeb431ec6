import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { Breaker } from '../../dist/cache/stores/redis/breaker.js'
import { rejects } from '../support/expect.js'
import { suite } from '../support/suite.js'

const test = suite("the cache's breaker")

/** How many of 20 requests, of `keys` keys each, are answered by a node that takes 20 ms over each, in turn. */
async function answered(timeoutMs, keys) {
  const node = { name: 'slow', heardAt: 0 }
  let queue = Promise.resolve()
  const attempt = () => (queue = queue.then(() => sleep(20)).then(() => (node.heardAt = performance.now())))
  const breaker = new Breaker({ nodeOf: () => node, attempt }, 200, timeoutMs)
  const results = await Promise.allSettled(Array.from({ length: 20 }, () => breaker.send(0, { args: [] }, keys)))
  return results.filter(({ status }) => status === 'fulfilled').length
}

test('a backlog that moves is no outage, until the timeout and its own allowance are up', async () => {
  assert.equal(await answered(20_000, 1), 20)
  assert.ok((await answered(200, 1)) < 20)
  assert.equal(await answered(200, 5000), 20)
})

test('a pause of this thread is no silence of the node, but a real silence is', async () => {
  const node = { name: 'node', heardAt: 0 }
  const replies = []
  const attempt = () => new Promise((resolve) => replies.push(resolve))
  const breaker = new Breaker({ nodeOf: () => node, attempt }, 200, 20_000)
  const paused = breaker.send(0, { args: [] }, 1)
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300)
  await sleep(20)
  replies[0]('late')
  assert.equal(await paused, 'late')
  await rejects(breaker.send(0, { args: [] }, 1), 'OUTCOME_UNKNOWN')
})

test.run()
