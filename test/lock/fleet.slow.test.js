// Permits, once and the docs' leader election among real processes, which die, as do their nodes.
import { readFileSync } from 'node:fs'
import * as assert from 'uvu/assert'
import { samplesOf } from '../docs/samples.js'
import { startSource, writeModule } from '../support/child.js'
import { eventually, rejects } from '../support/expect.js'
import { mostAtOnce } from '../support/holds.js'
import { defer, suite } from '../support/suite.js'
import { lockStats, newKey, open, over, startNodes } from './setups.js'

const test = suite('coordination in a fleet', { timeoutMs: 90_000 })
const LONG = { timeoutMs: 60_000 }

/** Processes with an `engine`. They have said 'ready' and wait for a message before they go on to `body`. */
async function startFleet(count, nodes, body) {
  const source = `
    import { once } from 'node:events'
    import { setTimeout as sleep } from 'node:timers/promises'
    import { createEngine } from 'hotlane'
    const engine = createEngine(${JSON.stringify(over(nodes, { nodeTimeout: '5s' }))}).on('error', () => {})
    const now = () => Number(process.hrtime.bigint()) / 1e6
    await engine.ready()
    process.send('ready')
    const [order] = await once(process, 'message')
    ${body}`
  const fleet = Array.from({ length: count }, () => startSource(source))
  defer(() => Promise.all(fleet.map((child) => child.kill())))
  await Promise.all(fleet.map((child) => child.message()))
  return fleet
}

test('permits: never more holders than permits, while two of five nodes and a holder are killed', async () => {
  const nodes = await startNodes(5)
  const fleet = await startFleet(
    4,
    nodes,
    `
    async function work(lock) {
      const from = now()
      if (order === 'hang') process.send(lock.permit)
      await sleep(order === 'hang' ? 1e6 : 3)
      const to = now()
      if (lock.remaining() > 0) process.send({ permit: lock.permit, fence: lock.fence, from, to })
    }
    const contend = async () => {
      for (;;) {
        const run = engine.locks.run('pool', work, { permits: 3, ttl: '2s' })
        await run.catch((error) => { if (!error.code) throw error })
      }
    }
    for (let caller = order === 'hang' ? 1 : 4; caller > 0; caller--) void contend()`,
  )
  const [doomed, ...rest] = fleet
  async function everyoneHolds() {
    const before = rest.map(({ messages }) => messages.length)
    await eventually(() => rest.every(({ messages }, index) => messages.length > before[index] + 25), LONG)
  }
  for (const child of rest) child.send('work')
  await everyoneHolds()
  await nodes[0].kill()
  doomed.send('hang')
  const orphan = await doomed.message()
  await everyoneHolds()
  await Promise.all([nodes[3].kill(), doomed.kill()])
  const killedAt = Number(process.hrtime.bigint()) / 1e6
  const holds = () => rest.flatMap(({ messages }) => messages).sort((a, b) => a.from - b.from)
  await eventually(() => holds().some(({ permit, from }) => permit === orphan && from > killedAt), LONG)
  await everyoneHolds()

  assert.is(mostAtOnce(holds()), 3)
  const last = []
  for (const hold of holds()) {
    const { to = 0, fence = 0 } = last[hold.permit] ?? {}
    assert.ok(hold.from >= to && hold.fence > fence)
    last[hold.permit] = hold
  }
  assert.is(last.length, 3)
})

