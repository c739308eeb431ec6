// The Redis of a chaos run, and the harm that is done to it: a primary and a replica with append-only files,
// each behind a faulty network, under a Sentinel that fails over only when told to.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { writeModule } from '../../support/child.js'
import { eventually } from '../../support/expect.js'
import { startProxy } from '../../support/proxy.js'
import { startSentinel } from '../../support/sentinel.js'

export const PATIENCE = { timeoutMs: 60_000 }
// Redis writes before it replies, so the file outlives kill -9 without any fsync.
export const PERSISTENCE = ['--appendonly', 'yes', '--appendfsync', 'no']
const LOGIN = { username: 'writer', password: 'chaos' }
const ALL_RIGHTS = ['~*', '&*', '+@all']

/** Rules that take from the writers some command, or some of the keys, that their batches need. */
const WITHDRAWALS = {
  commands: ['time', 'incrby', 'hincrby', 'zincrby', 'hget', 'hset', 'pttl', 'pexpire', 'sadd', 'pfadd', 'evalsha'].map(
    (name) => [`-${name}`],
  ),
  keys: [
    ['~hl:*', '~own:*'],
    ['~hl:*', '~shared:*'],
    ['~hl:*', '~shared:*', '~own:*:[hfe]*', '~visitors:*', '~guests:*[02468]'],
    ['~own:*', '~shared:*', '~visitors:*', '~guests:*'],
  ].map((patterns) => ['resetkeys', ...patterns]),
}

/** A `module` target, which also gives the service thread its process's wrong clock. */
export function targetOf(...choices) {
  return {
    module: writeModule(`import '${new URL('clock.js', import.meta.url).href}'
    export default () => ${JSON.stringify(choices)}[process.pid % ${choices.length}]`),
  }
}

export async function startStore() {
  const user = ['--user', LOGIN.username, 'on', `>${LOGIN.password}`, ...ALL_RIGHTS]
  const group = await startSentinel({ downAfterMs: 600_000, args: [...PERSISTENCE, ...user] })
  return new Store(group, await Promise.all(group.nodes.map(startProxy)))
}

class Store {
  figures = {
    cutReplies: 0,
    freezes: 0,
    restarts: 0,
    failovers: 0,
    commandWithdrawals: 0,
    keyWithdrawals: 0,
    throttles: 0,
  }
  counters = { own: {}, shared: { shards: 4, rollup: true, leaderboard: { windows: ['minute'] } } }
  #group
  #proxies

  constructor(group, proxies) {
    this.#group = group
    this.#proxies = proxies
    this.primary = group.primary
    const place = ({ host, port }) => ({ host, port })
    const natMap = Object.fromEntries(group.nodes.map(({ address }, i) => [address, place(proxies[i])]))
    const options = { sentinels: group.sentinels.map(place), name: group.name, natMap, ...LOGIN }
    /** For the engine's options. */
    this.targets = { redis: targetOf({ options }) }
  }

  /** `attended` sees to it that somebody keeps writing until a promise resolves. `failOver` pauses the kills for one. */
  faults(chance, { attended, failOver }) {
    const withdraw = async (choices) => {
      for (let i = 0; i < 3; i++) await this.withdraw(chance.pick(choices), 300 + chance.int(700))
    }
    return {
      'cutting replies': () => attended(this.cutReplies(2 + chance.int(8))),
      'freezing Redis': () => this.freeze(100 + chance.int(1800)),
      'restarting Redis': () => this.restart(chance.int(800)),
      'failing over': () => failOver(200 + chance.int(500)),
      'withdrawing commands': () => withdraw(WITHDRAWALS.commands),
      'withdrawing keys': () => withdraw(WITHDRAWALS.keys),
      'throttling the link': () => this.throttle(chance.pick([8, 32, 125]) * 1000, 1000 + chance.int(2000)),
    }
  }

  async totals(counter, ids) {
    return (await this.primary.client.mget(ids.map((id) => `${counter}:${id}`))).map(Number)
  }

  get #replica() {
    return this.#group.nodes.find((node) => node !== this.primary)
  }

  async cutReplies(count, request = /"add"|"once"/) {
    const proxy = this.#proxies[this.#group.nodes.indexOf(this.primary)]
    for (let cut = 0; cut < count; cut++, this.figures.cutReplies++) {
      const idle = sleep(PATIENCE.timeoutMs, 'idle', { ref: false })
      assert.notEqual(await Promise.race([proxy.cutReply(request), idle]), 'idle', 'nobody sends batches')
    }
  }

  async freeze(ms) {
    this.figures.freezes++
    this.primary.freeze()
    await sleep(ms)
    this.primary.thaw()
  }

  /** Applies ACL `rules` to the writers for a while. */
  async withdraw(rules, ms) {
    const { client } = this.primary
    this.figures[rules.includes('resetkeys') ? 'keyWithdrawals' : 'commandWithdrawals']++
    await client.acl('SETUSER', LOGIN.username, ...rules)
    await sleep(ms)
    await client.acl('SETUSER', LOGIN.username, ...ALL_RIGHTS)
  }

  async throttle(bytesPerSecond, ms) {
    this.figures.throttles++
    for (const proxy of this.#proxies) proxy.throttle(bytesPerSecond)
    await sleep(ms)
    for (const proxy of this.#proxies) proxy.throttle(0)
  }

  async restart(ms) {
    this.figures.restarts++
    await this.primary.kill()
    await sleep(ms)
    await this.primary.start()
  }

  /** Resolves once the replica has all that the primary has now, in its file too. */
  async replicated() {
    const offsetOf = async ({ client }) => Number(/master_repl_offset:(\d+)/.exec(await client.info('replication'))[1])
    await eventually(async () => {
      const state = await this.#replica.client.info('replication', 'persistence')
      return state.includes('link_status:up') && !/aof_rewrite_(in_progress|scheduled):1/.test(state)
    }, PATIENCE)
    await this.#group.settled()
    const offset = await offsetOf(this.primary)
    await eventually(async () => (await offsetOf(this.#replica)) >= offset, PATIENCE)
  }

  /** The new primary lacks what the old one acknowledged in its last `ms`. */
  async failOver(ms) {
    this.figures.failovers++
    const [old, heir] = [this.primary, this.#replica]
    heir.freeze()
    await old.client.client('KILL', 'TYPE', 'replica')
    await sleep(ms)
    await old.kill()
    heir.thaw()
    this.primary = await this.#group.failover()
    await old.start(['--replicaof', heir.host, heir.port])
  }

  async stop() {
    await Promise.all([this.#group.stop(), ...this.#proxies.map((proxy) => proxy.stop())])
  }
}
