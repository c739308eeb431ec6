import assert from 'node:assert/strict'
import fc from 'fast-check'
import { checkDuration } from '../../dist/base/duration.js'
import { throws } from '../support/expect.js'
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

test('text that could be misread is refused', () => {
  for (const text of ['30', '', 's', '-1s', '1e3s', '1h30m', '1,5s', '1 month', '1y', 'Infinity']) {
    throws(() => checkDuration('ttl', text, 1, Infinity), 'INVALID_ARGUMENT', 'cannot read')
  }
})

test.run()
