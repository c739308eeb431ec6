import assert from 'node:assert/strict'
import { Calendar } from '../../dist/base/calendar.js'
import { rejects, throws } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'

const test = suite('times and zones that have two readings')
const FOR_EVER = { rollup: { minute: Infinity, hour: Infinity, day: Infinity } }

test('seconds since 1970 are refused, and not read as a day in January 1970', async () => {
  const views = openEngine().counter('views', FOR_EVER)
  const [from, to, why] = [1_699_920_000, 1_700_040_000, /looks like seconds.*1000/]
  await rejects(views.sum(1, { from, to }), 'INVALID_ARGUMENT', why)
  await rejects(views.record({ id: 1, eventId: 'e', at: from + 0.5 }, { backfill: true }), 'INVALID_ARGUMENT', why)
  throws(() => views.incrAt(from, 1), 'INVALID_ARGUMENT', why)
  assert.equal(await views.sum(1, { from: 0, to: new Date(to) }), 0)
})

test('a local time that the clocks show twice is refused, with both offsets', async () => {
  const views = openEngine().counter('views', { ...FOR_EVER, timeZone: 'Europe/Berlin' })
  const why = /'2025-10-26 02:30' is ambiguous.*\+02:00.*\+01:00/
  await rejects(
    views.record({ id: 1, eventId: 'e', at: '2025-10-26 02:30' }, { backfill: true }),
    'INVALID_ARGUMENT',
    why,
  )
  views.incrAt('2025-10-26T02:30+01:00', 1)
  assert.equal(await views.sum(1, { from: '2025-10-26T01:30Z', to: '2025-10-26T03:00' }), 1)
})

test('a date is the start of its day, also where midnight comes twice', () => {
  assert.equal(new Calendar('America/Havana').parse('from', '2024-11-03'), Date.parse('2024-11-03T04:00Z'))
})

test("an abbreviation is no zone: Intl takes 'BST' for Bangladesh", () => {
  const engine = openEngine()
  for (const timeZone of ['BST', 'ist', 'CST', 'PST']) {
    throws(() => engine.counter('a', { rollup: true, timeZone }), 'INVALID_ARGUMENT', 'no IANA zone')
    throws(() => engine.limiter('a', { limit: 1, resets: 'day', timeZone }), 'INVALID_ARGUMENT', 'no IANA zone')
  }
  for (const timeZone of ['utc', 'GMT', 'CET', 'Japan']) engine.counter(timeZone, { rollup: true, timeZone })
})

test.run()
