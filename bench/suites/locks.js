// Locks over five real nodes, beside node-redlock, its fork @sesamecare-oss/redlock, and redis-semaphore.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { startScript } from '../../test/support/child.js'
import { eventually } from '../../test/support/expect.js'
import { startProxy } from '../../test/support/proxy.js'
import { startRedis } from '../../test/support/redis.js'
import { levelOff, timeWarm } from '../warm.js'

const PROCESSES = 4
const CONTENDERS = 16
const WARM_UP_MS = 4000
const CONTENDED_MS = 3000
const SPELL_MS = 12_000
const KEYS = 64
const CYCLES = 20
const MIB = 2 ** 20

const PEERS = ['node-redlock', 'sesamecare redlock', 'redis-semaphore']
const TUNED = PEERS.map((peer) => `${peer} tuned`)
const PIPELINED = PEERS.map((peer) => `${peer} pipelined`)
const now = () => Number(process.hrtime.bigint()) / 1e6

async function fiveNodes(first) {
  const nodes = [first, ...(await Promise.all([1, 2, 3, 4].map(() => startRedis())))]
  return { nodes, urls: nodes.map(({ url }) => url) }
}

/** The addresses of proxies that delay each reply. */
async function behind(nodes, delayMs) {
  const proxies = await Promise.all(nodes.map(startProxy))
  for (const proxy of proxies) proxy.delay(delayMs)
  return proxies.map(({ url }) => url)
}

async function open(library, urls, options) {
  const { libraries } = await import('./locks/libraries.js')
  return libraries[library](urls, options)
}

/** The rate is that of owner changes. `fairness` is the fewest wins of a contender over the most. */
const contended =
  (library) =>
  async ({ redis }) => {
    const { urls } = await fiveNodes(redis)
    const script = new URL('locks/contenders.js', import.meta.url)
    const args = [library, CONTENDERS / PROCESSES, ...urls]
    const children = Array.from({ length: PROCESSES }, () => startScript(script, { args }))
    await Promise.all(children.map((child) => child.message()))
    for (const child of children) child.send('start')
    const start = now() + WARM_UP_MS
    await sleep(WARM_UP_MS + CONTENDED_MS)
    for (const child of children) child.send('report')
    const holds = (await Promise.all(children.map((child) => child.message())))
      .flat()
      .filter(({ from }) => from >= start && from < start + CONTENDED_MS)
      .sort((a, b) => a.from - b.from)
    assert.ok(
      holds.every(({ from }, index) => index === 0 || from >= holds[index - 1].to),
      'two holds overlapped',
    )
    const wins = new Map()
    for (const { owner } of holds) wins.set(owner, (wins.get(owner) ?? 0) + 1)
    const changes = holds.filter(({ owner }, index) => index > 0 && owner !== holds[index - 1].owner).length
    return {
      perSecond: (changes * 1000) / CONTENDED_MS,
      holdsPerSecond: Math.round((holds.length * 1000) / CONTENDED_MS),
      fairness: wins.size < CONTENDERS ? 0 : Math.min(...wins.values()) / Math.max(...wins.values()),
    }
  }

/** The floor for a lock that asks its nodes before each hold: the hold and one SET on each node, with no rival. */
async function bareVotes({ time, redis }) {
  const { nodes } = await fiveNodes(redis)
  async function change() {
    await sleep(1)
    await Promise.all(nodes.map(({ client }) => client.set('hot', 'owner')))
  }
  return timeWarm(time, change, { ops: 1 })
}

/** A loop in which each of `keys` keys is taken and released `CYCLES` times, all keys at once. */
function cycling(acquire, keys) {
  const names = Array.from({ length: keys }, (_, index) => `key:${index}`)
  const cycle = async (name) => {
    for (let round = 0; round < CYCLES; round++) await (await acquire(name)).release()
  }
  return () => Promise.all(names.map(cycle))
}

const allReleased = (nodes) =>
  eventually(async () => (await Promise.all(nodes.map(({ client }) => client.keys('*key:*')))).flat().length === 0)

