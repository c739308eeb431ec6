import { createEngine } from '../../dist/index.js'

const [options, rule] = JSON.parse(process.argv[2])
const engine = createEngine(options)
const limiter = engine.limiter('shared', rule)

const methods = {
  take: (...args) => limiter.take(...args),

  /** Takes until it is denied, and resolves to how many it got. */
  async drain(id) {
    let admitted = 0
    while ((limiter.takeLocal(id) ?? (await limiter.take(id))).allowed) admitted++
    return admitted
  },

  /** Leases, and then ends in the given way with units in hand. It says how many it had used. */
  async leaseAndEnd(id, ending) {
    let used = 0
    for (; used < 500 || !limiter.takeLocal(id); used++) await limiter.take(id)
    process.stdout.write(`used ${used + 1}\n`)
    if (ending === 'close') await engine.close()
    if (ending === 'exit') process.exit(0)
    if (ending === 'close' || ending === 'kill') process.kill(process.pid, 'SIGKILL')
    return null
  },

  /** Leases, stops with all its threads, and takes as the very first thing when it is continued. */
  async leaseAndStop(id) {
    let before
    for (let take = 0; take < 5000 || !(before = limiter.takeLocal(id)); take++) await limiter.take(id)
    process.stdout.write(`stopping until ${before.resetAt}\n`)
    process.kill(process.pid, 'SIGSTOP')
    return { after: limiter.takeLocal(id) }
  },
}

process.on('message', async ([method, ...args]) => process.send(await methods[method](...args)))
await engine.ready()
process.send('ready')
