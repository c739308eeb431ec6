import assert from 'node:assert/strict'
import { startSource } from '../support/child.js'
import { onEachStore } from '../support/stores.js'

/** Runs `body` in one process for each of `roles`, all at once, and resolves to what each returned. */
async function inProcesses({ target, prefix }, roles, body) {
  const children = roles.map((role) =>
    startSource(`
      import { once } from 'node:events'
      import { createEngine } from 'hotlane'
      const engine = createEngine(${JSON.stringify({ redis: target, prefix, flushInterval: 2, timeout: '2m' })})
      const role = ${JSON.stringify(role)}
      await engine.ready()
      process.send('ready')
      await once(process, 'message')
      const result = await (async () => { ${body} })()
      await engine.close()
      process.send(result, () => process.exit())`),
  )
  for (const child of children) await child.message()
  for (const child of children) child.send('go')
  return Promise.all(children.map((child) => child.message()))
}

/** Thousands of round trips among up to seven processes take this long only if they have stopped. */
const TIMEOUT = { timeoutMs: 240_000 }

const define = (test) => {
  test(
    '3,000 buyers in three processes get exactly 1,000 seats, each a different one',
    async (store) => {
      const body = `
      const sold = engine.counter('sold')
      const buy = async () => {
        const seats = []
        for (let i = 0; i < 50; i++) {
          const { applied, value } = await sold.tryIncr('concert', 1, { max: 1000 })
          if (applied) seats.push(value)
        }
        return seats
      }
      return Promise.all(Array.from({ length: 20 }, buy))`
      const seats = (await inProcesses(store, [1, 2, 3], body)).flat(2).sort((a, b) => a - b)
      assert.deepEqual(
        seats,
        Array.from({ length: 1000 }, (_, i) => i + 1),
      )
      assert.equal(await store.client.get(`${store.prefix}sold:concert`), '1000')
    },
    TIMEOUT,
  )

  test(
    'with 1, 32, 4 and 1 shards at once, no total falls and each event counts once',
    async (store) => {
      const body = `
      const likes = engine.counter('likes', { shards: role, leaderboard: true })
      let [last, counted] = [0, 0]
      for (let i = 0; i < 60; i++) {
        likes.incr('post', 10)
        if ((await likes.record({ id: 'post', eventId: 'e' + i })) === 'counted') counted++
        const total = await (i % 2 ? likes.get('post') : likes.incrNow('post', 0))
        if (total < last + 10) throw new Error(total + ' after ' + last)
        last = total
      }
      return counted`
      const counted = await inProcesses(store, [1, 32, 4, 1], body)
      assert.equal(
        counted.reduce((a, b) => a + b),
        60,
      )
      const likes = store.open({ timeout: '2m' }).counter('likes', { leaderboard: true })
      assert.deepEqual([await likes.get('post'), await likes.top(1)], [2460, [{ id: 'post', count: 2460 }]])
    },
    TIMEOUT,
  )
}

onEachStore('several processes', define, ['redis', 'cluster'])
