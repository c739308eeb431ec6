import { createTestEngine } from '../../dist/testing.js'
import { startScript } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { defer } from '../support/suite.js'

/** Engine options under which a busy machine does not pass for an outage. */
export const PATIENT = { timeout: '5m' }

/** A test engine whose clock starts at this time, and moves only by `advance`. */
export function engineAt(time) {
  const { now } = Date
  Date.now = () => Date.parse(time)
  const engine = createTestEngine()
  defer(() => engine.close().finally(() => (Date.now = now)))
  return engine
}

export const allowedOf = (decisions) => decisions.filter(({ allowed }) => allowed).length

export const takeMany = (limiter, id, count, options) =>
  Promise.all(Array.from({ length: count }, () => limiter.take(id, options)))

/** Takes until this thread decides from shared memory. Resolves to the units that this used. */
export async function heat(limiter, id, options) {
  let used = 0
  await eventually(async () => {
    used += allowedOf(await takeMany(limiter, id, 40, options))
    const decision = limiter.takeLocal(id, options)
    if (decision?.allowed) used++
    return decision !== undefined
  })
  return used
}

/** Another process with the limiter 'shared'. `call(method, ...args)` runs one of peer.js's methods there. */
export async function startPeer(engine, limiter, env) {
  const child = startScript(new URL('peer.js', import.meta.url), {
    args: [JSON.stringify([{ ...PATIENT, ...engine }, limiter])],
    env,
  })
  defer(() => child.kill())
  await child.message()
  return Object.assign(child, { call: (...call) => (child.send(call), child.message()) })
}

export async function commandCount(client) {
  return Number(/total_commands_processed:(\d+)/.exec(await client.info('stats'))[1])
}
