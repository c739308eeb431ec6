// A process of the lock chaos run: it reads a number, and writes back one more, under a lock.
import { createEngine } from 'hotlane'
import { Redis } from 'ioredis'
import { random } from '../../support/random.js'

const { seed, nodes, resource: url, keys, ttlMs } = JSON.parse(process.argv[2])
const CONTENDERS = 3
const EXPECTED = ['LOCK_BUSY', 'LOCK_LOST', 'NO_QUORUM']

const chance = random(seed)
const engine = createEngine({ locks: { nodes, nodeTimeout: ttlMs / 4, restartGuard: ttlMs } }).on('error', () => {})
const resource = new Redis(url)

// The resource remembers the highest token that has read it, and lets only that one write.
resource.defineCommand('read', {
  numberOfKeys: 1,
  lua: `local highest = tonumber(redis.call('HGET', KEYS[1], 'fence') or 0)
        if tonumber(ARGV[1]) == highest then return 'repeated' elseif tonumber(ARGV[1]) < highest then return 'stale' end
        redis.call('HSET', KEYS[1], 'fence', ARGV[1])
        return tonumber(redis.call('HGET', KEYS[1], 'value') or 0)`,
})
resource.defineCommand('write', {
  numberOfKeys: 1,
  lua: `if redis.call('HGET', KEYS[1], 'fence') ~= ARGV[1] then return 'stale' end
        redis.call('HSET', KEYS[1], 'value', ARGV[2])
        return redis.call('HINCRBY', KEYS[1], 'writes', 1)`,
})

const figures = { updates: 0, fencedOff: 0, LOCK_BUSY: 0, LOCK_LOST: 0, NO_QUORUM: 0 }
let pauseWanted = false
let running = true
let resume
let toldAt = 0
process.on('message', (message) => {
  if (message === 'pause') pauseWanted = true
  else if (message === 'resume') resume()
  else running = false
})

function accepted(reply, lock) {
  if (reply === 'repeated') throw new Error(`token ${lock.fence} was given out twice`)
  if (reply !== 'stale') return true
  if (lock.remaining() > 0) throw new Error(`token ${lock.fence} was overtaken while its lock was valid`)
  figures.fencedOff++
  return false
}

async function update(key, lock) {
  const value = await resource.read(key, lock.fence)
  if (!accepted(value, lock)) return
  if (pauseWanted) {
    pauseWanted = false
    process.send('pausing')
    await new Promise((resolve) => (resume = resolve))
  }
  if (accepted(await resource.write(key, lock.fence, value + 1), lock)) figures.updates++
}

async function contend() {
  while (running) {
    const wanted = [...new Set([chance.pick(keys), ...(chance() < 0.1 ? [chance.pick(keys)] : [])])]
    try {
      await engine.locks.run(wanted, (lock) => Promise.all(wanted.map((key) => update(key, lock))), { ttl: ttlMs })
    } catch (error) {
      if (!EXPECTED.includes(error.code) || error.cause) throw error
      figures[error.code]++
    }
    if (performance.now() - toldAt < 500) continue
    toldAt = performance.now()
    process.send({ holds: (await engine.stats()).locks.acquired })
  }
}

await Promise.all(Array.from({ length: CONTENDERS }, contend))
const { acquired, writeBacks } = (await engine.stats()).locks
await engine.close()
process.send({ holds: acquired, figures: { ...figures, writeBacks } }, () => process.exit())
