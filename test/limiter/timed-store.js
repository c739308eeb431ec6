// Redis stores on a real server whose TIME the test sets. `time.now` must be in the future, or Redis would expire the keys.
// Each is a function that applies one step, by default a take of 1, and resolves to its outcome.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { systemClock } from '../../dist/base/clock.js'
import { Kind } from '../../dist/limiter/shared/step.js'
import { calendarWindow } from '../../dist/limiter/shared/windows.js'
import { RedisLimiterStore } from '../../dist/limiter/stores/redis/store.js'
import { Script } from '../../dist/redis/script.js'

const RELEASE_1_1 = new Script(readFileSync(new URL('format-1.lua', import.meta.url), 'utf8'))

const withDefaults = (step) => ({ kind: Kind.TAKE, id: 'a', limit: step.rule.limit, units: 1, ...step })

/** The time is an argument, so that Redis compiles it only once. */
function runAt(client, now, { script, args }) {
  const source = script.source.replace("redis.call('TIME')", '{ 0, ARGV[2] * 1000 }')
  assert.notEqual(source, script.source)
  return client.evalBuffer(source, ...args, now)
}

/** Each script is run `sends` times. */
export function open({ client }, time, { skewMs = 0, sends = 1, random = Math.random } = {}) {
  async function send(_, request) {
    for (let sent = 1; sent < sends; sent++) await runAt(client, time.now, request)
    return runAt(client, time.now, request)
  }
  const clock = Object.assign(Object.create(systemClock), { date: () => time.now + skewMs, random })
  const store = new RedisLimiterStore({ clock, prefix: 'p:', timeoutMs: 60_000 }, { send })
  return (step) =>
    new Promise((resolve, reject) => {
      const done = (result) => (result instanceof Error ? reject(result) : resolve(result))
      store.apply({ ...withDefaults(step), done })
    })
}

let serial = 0

export function openRelease11({ client }, time) {
  return async (step) => {
    const { kind, rule, id, limit, units, renewal } = withDefaults(step)
    const { from, to } = rule.resets ? calendarWindow({ rule }, time.now) : { from: 0, to: 0 }
    const numbers = [++serial, kind, limit, units, rule.perMs, rule.burst, from, to, ...Object.values(renewal ?? {})]
    const keys = ['p:old-receipt', `p:hl:r1:${rule.burst ? 'bucket' : 'window'}:${rule.name}:${id}`]
    const request = RELEASE_1_1.request(keys, [Buffer.from(Float64Array.from(numbers).buffer)], true)
    const reply = await runAt(client, time.now, request)
    return { ok: reply.readDoubleLE(16) === 1, free: reply.readDoubleLE(32) }
  }
}
