// What a meter takes and refuses, and where it shows. The test engine stands in for a database.
import assert from 'node:assert/strict'
import { tracingChannel } from 'node:diagnostics_channel'
import { createTestEngine } from 'hotlane/testing'
import { runScript, writeModule } from '../support/child.js'
import { rejects, throws } from '../support/expect.js'
import { freePort } from '../support/ports.js'
import { random } from '../support/random.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { AT, USAGE } from './scene.js'

const test = suite('the calls of a meter')
const KEY = { org_id: 7, model: 'large' }

function open(options) {
  const engine = createTestEngine({ flushInterval: '1h' })
  defer(() => engine.close())
  return { engine, usage: engine.meter('usage', { ...USAGE, ...options }) }
}

test('bad input gets an error that names the column, and nothing of it is counted', async () => {
  const { usage } = open()
  const good = { requests: 1 }
  const cases = [
    [{ org_id: 7 }, good, /key\.model: .*undefined/],
    [{ ...KEY, model: null }, good, /key\.model/],
    [{ ...KEY, model: 'a\0b' }, good, /key\.model: .*NUL/],
    [{ ...KEY, model: '\ud800' }, good, /key\.model: .*Unicode/],
    [{ ...KEY, org_id: NaN }, good, /key\.org_id: .*NaN/],
    [{ ...KEY, org_id: 1.5 }, good, /key\.org_id/],
    [{ ...KEY, day: '2026-01-01' }, good, /key: unknown column 'day'/],
    [{ org_id: 'é'.repeat(512), model: 'é'.repeat(512) }, good, /key: .*the limit is 2000/],
    [7, good, /key: expected an object with org_id, model/],
    [null, good, /key: expected an object/],
    [KEY, { ...good, token: 1 }, /values: unknown column 'token'; did you mean 'tokens'/],
    [KEY, { ...good, tokens: 1.5 }, /values\.tokens: 1\.5 is not a whole number/],
    [KEY, { ...good, tokens: 2 ** 53 }, /values\.tokens: .*give it as text/],
    [KEY, { ...good, cost: '1e40' }, /values\.cost: .*38 digits/],
    ...[NaN, Infinity, null, '', '.', '1,5', ' 1', '0x10', true, new Date(0)].map((cost) => [
      KEY,
      { ...good, cost },
      /values\.cost/,
    ]),
    ...[0.5, '1', null, new Date(NaN)].map((peak) => [KEY, { ...good, peak }, /values\.peak/]),
    ...[undefined, 1, [1], new Map([['requests', 1]]), Promise.resolve(good)].map((values) => [
      KEY,
      values,
      /values: expected an object/,
    ]),
  ]
  // Before the row has a cell, and after.
  for (const requests of [0, 1]) {
    for (const [key, values, message] of cases) throws(() => usage.add(key, values, AT), 'INVALID_ARGUMENT', message)
    throws(() => usage.add(KEY, good, new Date()), 'INVALID_ARGUMENT', /expected options/)
    throws(() => usage.add(KEY, good, { at: 1_800_000_000 }), 'INVALID_ARGUMENT', /seconds/)
    assert.deepEqual(await usage.get(KEY, AT), { requests, tokens: 0, cost: '0.000000', peak: null })
    usage.add(KEY, good, AT)
  }
  await rejects(usage.get({ org_id: 7 }), 'INVALID_ARGUMENT', /key\.model/)
})

test('a definition is checked, and a name has one', () => {
  const { engine, usage } = open()
  const cases = [
    [{ key: 'org_id' }, /key: expected an array/],
    [{ key: [], period: undefined }, /key: needs a column/],
    [{ sum: [], decimals: {}, max: [] }, /needs a column in `sum` or in `max`/],
    [{ max: ['cost'] }, /'cost' twice/],
    [{ max: ['constructor'] }, /every object/],
    [{ decimals: { costs: 6 } }, /did you mean 'cost'/],
    [{ decimals: { cost: 19 } }, /decimals\.cost/],
    [{ period: { column: 'day', unit: 'week' } }, /period\.unit/],
    [{ period: { column: 'day', unit: 'day', timeZone: 'Mars' } }, /timeZone/],
    [{ period: null }, /period/],
    [{ missing: 'ignore' }, /missing/],
  ]
  for (const [options, message] of cases)
    throws(() => engine.meter('other', Object.assign({}, USAGE, options)), 'INVALID_ARGUMENT', message)
  assert.ok(engine.meter('usage') === usage && engine.meter('usage', USAGE) === usage)
  throws(() => engine.meter('usage', { ...USAGE, max: [] }), 'INVALID_ARGUMENT', /already defined/)
  throws(() => engine.meter('other'), 'INVALID_ARGUMENT', /not a meter of this process/)
  throws(() => engine.counter('usage'), 'INVALID_ARGUMENT', /is a meter/)
  engine.counter('likes')
  throws(() => engine.meter('likes', USAGE), 'INVALID_ARGUMENT', /is a counter/)
  throws(() => openEngine({}).meter('usage', USAGE), 'INVALID_ARGUMENT', /needs an engine with `sql`/)
})

