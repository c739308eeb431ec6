// Thousands of waiters. Work is counted, not timed.
import assert from 'node:assert/strict'
import { WaitList } from '../../dist/lock/service/wait-list.js'
import { eventually } from '../support/expect.js'
import { random } from '../support/random.js'
import { suite } from '../support/suite.js'
import { lockStats, open, startNodes } from './setups.js'

const test = suite('crowds of waiters')
const waitForAll = (locks, count, keysOf) =>
  Promise.all(Array.from({ length: count }, (_, index) => locks.run(keysOf(index), () => {}, { wait: Infinity })))

test('of hundreds of sets of keys that share one, few queue on the node, and all get their turn', async () => {
  const [redis] = await startNodes(1)
  const engine = await open({ redis: redis.url })
  const holder = await engine.locks.acquire('bank')
  const all = waitForAll(engine.locks, 500, (index) => ['bank', `account:${index}`])
  await eventually(async () => (await lockStats(engine)).waiting === 500)
  // Behind them all at the semaphore, so each has asked by the time that this is answered.
  await engine.locks.run('other', () => {})
  const places = await redis.client.hvals('hl:l1:queue:bank')
  const queued = places.filter((place) => Number(place.split(' ')[1]) > Date.now()).length
  assert.ok(queued < 250, `${queued} are queued`)
  await holder.release()
  await all
  assert.deepEqual(engine.errors, [])
})

test('a crowd that waits for other keys does not keep a set from the key that they share', async () => {
  const engine = await open()
  const [stuck, mine] = await Promise.all(['stuck', 'mine'].map((key) => engine.locks.acquire(key)))
  const crowd = waitForAll(engine.locks, 40, (index) => ['bank', 'stuck', `account:${index}`])
  const last = engine.locks.run(['bank', 'mine'], () => {})
  await engine.locks.run('other', () => {})
  await mine.release()
  await last
  await stuck.release()
  await crowd
})

test('the list of waiters agrees with an array', () => {
  const [rng, list, model] = [random(1), new WaitList(), []]
  for (let step = 0; step < 2000; step++) {
    if (model.length === 0 || rng.int(2) === 0) {
      const waiter = { ttlMs: rng.int(5), cancelled: 0 }
      model.push(waiter)
      list.add(waiter, { cancel: () => waiter.cancelled++ })
    } else {
      const [waiter] = model.splice(rng.int(model.length), 1)
      assert.deepEqual([list.delete(waiter), list.delete(waiter), waiter.cancelled], [true, false, 1])
    }
    assert.ok(list.first === model[0] && [...list].length === model.length)
    assert.ok([...list].every((waiter, index) => waiter === model[index]))
    assert.equal(
      list.hasTtlAbove(3),
      model.some(({ ttlMs }) => ttlMs > 3),
    )
  }
})

test.run()
