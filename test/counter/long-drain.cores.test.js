// The counter service in this thread, on a clock by which each step of a drain takes STEP_MS.
import assert from 'node:assert/strict'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { CounterClient } from '../../dist/counter/app/client.js'
import { CounterService } from '../../dist/counter/service/service.js'
import { MemoryCounterStore } from '../../dist/counter/stores/memory/store.js'
import { allocateMemory } from '../../dist/engine/app/clients.js'
import { checkSettings } from '../../dist/engine/app/options.js'
import { SteppedClock } from '../../dist/testing/stepped-clock.js'
import { suite } from '../support/suite.js'

const STEP_MS = 5
const IDS = Array.from({ length: 20_000 }, (_, id) => id)

class SlowClock extends SteppedClock {
  async inSlices(steps) {
    while (!steps.next().done) {
      this.leapTo(this.now() + STEP_MS)
      await nextTurn()
    }
  }
}

/** Counts 1 for each id. `sent` has, for each batch, how many ids had been drained when it reached the store. */
function start() {
  const clock = new SlowClock({ now: 0, date: 0 })
  const context = { clock, prefix: '', timeoutMs: 60_000, report: assert.ifError }
  const { memory } = allocateMemory(checkSettings({ core: 'ts' }), 'writer', clock)
  const store = new MemoryCounterStore(context)
  const [sent, apply] = [[], store.apply.bind(store)]
  let drained = 0
  store.apply = (...args) => (sent.push(drained), apply(...args))
  const service = new CounterService(context, store, memory.counter, 60_000, () => drained++)
  const client = new CounterClient(
    { ...context, seat: 1, control: { wake() {} }, port: { open() {} }, direct: { toRedis() {} } },
    memory.counter,
  )
  client.counter('likes').incrMany(IDS)
  const totals = async () => new Set(await store.values(IDS.map((id) => `likes:${id}`)))
  return { clock, service, sent, totals }
}

const test = suite('a long drain')

test('an awaited flush sends counts while it goes on, each of them once', async () => {
  const { service, sent, totals } = start()
  await service.calls.flush()
  assert.ok(sent[0] < IDS.length / 4, `the first batch left after ${sent[0]} ids`)
  assert.ok(new Set(sent).size > 4, `batches left after ${sent.join(', ')} ids`)
  assert.deepEqual(await totals(), new Set(['1']))
})

test('one that no flush awaits sends nothing', async () => {
  const { service, sent } = start()
  await service.drain()
  assert.deepEqual(sent, [])
})

test('any number of flushes share one timer, which ends with the drain', async () => {
  const { clock, service, totals } = start()
  const repeating = () => [...clock.timers].filter(({ isChore }) => isChore).length
  const idle = repeating()
  const flushes = Array.from({ length: 1000 }, () => service.calls.flush())
  await nextTurn()
  flushes.push(service.calls.flush())
  await nextTurn()
  assert.equal(repeating(), idle + 1)
  await Promise.all(flushes)
  assert.deepEqual(await totals(), new Set(['1']))
  assert.equal(repeating(), idle)
})

test.run()
