import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import fc from 'fast-check'
import { readDuration, readRate } from '../../dist/cli/quantity.js'
import { readJson } from '../../scripts/toolchain.js'
import { throws } from '../support/expect.js'
import { suite } from '../support/suite.js'
import { hotlane } from './hotlane.js'

const test = suite('hotlane plan')
const json = async (line) => JSON.parse((await hotlane(`${line} --json`)).stdout)

test('12,000 writes/s on keys of 800/s need 15 shards, 32 with headroom, or 20 batches a second', async () => {
  const line = 'plan counter --writes 12,000 --capacity 800 --servers 20'
  const { status, stdout } = await hotlane(line)
  assert.equal(status, 0)
  assert.match(stdout, /15 shards at least, 32 with headroom at 375\/s each/)
  assert.match(stdout, /20 writes\/s of 600 each, up to 1 s late/)
  const { atomic, rolledUp, recommendation } = await json(line)
  assert.deepEqual([atomic.fits, rolledUp.storeWritesPerSecond], [false, 80])
  assert.deepEqual([recommendation.way, recommendation.shards], ['batched', 1])
})

test('a light load stays atomic, and a fleet whose flushes alone overload a key is sharded too', async () => {
  const light = await json('plan counter --writes 5 --capacity 800 --servers 20')
  assert.deepEqual([light.recommendation.way, light.batched.storeWritesPerSecond], ['atomic', 5])
  const fleet = await json('plan counter --writes 1M --capacity 800 --servers 500 --flush-interval 250ms')
  assert.deepEqual([fleet.recommendation.way, fleet.recommendation.shards], ['batched', 8])
})

test('5,000 reads/s and 2 s give 10,000 misses, and 10 reads/s and 50 ms need no protection', async () => {
  assert.match((await hotlane('plan cache --reads 5k --recompute 2s')).stdout, /10,000 concurrent misses/)
  assert.equal((await json('plan cache --reads 5k --recompute 2s --servers 20')).perProcess.loadsPerExpiry, 20)
  assert.match((await hotlane('plan cache --reads 10 --recompute 50ms')).stdout, /No protection is needed/)
})

test('numbers are read as people type them', () => {
  const spellings = ['12000', '12,000', '12 000', '12\u202f000', "12'000", '12_000', '12k', '12 K', '0.012M', '1.2e4']
  for (const text of [...spellings, '12000.0', '12k/s', ' 12000 ', '１２０００'])
    assert.equal(readRate('--n', text), 12_000, text)
  assert.deepEqual(
    ['1.1k', '1.200.000', '0.125', '1.250k'].map((text) => readRate('--n', text)),
    [1100, 1_200_000, 0.125, 1250],
  )
  assert.deepEqual(
    ['2s', '2 S', '2,000ms'].map((text) => readDuration('--t', text)),
    [2000, 2000, 2000],
  )
})

test('a number with two readings is refused with both, and one with none is refused', () => {
  throws(() => readRate('--n', '12.000'), 'INVALID_ARGUMENT', /ambiguous.*12000 or 12$/)
  throws(() => readRate('--n', '1,5k'), 'INVALID_ARGUMENT', /ambiguous.*1\.5k or 15k/)
  throws(() => readDuration('--t', '2'), 'INVALID_ARGUMENT', /ambiguous.*2s or 2ms/)
  throws(() => readDuration('--t', '1,5s'), 'INVALID_ARGUMENT', /ambiguous/)
  for (const text of ['', '0', '-5', 'k', 'NaN', 'Infinity', '0x10', '1e999', '12,000 000', '12kk', '12/min']) {
    throws(() => readRate('--n', text), 'INVALID_ARGUMENT', '--n: expected a number')
  }
})

test('a whole number in any locale is read rightly or refused as ambiguous, never misread', () => {
  const locales = fc.constantFrom('en-US', 'de-DE', 'fr-FR', 'de-CH', 'sv-SE')
  const property = fc.property(fc.integer({ min: 1, max: 2e9 }), fc.nat(6), locales, (large, shift, locale) => {
    const value = Math.ceil(large / 10 ** shift)
    const text = value.toLocaleString(locale)
    if (/^\d+\.\d+$/.test(text)) throws(() => readRate('--n', text), 'INVALID_ARGUMENT', 'ambiguous')
    else assert.equal(readRate('--n', text), value)
  })
  fc.assert(property, { seed: 1, numRuns: 500 })
})

test('wrong usage exits with 2 and names the remedy, in JSON too', async () => {
  const mistakes = {
    'plan countr': /did you mean plan counter/,
    plan: /one of plan counter, plan cache/,
    'plan counter --write 5': /did you mean --writes/,
    'plan counter --writes 5': /--capacity: is required/,
    'plan counter --writes --capacity 5': /--writes: needs a value/,
    'plan counter --writes 12 000': /--writes: .*quotes/,
    'plan counter --writes 1 --writes 2': /twice/,
    'plan cache --reads 1 --recompute 1s --servers 1.5': /--servers: expected a whole number/,
  }
  for (const [line, remedy] of Object.entries(mistakes)) {
    const { status, stdout, stderr } = await hotlane(line)
    assert.deepEqual([status, stdout], [2, ''], line)
    assert.match(stderr, remedy)
  }
  assert.equal((await json('plan cache')).error.code, 'INVALID_ARGUMENT')
})

test('a SQL row gets an UPDATE per click, batches, or batches at a longer interval, as its load grows', async () => {
  const plan = (flags) => json(`plan sql --capacity 500 ${flags}`)
  assert.equal((await plan('--writes 250')).recommendation.way, 'update')
  const { perClick, batched, recommendation } = await plan('--writes 8k --servers 20')
  assert.deepEqual([perClick.lockedShare, perClick.fits, batched.rowWritesPerSecond], [16, false, 20])
  assert.deepEqual([recommendation.way, recommendation.flushIntervalMs], ['batched', 1000])
  const crowded = await plan('--writes 8k --servers 1000')
  assert.deepEqual([crowded.batched.fits, crowded.recommendation.flushIntervalMs], [false, 4000])
  assert.equal((await plan('--writes 8k --servers 1000 --flush-interval 4s')).batched.lockedShare, 0.5)
})

test('--version is that of the package, and the example in each help runs', async () => {
  assert.equal((await hotlane('--version')).stdout, `${readJson('package.json').version}\n`)
  assert.match((await hotlane('')).stdout, /plan counter[^]*plan cache[^]*doctor/)
  for (const command of ['plan counter', 'plan cache', 'plan sql']) {
    const [, example] = /Example: hotlane (.*)/.exec((await hotlane(`${command} --help`)).stdout)
    assert.equal((await hotlane(example)).status, 0)
  }
})

test('the examples in the docs are what the command prints', async () => {
  const shown = [...readFileSync('docs/cli.md', 'utf8').matchAll(/^\$ hotlane (.*)\n([^`]*)/gm)]
  assert.equal(shown.length, 3)
  for (const [, line, output] of shown) assert.equal((await hotlane(line)).stdout, output)
})

test.run()
