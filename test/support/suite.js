// uvu, with the ways in which it passes silently closed: a hook that throws, a thrown value that is no
// Error, a forgotten run(), a file without tests, an early exit and a test that never ends all fail.
//
//   const test = suite('flush')
//   test.before(async (context) => { context.redis = await startRedis() })
//   test('a count reaches Redis', async ({ redis }) => { ... }, { timeoutMs: 60_000 })
//   test.run()
//
// `node FILE` runs one file; ONLY=text runs just the tests whose titles contain the text.
import { createRequire } from 'node:module'
import { pathToFileURL } from 'node:url'
import { inspect } from 'node:util'

// uvu reads these as it loads, and then leaves starting the run to this file.
globalThis.UVU_DEFER = 1
globalThis.UVU_QUEUE = [[null]]
const uvu = createRequire(import.meta.url)('uvu')

const DEFAULT_TIMEOUT_MS = 30_000
const unstarted = new Map()
const tally = { passed: 0, failed: 0 }
/** Cleanups of the file, then of the running suite, then of the running test. */
const scopes = [[]]

/** Runs `cleanup` when the current test ends, last deferred first. In a `before` hook: when the suite ends. */
export function defer(cleanup) {
  scopes.at(-1).push(cleanup)
}

export function suite(name, { timeoutMs: suiteTimeoutMs = DEFAULT_TIMEOUT_MS } = {}) {
  const inner = uvu.suite(name)
  const hooks = { before: [], after: [], beforeEach: [], afterEach: [] }
  const guard = (step, context, timeoutMs = suiteTimeoutMs) => settle(() => step(context), timeoutMs)
  let setupError

  /** Runs every step, whatever the earlier ones did, and returns their errors. */
  async function leaveScope(afterHooks, context) {
    const errors = []
    for (const hook of afterHooks) errors.push(await guard(hook, context))
    for (const cleanup of scopes.pop().reverse()) errors.push(await guard(cleanup))
    return errors.filter(Boolean)
  }

  function test(title, body, { timeoutMs } = {}) {
    if (process.env.ONLY && !`${name} ${title}`.includes(process.env.ONLY)) return
    unstarted.set(inner, name)
    inner(title, async (context) => {
      scopes.push([])
      let error = setupError
      for (const hook of hooks.beforeEach) error ??= await guard(hook, context)
      error ??= await guard(body, context, timeoutMs)
      const [cleanupError] = await leaveScope(setupError ? [] : hooks.afterEach, context)
      error ??= cleanupError
      tally[error ? 'failed' : 'passed']++
      if (error) throw error
    })
  }
  inner.before(async (context) => {
    scopes.push([])
    for (const hook of hooks.before) setupError ??= await guard(hook, context)
  })
  inner.after(async (context) => {
    for (const error of await leaveScope(hooks.after, context)) report(`cleaning up after '${name}'`, error)
  })

  const register = (list) => (hook) => void list.push(hook)
  test.before = Object.assign(register(hooks.before), { each: register(hooks.beforeEach) })
  test.after = Object.assign(register(hooks.after), { each: register(hooks.afterEach) })
  test.run = () => {
    if (unstarted.delete(inner)) inner.run()
  }
  return test
}

/** Resolves to the Error that `step` failed with, if it did. */
async function settle(step, timeoutMs) {
  let timer
  const timeout = new Promise((_, reject) => {
    timer = setTimeout(() => reject(new Error(`timed out after ${timeoutMs} ms`)), timeoutMs)
  })
  try {
    await Promise.race([step(), timeout])
    return undefined
  } catch (thrown) {
    return printable(thrown)
  } finally {
    clearTimeout(timer)
  }
}

/** uvu prints only an Error's message and stack, and diffs every AssertionError again, which throws on a BigInt. */
function printable(thrown) {
  if (!(thrown instanceof Error)) return new Error(`threw ${inspect(thrown)}`)
  const cause = thrown.cause === undefined ? '' : `\n    caused by ${inspect(thrown.cause)}`
  const code = typeof thrown.code === 'string' && thrown.code !== 'ERR_ASSERTION' ? `${thrown.code}: ` : ''
  const frames = thrown.stack?.match(/\n\s+at .*/g) ?? []
  const error = new Error(code + thrown.message + cause)
  return Object.assign(error, { details: thrown.details, stack: `Error${frames.join('')}` })
}

function report(where, problem) {
  tally.failed++
  console.log(`\n  FAIL ${where}:`, problem)
}

async function main() {
  await import(pathToFileURL(process.argv[1]).href) // resolves once the test file has been evaluated
  for (const title of unstarted.values()) report(`suite '${title}'`, 'run() was never called after its last test')
  await uvu.exec()
  for (const cleanup of scopes[0].reverse()) {
    const error = await settle(cleanup, DEFAULT_TIMEOUT_MS)
    if (error) report('cleaning up', error)
  }
  if (tally.passed + tally.failed === 0) report(process.argv[1], 'no test ran')
  process.stdout.write(`${tally.passed} passed, ${tally.failed} failed\n`, () => process.exit(tally.failed ? 1 : 0))
}

// Through exit, so that servers and children are ended too.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))
void main()
