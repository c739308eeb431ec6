import assert from 'node:assert/strict'
import { once } from 'node:events'
import { runSource, writeModule } from '../support/child.js'
import { eventually, rejects, throws } from '../support/expect.js'
import { freePort } from '../support/ports.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'
import { startWorker, workerFile } from './threads.js'

const test = suite('the death of the service thread')

test('it closes the engine, fails open calls on every thread, and stops busy ones', async () => {
  const spawned = once(process, 'worker')
  const engine = openEngine({ redis: `127.0.0.1:${await freePort()}`, timeout: '1h' })
  const [service] = await spawned
  const likes = engine.counter('likes')
  const waiting = startWorker(
    workerFile(`
      const engine = attachEngine()
      const read = engine.counter('likes').get(1).catch((error) => error.code)
      parentPort.postMessage((await engine.stats()).connected)
      parentPort.postMessage(await read)`),
  )
  assert.equal(await waiting.next(), false)
  const busy = startWorker(
    workerFile(`
      const likes = attachEngine().counter('likes')
      parentPort.postMessage('counting')
      try { for (;;) likes.incr(1) } catch (error) { parentPort.postMessage(error.code) }`),
  )
  await busy.next()

  const read = rejects(likes.get(1), 'CLOSED', 'service thread died')
  await service.terminate()
  await read
  assert.deepEqual([await waiting.next(), await busy.next()], ['CLOSED', 'CLOSED'])
  throws(() => likes.incr(1), 'CLOSED')
  await eventually(() => assert.match(engine.errors.at(-1).message, /service thread died.*pending counts are lost/))
  await engine.close()
})

test('an uncaught error in it is a warning, and leaves the exit status alone', async () => {
  const module = writeModule(`export default () => new Promise(() => setImmediate(() => { throw new Error('boom') }))`)
  const { status, stdout, stderr } = await runSource(`
    import { createEngine } from 'hotlane'
    const engine = createEngine({ redis: { module: ${JSON.stringify(module)} }, shutdown: { timeout: '1h' } })
    console.log(await engine.flush().catch((error) => error.code))`)
  assert.deepEqual([status, stdout], [0, 'CLOSED\n'])
  assert.match(stderr, /service thread died: boom/)
})

test.run()