const deletions = async ({ client }) => Number(/cmdstat_del:calls=(\d+)/.exec(await client.info('commandstats'))[1])

const uncontended =
  (library, keys, delayMs, count = 5) =>
  async ({ time, redis }) => {
    const { nodes, urls } = count === 1 ? { nodes: [redis], urls: [redis.url] } : await fiveNodes(redis)
    const loop = cycling(await open(library, delayMs ? await behind(nodes, delayMs) : urls), keys)
    async function verify(cycles) {
      await allReleased(nodes)
      const deleted = await Promise.all(nodes.map(deletions))
      assert.ok(
        deleted.reduce((sum, count) => sum + count) >= Math.ceil(count / 2) * cycles,
        'a majority released each lock',
      )
    }
    return timeWarm(time, loop, { ops: keys * CYCLES, verify, servers: nodes })
  }

/**
 * `slowdown` is the latency of a cycle over that before the freeze. Growth is that of the least resident memory in
 * each of two spells: garbage comes and goes by tens of MiB, while a queue raises the floor. A spell before them
 * lets V8 enlarge its young generation, which it does with healthy nodes too.
 */
async function twoFrozen({ time, redis }) {
  const { nodes, urls } = await fiveNodes(redis)
  // A long timeout, since dropping the frozen nodes' connections would hide a queue.
  const loop = cycling(await open('hotlane', urls, { timeout: '5m' }), 1)
  await levelOff(loop)
  const healthy = await time(loop, { ops: CYCLES })
  for (const node of nodes.slice(3)) node.freeze()
  const { perSecond } = await time(loop, { ops: CYCLES })
  async function leastMiB() {
    let least = Infinity
    for (const until = now() + SPELL_MS; now() < until; await loop()) least = Math.min(least, process.memoryUsage.rss())
    return least / MIB
  }
  await leastMiB()
  const [first, second] = [await leastMiB(), await leastMiB()]
  for (const node of nodes.slice(3)) node.thaw()
  await allReleased(nodes)
  return {
    perSecond,
    slowdown: healthy.perSecond / perSecond,
    growthMiBPerSecond: ((second - first) * 1000) / SPELL_MS,
  }
}

const each = (shape, libraries, measure) =>
  Object.fromEntries(['hotlane', ...libraries].map((library) => [`${shape}: ${library}`, measure(library)]))

export const cases = {
  ...each('contended', ['redis-semaphore', ...TUNED], contended),
  'contended: a hold and five bare SETs': bareVotes,
  ...each('64 keys', PIPELINED, (library) => uncontended(library, KEYS)),
  ...each('one key', [...PEERS, 'node-redlock on a thread'], (library) => uncontended(library, 1)),
  ...each('one node', ['node-redlock'], (library) => uncontended(library, 1, 0, 1)),
  ...each('1 ms away', ['node-redlock'], (library) => uncontended(library, 1, 1)),
  'two nodes frozen: hotlane': twoFrozen,
}

const among = (shape, libraries) => ({
  case: `${shape}: hotlane`,
  versus: libraries.map((library) => `${shape}: ${library}`),
})

export const targets = [
  { ...among('contended', TUNED), atLeast: 2.5 },
  { ...among('contended', TUNED), case: 'contended: a hold and five bare SETs' },
  { case: 'contended: hotlane', figure: 'fairness', atLeast: 0.334 },
  { ...among('64 keys', PIPELINED), atLeast: 1.5 },
  { ...among('one key', PEERS), atLeast: 1 },
  { ...among('one node', ['node-redlock']), atLeast: 0.9 },
  { case: 'one key: node-redlock on a thread', versus: 'one key: node-redlock' },
  among('1 ms away', ['node-redlock']),
  { case: 'two nodes frozen: hotlane', figure: 'slowdown', atMost: 1.5 },
  { case: 'two nodes frozen: hotlane', figure: 'growthMiBPerSecond', atMost: 1 },
]
