import assert from 'node:assert/strict'
import { suite } from '../support/suite.js'
import { Fleet } from './fleet.js'

const test = suite('waiters who share a signal')

test('none of them takes anything once it has fired', async () => {
  const fleet = new Fleet(1, { limit: 3, per: '1h' }, { processes: 1 })
  const { limiter } = fleet.threads[0]
  async function story() {
    await limiter.take('id')
    const controller = new AbortController()
    const waits = [3, 1, 1].map((cost) => limiter.take('id', { cost, wait: '1m', signal: controller.signal }))
    await fleet.sleep(100)
    controller.abort('enough')
    for (const result of await Promise.allSettled(waits))
      assert.deepEqual(result, { status: 'rejected', reason: 'enough' })
    assert.equal((await limiter.get('id')).remaining, 2)
  }
  await fleet.until(story())
})

test.run()
