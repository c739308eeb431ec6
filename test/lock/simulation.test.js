import { readFileSync } from 'node:fs'
import * as assert from 'uvu/assert'
import { mostAtOnce } from '../support/holds.js'
import { suite } from '../support/suite.js'
import { simulatePermits } from './permit-simulation.js'
import { OUTAGE_MS, RUN_MS, simulate, violations } from './simulation.js'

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
  const parts = await mutant('shared/attempt', 'if (wentIntoMaximum)', 'if (true)')
  assertBroken({ ...UNTIMELY, parts }, fenced)
})

test('it catches a token that is not written back at all', async () => {
  const parts = await mutant('shared/attempt', 'grants.count(this.fence) >= quorum.size', 'true')
  assertBroken({ parts }, exclusive)
})

test('it catches an extension that counts after validity has ended', async () => {
  const parts = await mutant('shared/attempt', '|| quorum.clock.now() >= this.validUntil', '')
  assertBroken({ parts }, exclusive)
})

test('it catches a node that comes back empty sooner than the guarantees assume', () => {
  assertBroken({ outageMs: 0 }, exclusive)
})

function someSeedPassesPermits(faults) {
  for (let seed = 0; seed < 5000; seed++) {
    const { holds, permits } = simulatePermits(seed, faults)
    if (mostAtOnce(holds) > permits) return true
  }
  return false
}

test('permits: never more holders than permits, while a minority of nodes dies and others are wiped', () => {
  let [filled, afterDeaths] = [0, 0]
  for (let seed = 0; seed < SEEDS; seed++) {
    const faults = { deaths: true, outageMs: seed % 2 ? OUTAGE_MS.exclusion : undefined }
    const { holds, permits, open, unretired } = simulatePermits(seed, faults)
    assert.ok(mostAtOnce(holds) <= permits, `seed ${seed}`)
    assert.equal([violations(holds, exclusive).slice(0, 1), open, unretired], [[], 0, 0], `seed ${seed}`)
    if (mostAtOnce(holds) === permits) filled++
    afterDeaths += holds.filter(({ from }) => from > RUN_MS / 2).length
  }
  assert.ok(filled > SEEDS / 2 && afterDeaths > SEEDS)
})

test('permits: processes take turns', () => {
  for (let seed = 0; seed < SEEDS / 10; seed++) {
    const { holds, open } = simulatePermits(seed, { lossRate: 0, patient: true })
    const wins = ['p0', 'p1', 'p2', 'p3'].map((name) => holds.filter((hold) => hold.name === name).length)
    assert.ok(open === 0 && Math.min(...wins) * 3 > Math.max(...wins), `seed ${seed}: ${wins.join()}`)
  }
})

test('permits: it catches nodes that count holders, rather than give each permit to one', async () => {
  const anyFree = `const free = [0, 1, 2, 3, 4].slice(0, given.value.at(-1)).map((part) => nameOf(given.keys[0], part))
    .filter((name) => this.holder(name, now) === (given.op === 'grant' ? undefined : given.value))
    const request = free.length > 0 ? { ...given, keys: [free[0]] } : given.part`
  assert.ok(someSeedPassesPermits({ parts: await mutant('stores/table', 'const request = given.part', anyFree) }))
})

test('permits: it catches a node that comes back empty sooner than the guarantees assume', () => {
  assert.ok(someSeedPassesPermits({ outageMs: 0 }))
})

test.run()
