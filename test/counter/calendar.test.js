import assert from 'node:assert/strict'
import fc from 'fast-check'
import { Calendar } from '../../dist/base/calendar.js'
import { coverOf } from '../../dist/counter/stores/ranges.js'
import { suite } from '../support/suite.js'

const RUNS = { seed: 1, numRuns: 300 }
const MINUTE = 60_000
/** Clock changes: by an hour, at midnight, by half an hour, by a quarter, by two hours and by a whole day. */
const CHANGES = [
  ['Europe/Berlin', '2025-03-30T01:00Z'],
  ['Europe/Berlin', '2025-10-26T01:00Z'],
  ['America/Sao_Paulo', '2018-11-04T03:00Z'],
  ['America/Sao_Paulo', '2019-02-17T02:00Z'],
  ['America/Havana', '2024-11-03T05:00Z'],
  ['Australia/Lord_Howe', '2025-04-05T15:00Z'],
  ['Australia/Lord_Howe', '2025-10-04T15:30Z'],
  ['Asia/Kathmandu', '1985-12-31T18:30Z'],
  ['Antarctica/Troll', '2025-10-26T01:00Z'],
  ['Pacific/Apia', '2011-12-30T10:00Z'],
]
const nearChange = fc
  .tuple(
    fc.constantFrom(...CHANGES),
    fc.oneof(fc.integer({ min: -130, max: 130 }), fc.integer({ min: -3000, max: 3000 })),
  )
  .map(([[zone, at], offset]) => [zone, Date.parse(at) / MINUTE + offset])
const anywhere = fc.tuple(
  fc.constantFrom('UTC', ...Intl.supportedValuesOf('timeZone')),
  fc.integer({ min: 2e7, max: 4e7 }),
)
const moment = fc.oneof({ arbitrary: nearChange, weight: 4 }, anywhere)

const formats = new Map()

/** The local time by Intl alone, as '2025-03-30T01:00'. */
function clock(timeZone, minute) {
  if (!formats.has(timeZone))
    formats.set(timeZone, new Intl.DateTimeFormat('sv', { timeZone, dateStyle: 'short', timeStyle: 'short' }))
  return formats
    .get(timeZone)
    .format(minute * MINUTE)
    .replace(' ', 'T')
}

const test = suite('the calendar')

test('a day is the longest run of minutes with one local date, and labels are local times', () => {
  const property = fc.property(moment, ([zone, minute]) => {
    const calendar = new Calendar(zone)
    const [start, end] = [calendar.start('day', minute), calendar.next('day', minute)]
    const [before, first, today, last, after] = [start - 1, start, minute, end - 1, end].map((at) =>
      clock(zone, at).slice(0, 10),
    )
    assert.ok(before < today && today < after)
    assert.deepEqual([first, last, calendar.label('day', start)], [today, today, today])
    assert.equal(calendar.label('minute', minute), clock(zone, minute))
  })
  fc.assert(property, RUNS)
})

test('an hour runs from one local :00, or start of a day, to the next', () => {
  const property = fc.property(moment, ([zone, minute]) => {
    const calendar = new Calendar(zone)
    const [start, end] = [calendar.start('hour', minute), calendar.next('hour', minute)]
    assert.ok(start <= minute && minute < end)
    for (let at = start; at <= end; at++) {
      const isEdge = clock(zone, at).endsWith(':00') || calendar.start('day', at) === at
      assert.equal(isEdge, at === start || at === end, clock(zone, at))
    }
  })
  fc.assert(property, RUNS)
})

test('the buckets of a sum cover its range exactly, and are few', () => {
  const retentionMs = { minute: null, hour: null, day: null }
  const property = fc.property(moment, fc.integer({ min: 0, max: 60_000 }), ([zone, from], length) => {
    const calendar = new Calendar(zone)
    const buckets = coverOf({ calendar, retentionMs, nowMs: 0 }, from * MINUTE, (from + length) * MINUTE)
    let at = from
    for (const { step, start } of buckets) {
      assert.deepEqual([start, calendar.start(step, start)], [at, at])
      at = calendar.next(step, start)
    }
    assert.equal(at, from + length)
    assert.ok(buckets.length <= length / 1380 + 2 * (25 + 89))
  })
  fc.assert(property, RUNS)
})

test.run()
