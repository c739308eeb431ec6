// npm run differential -- [--sql postgres|mariadb|mysql] [--seeds N] [--seed S]
// Runs N seeds from S on. A seed that fails when it is run alone prints its schema and its calls.
import { parseArgs } from 'node:util'
import { openLab } from './lab.js'

const text = { type: 'string' }
const { values } = parseArgs({ options: { sql: text, seeds: text, seed: text } })
const { sql = 'postgres', seed = '1', seeds = values.seed ? '1' : '2000' } = values
const WHOLE = [/^[1-9]\d{0,8}$/, 'a whole number from 1 to 999999999']
const FORMS = { sql: [/^(postgres|mariadb|mysql)$/, 'postgres, mariadb or mysql'], seed: WHOLE, seeds: WHOLE }
for (const [flag, given] of Object.entries({ sql, seed, seeds })) {
  if (FORMS[flag][0].test(given)) continue
  console.error(`--${flag}: '${given}' is not ${FORMS[flag][1]}`)
  process.exit(2)
}

const lab = await openLab(sql)
const startedAt = performance.now()
const { failures, figures } = await lab.run({ first: Number(seed), count: Number(seeds) })
const eachMs = (performance.now() - startedAt) / Number(seeds)
for (const { seed: failed, trace = [], error } of failures) {
  if (seeds === '1') console.log(trace.join('\n'))
  console.log(`seed ${failed}:`, seeds === '1' ? error : error.message)
}
console.log({ ...figures, traits: figures.traits.size })
console.log(`${seeds} seeds on ${sql}, ${failures.length} failed, ${eachMs.toFixed(0)} ms each`)
await lab.close()
process.exitCode = failures.length === 0 ? 0 : 1
