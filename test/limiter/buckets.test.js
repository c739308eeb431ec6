import assert from 'node:assert/strict'
import { onEachStore } from '../support/stores.js'
import { suite } from '../support/suite.js'
import { Fleet } from './fleet.js'
import { heat, PATIENT } from './scene.js'

const test = suite("a bucket's leases")

test('they follow a lowered rate, though a get is the first to name it', async () => {
  const fleet = new Fleet(1, { limit: 100_000, per: '1s', burst: 2000 }, { processes: 1 })
  const { limiter } = fleet.threads[0]
  async function admittedIn(ms, options) {
    let admitted = 0
    for (const until = fleet.now + ms; fleet.now < until; await fleet.sleep(1)) {
      if ((await limiter.take('id', options)).allowed) admitted++
    }
    return admitted
  }
  async function story() {
    await admittedIn(500)
    await limiter.get('id', { limit: 10 })
    const admitted = await admittedIn(5000, { limit: 10 })
    assert.ok(admitted >= 2000 && admitted <= 2000 + 5 * 10, `${admitted} were admitted`)
  }
  await fleet.until(story())
})

test.run()

onEachStore('a bucket that refills faster than the clock can tell', (each) => {
  each('is leased like any other', async ({ open }) => {
    const limiter = open(PATIENT).limiter('a', { limit: 1e12, per: '1s', burst: 1e12 })
    assert.ok((await heat(limiter, 'a')) > 0)
  })
})
