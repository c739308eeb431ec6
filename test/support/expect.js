// Assertions that uvu lacks.
import { AssertionError } from 'node:assert'
import { setTimeout as sleep } from 'node:timers/promises'
import { inspect } from 'node:util'

/** Repeats `check` until it neither throws nor returns false, and resolves to its result. */
export async function eventually(check, { timeoutMs = 10_000, intervalMs = 10 } = {}) {
  const deadline = performance.now() + timeoutMs
  const late = new Error(`still failing after ${timeoutMs} ms: ${check}`)
  for (;;) {
    try {
      const result = await check()
      if (result !== false) return result
    } catch (error) {
      late.cause = error
    }
    if (performance.now() > deadline) throw late
    await sleep(intervalMs)
  }
}

/** Asserts that a promise rejects with this error code and, if given, message. Resolves to the error. */
export async function rejects(promise, code, message) {
  let value
  try {
    value = await (typeof promise === 'function' ? promise() : promise)
  } catch (error) {
    return matching(error, code, message)
  }
  throw new AssertionError({ message: `expected ${code}, but it resolved to ${inspect(value)}` })
}

/** The synchronous twin of `rejects`. */
export function throws(action, code, message) {
  try {
    action()
  } catch (error) {
    return matching(error, code, message)
  }
  throw new AssertionError({ message: `expected ${code}, but nothing was thrown by ${action}` })
}

function matching(error, code, message = '') {
  const says = (text) => (typeof message === 'string' ? text.includes(message) : message.test(text))
  if (error instanceof Error && error.code === code && says(error.message)) return error
  throw new AssertionError({ message: `expected ${code} ${message}, but got ${inspect(error)}` })
}
