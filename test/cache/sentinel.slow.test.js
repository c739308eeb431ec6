import assert from 'node:assert/strict'
import { startSource } from '../support/child.js'
import { started } from '../support/reach.js'
import { startSentinel } from '../support/sentinel.js'
import { defer, suite } from '../support/suite.js'

const test = suite('cache reads under Sentinel', { timeoutMs: 120_000 })

test("a thread's connection follows a failover, and keeps no process alive", async () => {
  const group = await started(startSentinel())
  const child = startSource(`
    import { once } from 'node:events'
    import { createEngine } from 'hotlane'
    const engine = createEngine({ redis: ${JSON.stringify(group.target)}, timeout: '1m' })
    const cache = engine.cache('c', { local: false })
    const reads = async (value) => { while ((await cache.get('k')) !== value) await cache.set('k', value).catch(() => {}) }
    await reads('first')
    process.send('read')
    await once(process, 'message')
    await reads('second')
    process.disconnect()`)
  defer(() => child.kill())
  await child.message()
  await group.failover({ kill: true })
  child.send('go')
  assert.equal((await child.exited).status, 0, child.stderr)
})

test.run()