test('objects of any make are read whole, even one whose getter adds', async () => {
  const { usage } = open()
  class Call {
    requests = 1
    get tokens() {
      return 10
    }
  }
  const nested = {
    requests: 1,
    get tokens() {
      if (!this.asked) usage.add(KEY, { cost: 1 }, AT)
      Object.defineProperty(this, 'asked', { value: true })
      return 10
    },
  }
  const key = { org_id: { toHexString: () => '7' }, model: 'large' }
  for (const values of [
    new Call(),
    new Call(),
    nested,
    Object.assign(Object.create(null), { requests: 1, tokens: 10n }),
  ])
    usage.add(KEY, values, AT)
  for (const values of [{ requests: 1, tokens: undefined }, { requests: 1 }, {}]) usage.add(key, values, AT)
  assert.deepEqual(await usage.get(KEY, AT), { requests: 6, tokens: 40, cost: '1.000000', peak: null })
})

test('thousands of rows stay apart, whichever way their parts are given', async () => {
  const { usage } = open()
  const [next, ledger] = [random(2), new Map()]
  const spell = (part) => next.pick([Number, String, BigInt])(part)
  for (let i = 0; i < 20_000; i++) {
    const parts = [next.int(60) - 30, next.pick([0, 2 ** 32]) + next.int(30)]
    usage.add({ org_id: spell(parts[0]), model: spell(parts[1]) }, { tokens: i }, AT)
    ledger.set(parts.join(), (ledger.get(parts.join()) ?? 0) + i)
  }
  const read = (row) => usage.get({ org_id: row.split(',')[0], model: row.split(',')[1] }, AT)
  assert.deepEqual(
    (await Promise.all([...ledger.keys()].map(read))).map(({ tokens }) => tokens),
    [...ledger.values()],
  )
})

test('a number counts exactly as its text does', async () => {
  const next = random(1)
  for (const places of [1, 2, 6, 18]) {
    const { usage } = open({ decimals: { cost: places } })
    for (let i = 0; i < 5000; i++) {
      // Half of them end in a 5 just past the last place.
      const cost = Number(
        `${next() < 0.3 ? '-' : ''}${Math.floor(next() * 10 ** (next() * 15))}${i % 2 ? 5 : 3}e-${places + 1}`,
      )
      usage.add({ org_id: 1, model: 'number' }, { cost }, AT)
      usage.add({ org_id: 1, model: 'text' }, { cost: String(cost) }, AT)
    }
    assert.deepEqual(
      await usage.get({ org_id: 1, model: 'number' }, AT),
      await usage.get({ org_id: 1, model: 'text' }, AT),
    )
  }
})

test("an add belongs to the millisecond in which it was made, through an outage across a month's end and a change of clocks", async () => {
  const period = { column: 'day', unit: 'day', timeZone: 'America/New_York' }
  const { now } = Date
  Date.now = () => Date.parse('2026-11-01T03:59:59.999Z')
  defer(() => (Date.now = now))
  const { engine, usage } = open({ period })
  const monthly = engine.meter('monthly', { ...USAGE, period: { ...period, unit: 'month' } })
  engine.setReachable(false)
  // 1 November has 25 hours there.
  for (const [requests, waitMs] of [
    [1, 1],
    [10, 25 * 3_600_000 - 1],
    [100, 1],
    [1000, 0],
  ]) {
    for (const meter of [usage, monthly]) meter.add(KEY, { requests, peak: new Date(requests) })
    await engine.advance(waitMs)
  }
  engine.setReachable(true)
  await engine.flush()
  const days = ['2026-10-31', '2026-11-01', '2026-11-02']
  const read = (meter) => Promise.all(days.map(async (at) => (await meter.get(KEY, { at })).requests))
  assert.deepEqual(
    [await read(usage), await read(monthly)],
    [
      [1, 110, 1000],
      [1, 1110, 1110],
    ],
  )
  assert.deepEqual((await usage.get(KEY)).peak, new Date(1000))
})

