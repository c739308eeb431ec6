import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { systemClock } from '../../dist/base/clock.js'
import { HotlaneError } from '../../dist/base/errors.js'
import { Sender } from '../../dist/cache/stores/redis/sender.js'
import { rejects } from '../support/expect.js'
import { suite } from '../support/suite.js'

const test = suite("the cache's breaker")

/** How many of 20 requests, of `keys` keys each, are answered by a node that takes 20 ms over each, in turn. */
async function answered(timeoutMs, keys) {
  const node = { name: 'slow', silentMs: 0 }
  let queue = Promise.resolve()
  const attempt = () => (queue = queue.then(() => sleep(20)))
  const sender = new Sender({ clock: systemClock, timeoutMs }, { nodeOf: () => node, attempt })
  const results = await Promise.allSettled(Array.from({ length: 20 }, () => sender.sendPromptly(0, { args: [] }, keys)))
  return results.filter(({ status }) => status === 'fulfilled').length
}

test('a backlog that moves is no outage, until the timeout and its own allowance are up', async () => {
  assert.equal(await answered(20_000, 1), 20)
  assert.ok((await answered(200, 1)) < 20)
  assert.equal(await answered(200, 5000), 20)
})

test('a pause of this thread is no silence of the node, but a real silence is', async () => {
  const node = { name: 'node', silentMs: 0 }
  const replies = []
  const unavailable = () => new HotlaneError('STORE_UNAVAILABLE', 'away')
  const attempt = () => new Promise((resolve) => replies.push(resolve))
  const sender = new Sender({ clock: systemClock, timeoutMs: 20_000 }, { nodeOf: () => node, attempt, unavailable })
  const paused = sender.sendPromptly(0, { args: [] }, 1)
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1100)
  await sleep(20)
  replies[0]('late')
  assert.equal(await paused, 'late')
  const unanswered = sender.sendPromptly(0, { args: [] }, 1)
  node.silentMs = sender.patienceMs
  await rejects(unanswered, 'OUTCOME_UNKNOWN')
  await rejects(sender.sendPromptly(0, { args: [] }, 1), 'STORE_UNAVAILABLE')
  assert.equal(replies.length, 2)
})

test.run()
