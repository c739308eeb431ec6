import { createTestEngine } from 'hotlane/testing'
import { defer } from '../support/suite.js'

/** A test engine whose time passes only by `advance`, so that seconds can be compared exactly. */
export function stillEngine() {
  const { now } = Date
  const stopped = now()
  Date.now = () => stopped
  defer(() => void (Date.now = now))
  const engine = createTestEngine()
  defer(() => engine.close())
  return engine
}
