import assert from 'node:assert/strict'
import { getEventListeners } from 'node:events'
import { suite } from '../support/suite.js'
import { auditBucket } from './audit.js'
import { Fleet } from './fleet.js'

const test = suite('takes that wait')

test('none of those who share a signal takes anything once it has fired', async () => {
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

test('a shared signal has one listener, however many wait, and units that come after it has fired go back', async () => {
  const fleet = new Fleet(1, { limit: 3, per: '1h' }, { processes: 1 })
  const { limiter } = fleet.threads[0]
  async function story() {
    const controller = new AbortController()
    const waits = Array.from({ length: 11 }, () => limiter.take('id', { wait: '1m', signal: controller.signal }))
    assert.equal(getEventListeners(controller.signal, 'abort').length, 1)
    controller.abort('enough')
    for (const wait of waits) await assert.rejects(wait, /enough/)
    await fleet.sleep(10)
    assert.equal((await limiter.get('id')).remaining, 3)
  }
  await fleet.until(story())
})

/** All join at once. Resolves to their decisions in the order of their answers, with the times of those. */
async function crowd(fleet, count, optionsOf, thread = fleet.threads[0]) {
  const answers = []
  const waits = Array.from({ length: count }, async (_, index) => {
    const options = optionsOf(index)
    const { allowed } = await thread.limiter.take('id', options)
    answers.push({ index, allowed, cost: options.cost ?? 1, at: fleet.now })
  })
  await Promise.all(waits)
  return answers
}

const isInOrder = (answers) => answers.every(({ index }, place) => place === 0 || index > answers[place - 1].index)

// A burst goes out in each round trip, and the slowest of ten takes needs about 14 ms.
for (const [burst, share] of [
  [100, 0.95],
  [10, 0.65],
]) {
  test(`10 ms from the store, a bucket of 1,000 a second with a burst of ${burst} serves ${share * 100}% of that`, async () => {
    for (const lease of [true, false]) {
      const fleet = new Fleet(1, { limit: 1000, per: '1s', burst, lease }, { processes: 1, roundTripMs: 10 })
      const answers = await fleet.until(crowd(fleet, 3010, () => ({ wait: '5s' })))
      assert.ok(answers.every(({ allowed }) => allowed) && isInOrder(answers))
      const perMs = (3010 - burst) / answers.at(-1).at
      assert.ok(perMs >= share && perMs <= 1, `${perMs * 1000} a second`)
    }
  })
}

test('mixed costs are served in order and near the rate, while another process competes', async () => {
  const fleet = new Fleet(2, { limit: 1000, per: '1s', burst: 200 }, { processes: 2, roundTripMs: 10 })
  const optionsOf = () => ({ wait: '1m', cost: fleet.chance.pick([1, 1, 2, 5, 30]) })
  const sides = await fleet.until(
    Promise.all(fleet.processes.map(({ threads }) => crowd(fleet, 300, optionsOf, threads[0]))),
  )
  assert.ok(sides.every(isInOrder))
  const answers = sides.flat()
  assert.ok(answers.every(({ allowed }) => allowed))
  auditBucket(
    answers.map(({ at, cost }) => ({ from: at - 50, to: at, cost })),
    200,
    1,
  )
  const units = answers.reduce((sum, { cost }) => sum + cost, 0)
  assert.ok(units / fleet.now > 0.95, `${units} units in ${fleet.now} ms`)
})

test('every take is answered when its wait is up, and those that are denied use nothing', async () => {
  const fleet = new Fleet(3, { limit: 1000, per: '1s', burst: 10 }, { processes: 1, roundTripMs: 40 })
  const waitOf = (index) => 500 + (index % 7) * 100
  const answers = await fleet.until(crowd(fleet, 2000, (index) => ({ wait: waitOf(index) })))
  for (const { index, allowed, at } of answers) {
    assert.ok(allowed ? at < waitOf(index) + 1 : Math.abs(at - waitOf(index)) < 1, `${index} at ${at}`)
  }
  assert.ok(answers.filter(({ allowed }) => allowed).length > 150)
})

test('a wait that is shorter than a round trip still gets the answer of the store', async () => {
  const fleet = new Fleet(4, { limit: 1500, per: '1h' }, { processes: 1, roundTripMs: 40 })
  const answers = await fleet.until(crowd(fleet, 2000, () => ({ wait: 1 })))
  assert.equal(answers.filter(({ allowed }) => allowed).length, 1500)
  assert.ok(fleet.now < 3 * 40)
})

test('a crowd that fits a new window goes in together', async () => {
  const fleet = new Fleet(5, { limit: 1000, per: '1s' }, { processes: 1, roundTripMs: 10 })
  const answers = await fleet.until(crowd(fleet, 2000, () => ({ wait: '5s' })))
  assert.ok(isInOrder(answers) && answers[999].at < 100 && answers[1000].at > 1000 && answers[1999].at < 1100)
})

test.run()
