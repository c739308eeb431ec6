import assert from 'node:assert/strict'
import fc from 'fast-check'
import { checkDuration } from '../../dist/base/duration.js'
import { hotlane } from '../cli/hotlane.js'
import { throws } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'

const RUNS = { seed: 1, numRuns: 1000 }
const UNITS = {
  ms: 1,
  s: 1000,
  sec: 1000,
  m: 60_000,
  minutes: 60_000,
  H: 3_600_000,
  hr: 3_600_000,
  d: 86_400_000,
  Week: 604_800_000,
}

const test = suite('durations')

test('an amount and a unit, in any case and spacing, come to whole milliseconds', () => {
  const spaces = fc.constantFrom('', ' ', '\t ')
  const quarters = fc.integer({ min: 4, max: 20_000 })
  const property = fc.property(
    quarters,
    fc.constantFrom(...Object.keys(UNITS)),
    spaces,
    spaces,
    (count, unit, a, b) => {
      assert.equal(checkDuration('ttl', `${a}${count / 4}${b}${unit}${a}`), Math.round((count / 4) * UNITS[unit]))
    },
  )
  fc.assert(property, RUNS)
})

test('any value is read as a safe integer in range, or refused by name', () => {
  const nearMisses = fc.string({ unit: fc.constantFrom(...Array.from('0123456789.-+e smhd')) })
  const property = fc.property(fc.oneof(fc.anything(), fc.double(), nearMisses), (value) => {
    let ms
    try {
      ms = checkDuration('ttl', value, 5, 1e9)
    } catch (error) {
      return error.code === 'INVALID_ARGUMENT' && error.message.startsWith('ttl: ')
    }
    return Number.isSafeInteger(ms) && ms >= 5 && ms <= 1e9
  })
  fc.assert(property, RUNS)
})

test('months, years, several units and ISO 8601 are read', () => {
  const seconds = [
    [365 * 86_400, '1y', '1 Year', 'P1Y'],
    [30 * 86_400, '1 month', '1mo', 'P1M', 'p1m'],
    [5400, '1h30m', '1H30M', '1h 30min', '1 hour, 30 minutes', '1 hour and 30 minutes', 'PT1H30M', 'PT1,5H'],
    [300, 'PT5M', 'P0Y0M0DT0H5M0S', '4m59s1000ms'],
    [(365 + 60 + 21 + 4) * 86_400 + 18_367.5, 'P1Y2M3W4DT5H6M7.5S', '1y 2mo 3wk 4d 5h 6m 7.5s'],
  ]
  for (const [expected, ...texts] of seconds) {
    for (const text of texts) assert.equal(checkDuration('ttl', text), expected * 1000, text)
  }
})

test('a capital M is refused wherever it could be months, with both spellings', async () => {
  const engine = openEngine()
  const refuses = (action, message) => throws(action, 'INVALID_ARGUMENT', message)
  refuses(() => engine.limiter('a', { limit: 1, per: '1M' }), /^per: '1M' is ambiguous.*'1min'.*'1mo'/)
  refuses(() => engine.counter('a', { expireAfter: '12M' }), /^expireAfter: .*'12min'.*'12mo'/)
  refuses(() => engine.cache('a', { ttl: ' 1y 2 M' }), /'1y 2 min'.*'1y 2 mo'/)
  refuses(() => checkDuration('ttl', '1M15d'), /'1min15d'.*'1mo15d'/)
  for (const text of ['1m', '1MIN', 'PT1M', '0H1M', '60000MS']) assert.equal(checkDuration('per', text), 60_000)
  const { status, stderr } = await hotlane(['plan', 'cache', '--reads', '100', '--recompute', '5M'])
  assert.deepEqual([status, /--recompute: '5M' is ambiguous.*'5min'.*'5mo'/.test(stderr)], [2, true], stderr)
})

test('text that could be misread is refused', () => {
  for (const text of [
    '30',
    '',
    's',
    '-1s',
    '1e3s',
    '1,5s',
    'Infinity',
    '1h30',
    '30m1h',
    '1h1h',
    '1h,',
    '1h and',
    '1h.5m',
    '1:30',
  ].concat(['P', 'PT', 'P1DT', 'P5H', 'PT1D', 'PT5M1H', '-PT5M', 'PT1.2.3S'])) {
    throws(() => checkDuration('ttl', text, 1, Infinity), 'INVALID_ARGUMENT', 'cannot read')
  }
})

test.run()
