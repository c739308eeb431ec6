// Sends the same seeded requests to a host with hotlane's store and to the same host with its usual Redis store.
// Each of two processes serves both, for every set of options.
import assert from 'node:assert/strict'
import { startScript } from '../../support/child.js'
import { eventually } from '../../support/expect.js'
import { random } from '../../support/random.js'
import { startRedis } from '../../support/redis.js'
import { defer, suite } from '../../support/suite.js'

export const STORES = ['hotlane', 'usual']
export const PATIENT = { timeoutMs: 60_000 }
export const SEED = Number(process.env.SEED ?? 1)
/** Too few for a key to turn hot in a process however fast they come, since a hot key's counts are estimates. */
const REQUESTS_PER_USER = 10

/** A suite whose context has `ask(process, message)`, and `hello`: what each process said once it was ready. */
export function inTwoProcesses(title, script) {
  const test = suite(title, { timeoutMs: 120_000 })
  test.before(async (context) => {
    const redis = await startRedis()
    const args = [redis.url, Date.now()]
    const children = [0, 1].map(() => startScript(new URL(script, import.meta.url), { args }))
    defer(() => Promise.all([redis, ...children].map((each) => each.kill())))
    context.hello = await Promise.all(children.map((child) => child.message()))
    context.children = children
    context.ask = (index, message) => (children[index].send(message), children[index].message())
  })
  test.after.each(({ children }) => {
    const printed = children.map(({ stderr }) => stderr).join('')
    for (const child of children) child.stderr = ''
    // A window of 0 is warned of on purpose.
    assert.equal(printed.replace(/.*(window of 0 ms|--trace-warnings).*\n/g, ''), '')
  })
  return test
}

/** Every long window is a whole number of hours, so rounding to quarters hides how long the test has taken. */
const hoursOf = (seconds) => `${Math.abs(Math.round(seconds / 900)) / 4} h`

function roundTimes(name, value) {
  if (!/reset|retry-after/.test(name)) return value.replace(/\b(t|reset)=(\d+)/g, (_, key, t) => `${key}=${hoursOf(t)}`)
  const isDate = name.includes('reset') && value > 1e9
  return hoursOf(isDate ? value - Date.now() / 1000 : value)
}

/** Resolves once the process has also done what follows a response, such as taking a hit back. */
export async function request({ hello, ask }, store, { on = 0, path, method, ...headers }) {
  const response = await fetch(hello[on][store] + path, { method, headers })
  const body = await response.text()
  await ask(on, 'settle')
  const shown = [...response.headers].filter(([name]) => /ratelimit|retry-after|^x-seen/.test(name))
  const { status } = response
  return { status, body, ...Object.fromEntries(shown.map(([name, value]) => [name, roundTimes(name, value)])) }
}

export async function statusesOf(context, store, requests) {
  const statuses = []
  for (const each of requests) statuses.push((await request(context, store, each)).status)
  return statuses
}

/**
 * One test for each set of options. `draw(next, name)` makes the rest of a request. A set must meet a denial, or
 * whatever else its `shows` accepts, so that two stores cannot agree by both limiting nothing.
 */
export function compareEach(test, sets, draw) {
  for (const [index, [name, { shows = ({ status }) => status === 429 }]] of Object.entries(sets).entries()) {
    test(`the same answers with ${name}`, async (context) => {
      const next = random(SEED * 1000 + index)
      const users = ['ann', 'bob'].flatMap((user) => Array(REQUESTS_PER_USER).fill(user))
      const history = []
      while (users.length > 0) {
        const [user] = users.splice(next.int(users.length), 1)
        const sent = { on: next.int(2), path: `/${name}`, user: `${user}-${name}`, ...draw(next, name, user) }
        const [ours, usual] = await Promise.all(STORES.map((store) => request(context, store, sent)))
        history.push(usual)
        assert.deepEqual({ step: history.length, sent, ...ours }, { step: history.length, sent, ...usual })
      }
      assert.ok(history.some(shows), 'the requests never reached the limit')
    })
  }
}

/** For a short window: each store comes to refuse a user, and then to treat the user as new. */
export async function endsItsWindow(context, path, isLimited, isFresh) {
  for (const store of STORES) {
    const send = (on) => request(context, store, { on, path, user: 'short' })
    await eventually(async () => (await Promise.all([send(0), send(1)])).some(isLimited), PATIENT)
    await eventually(async () => isFresh(await send(1)), { ...PATIENT, intervalMs: 100 })
  }
}