test('an event counts once, even if it comes again in the next period', async () => {
  const { engine, usage } = open({ period: { column: 'day', unit: 'hour' } })
  const [event, at] = [{ eventId: 'e1', key: KEY, values: { requests: 1, cost: 0.5 } }, engine.now()]
  assert.equal(await usage.record({ ...event, at }), 'counted')
  await engine.advance('2h')
  assert.equal(await usage.record(event), 'duplicate')
  assert.equal(await usage.record({ ...event, key: { ...KEY, org_id: 8 } }), 'counted')
  assert.deepEqual([(await usage.get(KEY, { at })).cost, (await usage.get(KEY)).cost], ['0.500000', '0.000000'])
  await rejects(usage.record({ ...event, eventId: 'old', at: '2020-01-01' }), 'EVENT_TOO_OLD')
  assert.equal(await usage.record({ ...event, eventId: 'old', at: '2020-01-01' }, { backfill: true }), 'counted')
  await rejects(usage.record({ ...event, values: {} }), 'INVALID_ARGUMENT', /values/)
  await rejects(usage.record(event, { allowJournal: true }), 'INVALID_ARGUMENT', /journalDir/)
})

test('a meter shows in stats, metrics, hot keys and traces, and refuses adds once closed', async () => {
  const { engine, usage } = open()
  const traced = []
  const handlers = { start: ({ feature, name, method }) => traced.push([feature, name, method]) }
  tracingChannel('hotlane:call').subscribe(handlers)
  defer(() => tracingChannel('hotlane:call').unsubscribe(handlers))
  for (let i = 0; i < 50; i++) usage.add(KEY, { tokens: 1000 }, AT)
  await usage.get(KEY)
  assert.deepEqual(traced, [['meter', 'usage', 'get']])
  await engine.flush()
  assert.deepEqual((await engine.stats()).byMeter, { usage: { pendingRows: 0, writes: 1, refused: 0 } })
  assert.match(await engine.metrics(), /^hotlane_named_meter_writes_total\{meter="usage"\} 1$/m)
  await engine.advance('1s')
  const [{ perSecond, ...hot }] = await engine.hotKeys()
  assert.deepEqual(hot, { kind: 'meter', name: 'usage', id: '["7","large","2026-03-14T00:00Z"]' })
  assert.ok(perSecond > 0 && perSecond <= 50)
  await engine.close()
  throws(() => usage.add(KEY, { requests: 1 }, AT), 'CLOSED')
})

test('an add that throws FULL leaves nothing on the heap', async () => {
  const options = {
    sql: `postgres://app@127.0.0.1:${await freePort()}/app`,
    maxPendingBytes: 256 * 1024,
    shutdown: false,
  }
  const source = `
    import { createEngine } from 'hotlane'
    const engine = createEngine(${JSON.stringify(options)}).on('error', () => {})
    const usage = engine.meter('usage', { table: 'usage', key: [...'abcdefgh'], sum: ['n'] })
    const heap = () => (gc(), process.memoryUsage().heapUsed)
    let a = 0
    function refuse(adds) {
      while (adds > 0) {
        try {
          usage.add({ a: a++, b: 0, c: 0, d: 0, e: 0, f: 0, g: 0, h: 0 }, { n: 1 })
        } catch (error) {
          if (error.code !== 'FULL') throw error
          adds--
        }
      }
    }
    // Until a drain makes no more room.
    for (let from = -1; a !== from + 100; await engine.stats()) {
      from = a
      refuse(100)
    }
    const before = heap()
    refuse(10_000)
    console.log((heap() - before) / 10_000)
    process.exit()`
  const { status, stdout, stderr } = await runScript(writeModule(source), { execArgv: ['--expose-gc'] })
  assert.equal(status, 0, stderr)
  assert.ok(parseFloat(stdout) < 400, `each kept ${stdout.trim()} bytes`)
})

test.run()