test('once: ten replicas fire a tick, one takes over from the first when it dies, and latecomers skip it', async () => {
  const nodes = await startNodes(3)
  const fleet = await startFleet(
    10,
    nodes,
    `
    async function job() {
      process.send('started')
      if (order === 'hang') await sleep(1e6)
      return 'report'
    }
    process.send(await engine.locks.once('report:2026-12-01', job, { ttl: '2s' }))`,
  )
  const [first, waiters, latecomers] = [fleet[0], fleet.slice(1, 5), fleet.slice(5)]
  const resultOf = (child) => child.message((message) => message !== 'started')
  first.send('hang')
  await first.message()
  for (const child of waiters) child.send('work')
  await eventually(async () => (await nodes[0].client.hlen('hl:l1:queue:report:2026-12-01')) >= 4, LONG)
  await first.kill()
  const results = await Promise.all(waiters.map(resultOf))
  assert.equal(
    results.filter(({ ran }) => ran),
    [{ ran: true, value: 'report' }],
  )

  // The success outlives a node, and the process that stored it.
  await Promise.all([nodes[0].kill(), ...waiters.map((child) => child.kill())])
  for (const child of latecomers) {
    child.send('work')
    assert.equal(await resultOf(child), { ran: false })
  }
  assert.equal(
    fleet.flatMap(({ messages }) => messages),
    ['started'],
  )
})

test('once: a success that cannot be stored is an error that says so, and the work runs again', async () => {
  const [redis] = await startNodes(1)
  const { locks } = await open({ redis: redis.url, timeout: '2s' })
  const fill = () => redis.client.config('SET', 'maxmemory', 1)
  await rejects(locks.once('job', fill), 'NO_QUORUM', /'job' succeeded, but that could not be stored.*OOM/)
  await redis.client.config('SET', 'maxmemory', 0)
  assert.equal(await locks.once('job', () => 2), { ran: true, value: 2 })
})

test('permits: a key that holds data is refused, and too few nodes is NO_QUORUM', async () => {
  const [redis] = await startNodes(1)
  const engine = await open({ redis: redis.url })
  const take = (key) => engine.locks.acquire(key, { permits: 4, wait: 0 })
  await redis.client.multi().set('total', 7).hset('row', 'a', 1).exec()
  await rejects(take('total'), 'INVALID_ARGUMENT', 'holds a number that never expires')
  await rejects(take('row'), 'INVALID_ARGUMENT', 'WRONGTYPE')
  await redis.kill()
  await rejects(take(newKey()), 'NO_QUORUM', 'a vote needs 1 of 1')
  assert.is((await lockStats(engine)).waiting, 0)
})

test("the docs' leader is succeeded when it is paused, stopped or killed, and stands again after a loss", async () => {
  const page = readFileSync(new URL('../../docs/coordination.md', import.meta.url), 'utf8')
  const recipe = writeModule(samplesOf(page).find(({ file }) => file === 'leader.js').source)
  const fleet = await startFleet(
    3,
    await startNodes(3),
    `
    const { campaign } = await import(${JSON.stringify(recipe)})
    const stopping = new AbortController()
    process.once('message', () => stopping.abort())
    async function lead(signal, term) {
      process.send({ term })
      if (!signal.aborted) await once(signal, 'abort')
      process.send('stepped down')
    }
    await campaign(engine.locks, 'lock:leader', lead, { stop: stopping.signal, ttl: '2s' })
    process.send('retired')`,
  )
  const hasTerm = (message) => message.term !== undefined
  let lastTerm = 0
  async function nextLeader() {
    const leaders = () => fleet.filter(({ messages }) => messages.some(hasTerm))
    await eventually(() => leaders().length > 0, LONG)
    const [leader, ...rivals] = leaders()
    const { term } = await leader.message(hasTerm)
    assert.ok(rivals.length === 0 && term > lastTerm)
    lastTerm = term
    return leader
  }
  for (const child of fleet) child.send('stand')

  const paused = await nextLeader()
  paused.signal('SIGSTOP')
  const stopped = await nextLeader()
  paused.signal('SIGCONT')
  assert.is(await paused.message(), 'stepped down')
  stopped.send('stop')
  assert.equal([await stopped.message(), await stopped.message()], ['stepped down', 'retired'])
  const killed = await nextLeader()
  await killed.kill()
  assert.equal(new Set([stopped, killed, await nextLeader()]).size, 3)
})

test.run()
