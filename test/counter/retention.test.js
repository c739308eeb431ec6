import assert from 'node:assert/strict'
import { eventually } from '../support/expect.js'
import { onEachStore } from '../support/stores.js'

const MINUTE = 60_000
const HOUR = 60 * MINUTE
const DAY = 24 * HOUR

const startOf = (length) => Math.floor(Date.now() / length) * length
const recordAt = (counter, at) => counter.record({ id: 1, eventId: `${at}`, at }, { backfill: true })

const define = (test) => {
  test('history that nobody writes to leaves Redis when its last bucket expires', async ({ open, client, prefix }) => {
    const engine = open()
    await engine.ready()
    const ended = startOf(MINUTE)
    const visits = engine.counter('visits', { rollup: { minute: Date.now() - ended + 2000 } })
    await recordAt(visits, ended - 1)
    const steps = async () => (await client.keys(`${prefix}*:visits:0:1`)).map((key) => key.split(':').at(-4)).sort()
    assert.deepEqual(await steps(), ['days', 'hours', 'minutes'])
    await eventually(async () => assert.deepEqual(await steps(), ['days', 'hours']))
  })

  test('history that is written to sheds its expired buckets', async ({ open, client, prefix }) => {
    const now = startOf(MINUTE)
    // A process with a longer retention stands in for the passing of time.
    const first = open()
    const earlier = first.counter('visits', { rollup: { minute: '10h' } })
    for (const ago of [5 * HOUR, 2 * HOUR, 10 * MINUTE]) await recordAt(earlier, now - ago)
    // Stated before the longer one, this retention would seem to have been raised.
    const later = open().counter('visits', { rollup: { minute: '1h' } })
    await first.close()
    await later.shortenRetention()
    await recordAt(later, now)
    const [minutes] = await client.keys(`${prefix}*:minutes:*`)
    assert.deepEqual((await client.hkeys(minutes)).sort(), [`${now / MINUTE - 10}`, `${now / MINUTE}`, 'trimmed'])
    assert.equal(await later.sum(1, { from: startOf(DAY) - 2 * DAY, to: startOf(DAY) + DAY }), 4)
  })

  test('the board of a window expires 2 or 35 days after it, and a late event does not revive it', async ({
    open,
    client,
    prefix,
  }) => {
    const engine = open()
    const likes = engine.counter('likes', { leaderboard: { windows: ['hour', 'day'] } })
    const [hour, day] = [startOf(HOUR), startOf(HOUR) - (startOf(HOUR) % DAY)]
    await Promise.all([recordAt(likes, hour), recordAt(likes, hour - 40 * DAY)])
    await engine.flush()
    await likes.top(1)
    const boards = (await client.keys(`${prefix}*:board:*`)).filter((key) => !key.endsWith(':state')).sort()
    assert.deepEqual(await Promise.all(boards.map((key) => client.pexpiretime(key))), [
      -1,
      day + 36 * DAY,
      hour + HOUR + 2 * DAY,
    ])
  })

  test('remembered events leave Redis after their window', async ({ open, client, prefix }) => {
    const likes = open().counter('likes', { dedupeWindow: 100 })
    await Promise.all(Array.from({ length: 100 }, (_, i) => likes.record({ id: i, eventId: 'e' })))
    const sets = async () => (await client.keys(`${prefix}*:events:*`)).length
    assert.ok((await sets()) > 0)
    await eventually(async () => (await sets()) === 0, { timeoutMs: 20_000, intervalMs: 100 })
  })

  test('raising dedupeWindow, or lowering it, forgets no event early', async ({ open }) => {
    const outcomes = []
    for (const dedupeWindow of ['1m', '7d', '1s']) {
      outcomes.push(await open().counter('likes', { dedupeWindow }).record({ id: 1, eventId: 'e' }))
    }
    assert.deepEqual(outcomes, ['counted', 'duplicate', 'duplicate'])
  })

  test('a query of 30 days reads 30 buckets, and a few more for ragged ends', async ({ open, client }) => {
    const visits = open().counter('visits', { rollup: { minute: '40d' } })
    const first = startOf(DAY) - 30 * DAY
    await Promise.all(Array.from({ length: 30 }, (_, day) => recordAt(visits, first + day * DAY + HOUR)))
    const monitor = await client.monitor()
    let commands = []
    monitor.on('monitor', (_, words) => commands.push(words))
    const bucketsRead = async (query) => {
      commands = []
      await query
      await client.echo('done')
      await eventually(() => commands.some((words) => words[1] === 'done'))
      return commands.filter(([name]) => name === 'HMGET').reduce((sum, words) => sum + words.length - 2, 0)
    }
    const range = { from: first, to: first + 30 * DAY }
    assert.equal(await bucketsRead(visits.sum(1, range).then((sum) => assert.equal(sum, 30))), 30)
    assert.equal(await bucketsRead(visits.series(1, { ...range, step: 'day' })), 30)
    assert.equal(await bucketsRead(visits.sum(1, { from: first - HOUR - MINUTE, to: range.to + 2 * MINUTE })), 34)
    monitor.disconnect()
  })
}

onEachStore('what stays in Redis', define, ['redis'])
