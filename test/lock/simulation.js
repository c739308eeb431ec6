// Clients and nodes on a simulated clock and network. The attempts, the quorum and the nodes' tables are the product's.
import { LockAttempt } from '../../dist/lock/shared/attempt.js'
import { Quorum } from '../../dist/lock/shared/quorum.js'
import { FENCE_TICK_US } from '../../dist/lock/stores/store.js'
import { LockTable } from '../../dist/lock/stores/table.js'
import { random } from '../support/random.js'

export const EPOCH_MS = 1.8e12
export const TTL_MS = 40
const SKEW_MS = 3
const DRIFT = 0.01
const CLIENTS = 4
export const RUN_MS = 600
const KEY_SETS = [['a'], ['a'], ['a'], ['b'], ['a', 'b']]

class Timeline {
  #time = 0
  /** Latest first. */
  #events = []

  now = () => this.#time

  after = (delayMs, action) => {
    const event = { at: this.#time + delayMs, action }
    this.#events.splice(this.#events.findLastIndex(({ at }) => at > event.at) + 1, 0, event)
    return { cancel: () => (event.action = undefined) }
  }

  run() {
    for (let event; (event = this.#events.pop());) {
      this.#time = event.at
      event.action?.()
    }
  }
}

/** Three to five nodes, the network to them, and the time. `onWake` may be set to hear their wake-ups. */
export function createWorld(seed, lossRate, Table = LockTable) {
  const chance = random(seed)
  const timeline = new Timeline()
  const { now, after } = timeline
  const latency = () => (chance() < 0.03 ? chance() * 1.5 * TTL_MS : chance() ** 3 * 4)
  const repeat = (pauseMs, action) =>
    after(chance() * pauseMs, () => now() < RUN_MS && (action(), repeat(pauseMs, action)))
  const newTable = () => new Table(FENCE_TICK_US, (id) => after(latency(), () => world.onWake?.(id)))

  const servers = Array.from({ length: chance.pick([3, 4, 5, 5]) }, () => {
    const skewMs = chance.pick([0, 0, chance() * SKEW_MS])
    return { table: newTable(), backAt: 0, time: () => EPOCH_MS + now() + skewMs }
  })

  /** Requests overtake each other; a node's replies keep the order in which it gave them, as on one socket. */
  function connect(server) {
    let lastReplyAt = 0
    const send = (request, answer) =>
      after(latency(), () => {
        const lost = chance() < lossRate || now() < server.backAt
        const vote = lost ? undefined : server.table.apply(request, server.time())
        lastReplyAt = Math.max(lastReplyAt, now() + latency()) + 1e-6
        if (vote !== undefined && chance() >= lossRate) after(lastReplyAt - now(), () => answer(vote))
        else if (chance() < 0.5) after(lastReplyAt - now(), () => answer(new Error('cut')))
      })
    return { obstacle: () => undefined, send }
  }

  /** A client's clock runs slow or fast, within the allowance. */
  function newClock() {
    const rate = 1 + (chance() * 2 - 1) * DRIFT
    return { rate, now: () => now() * rate, after: (delayMs, action) => after(delayMs / rate, action) }
  }

  const newQuorum = (clock) =>
    new Quorum(servers.map(connect), { driftFactor: DRIFT, nodeTimeoutMs: 1.2 * TTL_MS }, clock)
  const wipe = (server, outageMs) => Object.assign(server, { table: newTable(), backAt: now() + outageMs })
  const world = { chance, timeline, repeat, servers, newClock, newQuorum, wipe }
  return world
}

/**
 * Returns the holds that clients believed they had, in order of winning, and the keys left on the nodes.
 *
 * - `lossRate`: the share of requests, and of replies, that never arrive
 * - `outageMs`: nodes are wiped, and stay away this long
 * - `earlyExpiry`: keys vanish before their time, as after a jump of a node's clock
 * - `parts`: stand-ins for `LockAttempt` and `LockTable`
 */
export function simulate(seed, { lossRate = 0.03, outageMs, earlyExpiry, ttlMs = TTL_MS, parts } = {}) {
  const product = { LockAttempt, LockTable, ...parts }
  const { chance, timeline, repeat, servers, newClock, newQuorum, wipe } = createWorld(
    seed,
    lossRate,
    product.LockTable,
  )
  const { now, after } = timeline
  const holds = []
  let attempts = 0

  function startClient(id) {
    const clock = newClock()
    const { rate } = clock
    const quorum = newQuorum(clock)
    const again = () => now() < RUN_MS && after(chance() * 4, attempt)

    function attempt() {
      const keys = chance.pick(KEY_SETS)
      const askedAt = now()
      const claim = new product.LockAttempt(quorum, keys, `value-${++attempts}`, { id, ticket: 0, insists: false })
      claim.acquire(ttlMs, (failure) => {
        if (failure) return again()
        const { fence, wroteBack } = claim
        const hold = { keys, fence, wroteBack, askedAt, from: now(), to: claim.validUntil / rate, extensions: 0 }
        holds.push(hold)
        work(claim, hold)
      })
    }

    function work(claim, hold) {
      const dice = chance()
      // A few are paused past their ttl.
      after(dice < 0.03 ? 1.5 * TTL_MS : dice < 0.15 ? chance() * TTL_MS : chance(), () => {
        if (chance() < 0.25) {
          claim.extend(ttlMs, ({ kind }) => {
            if (kind !== 'extended') return
            hold.to = claim.validUntil / rate
            hold.extensions++
          })
          return work(claim, hold)
        }
        hold.to = Math.min(hold.to, now())
        claim.release(true, again)
      })
    }
    again()
  }

  for (let client = 0; client < CLIENTS; client++) startClient(`client:${client}`)
  if (outageMs !== undefined) repeat(150, () => wipe(chance.pick(servers), outageMs))
  if (earlyExpiry) {
    repeat(1, () => {
      const { table, time } = chance.pick(servers)
      const keys = [chance.pick(['a', 'b'])]
      table.apply({ op: 'release', keys, value: table.holder(keys[0], time()), id: '', leave: false }, time())
    })
  }
  timeline.run()
  const leftOver = servers.flatMap(({ table, time }) => ['a', 'b'].flatMap((key) => table.holder(key, time()) ?? []))
  return { holds, leftOver }
}

/** Outages that the guarantees assume: for exclusion longer than a ttl, for tokens longer than skew and a tick. */
export const OUTAGE_MS = { exclusion: TTL_MS, tokens: SKEW_MS + FENCE_TICK_US / 1000 + 0.1 }

/** The pairs of holds that share a key and break `rule`, which is given the earlier winner first. */
export function violations(holds, rule) {
  return holds.flatMap((later, index) =>
    holds
      .slice(0, index)
      .filter((earlier) => earlier.keys.some((key) => later.keys.includes(key)) && !rule(earlier, later))
      .map((earlier) => [earlier, later]),
  )
}
