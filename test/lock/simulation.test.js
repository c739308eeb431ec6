import { readFileSync } from 'node:fs'
import * as assert from 'uvu/assert'
import { suite } from '../support/suite.js'
import { OUTAGE_MS, simulate, violations } from './simulation.js'

const test = suite('locks in simulation')
const SEEDS = Number(process.env.SEEDS ?? 400)

const exclusive = (earlier, later) => earlier.to <= later.from && earlier.fence < later.fence
/** Where two hold at once, neither is the earlier; their tokens must still differ. */
const fenced = (earlier, later) =>
  earlier.from < later.askedAt ? earlier.fence < later.fence : earlier.fence !== later.fence

const UNTIMELY = { earlyExpiry: true, outageMs: OUTAGE_MS.tokens }

/** Asserts the rule over every seed, and returns all holds. */
function check(faults, rule) {
  return Array.from({ length: SEEDS }, (_, seed) => {
    const { holds } = simulate(seed, faults)
    assert.equal(violations(holds, rule).slice(0, 1), [], `seed ${seed}`)
    return holds
  }).flat()
}

function assertBroken(faults, rule) {
  for (let seed = 0; seed < 5000; seed++) if (violations(simulate(seed, faults).holds, rule).length > 0) return
  assert.unreachable('no seed broke the rule')
}

/** A module of the product with one piece of its source replaced. */
function mutant(name, piece, replacement) {
  const url = new URL(`../../dist/lock/${name}.js`, import.meta.url)
  const source = readFileSync(url, 'utf8')
  assert.ok(source.includes(piece), `${name}.js no longer contains '${piece}'`)
  const mutated = source.replace(piece, replacement).replaceAll("from '.", `from '${new URL('.', url)}.`)
  return import(`data:text/javascript,${encodeURIComponent(mutated)}`)
}

test('holders never overlap and tokens rise, through lost, late and reordered messages, pauses and wipes', () => {
  const holds = check({ outageMs: OUTAGE_MS.exclusion }, exclusive)
  assert.ok(holds.filter(({ wroteBack }) => wroteBack).length > SEEDS)
  assert.ok(holds.filter(({ wroteBack }) => !wroteBack).length > SEEDS)
  assert.ok(holds.filter(({ extensions }) => extensions > 0).length > SEEDS / 4)
})

test('tokens neither repeat nor fall even when keys expire early and holders do overlap', () => {
  check(UNTIMELY, fenced)
  assertBroken(UNTIMELY, exclusive)
})

test('no key is left behind when every message arrives, however late', () => {
  for (let seed = 0; seed < SEEDS; seed++) {
    assert.equal(simulate(seed, { lossRate: 0, ttlMs: 1e6 }).leftOver, [], `seed ${seed}`)
  }
})

test('it catches a write-back that counts nodes which no longer hold the lock', async () => {
  const parts = await mutant('stores/table', "stillHeld ? 1 : ''", '1')
  assertBroken({ ...UNTIMELY, parts }, fenced)
})

test('it catches a write-back that counts nodes whose grant did not go into the maximum', async () => {
  const parts = await mutant('service/attempt', 'if (wentIntoMaximum)', 'if (true)')
  assertBroken({ ...UNTIMELY, parts }, fenced)
})

test('it catches a token that is not written back at all', async () => {
  const parts = await mutant('service/attempt', 'grants.count(this.fence) >= quorum.size', 'true')
  assertBroken({ parts }, exclusive)
})

test('it catches an extension that counts after validity has ended', async () => {
  const parts = await mutant('service/attempt', '|| quorum.clock.now() >= this.validUntil', '')
  assertBroken({ parts }, exclusive)
})

test('it catches a node that comes back empty sooner than the guarantees assume', () => {
  assertBroken({ outageMs: 0 }, exclusive)
})

test.run()
