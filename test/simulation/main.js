// npm run simulate -- [--seeds N] [--seed S]
// Runs N seeds from S on. A seed that is run alone prints all that happened in it.
import { parseArgs } from 'node:util'
import { simulate } from './world.js'

const { values } = parseArgs({ options: { seeds: { type: 'string' }, seed: { type: 'string' } } })
const { seed: first = '1', seeds = values.seed ? '1' : '1000' } = values
for (const [flag, text] of Object.entries({ seed: first, seeds })) {
  if (/^[1-9]\d{0,8}$/.test(text)) continue
  console.error(`--${flag}: '${text}' is not a whole number from 1 to 999999999`)
  process.exit(2)
}

// Stacks are an eighth of the work.
if (seeds !== '1') Error.stackTraceLimit = 0
let failed = 0
for (let seed = Number(first); seed < Number(first) + Number(seeds); seed++) {
  const { failure, trace } = await simulate(seed)
  if (seeds === '1') for (const [at, ...words] of trace) console.log(at.toFixed(2).padStart(10), ...words)
  if (!failure) continue
  failed++
  console.log(`seed ${seed}:`, seeds === '1' ? failure : failure.message)
}
const { user, system } = process.cpuUsage()
console.log(`${seeds} seeds, ${failed} failed, ${((user + system) / 1000 / Number(seeds)).toFixed(1)} ms of CPU each`)
process.exitCode = failed === 0 ? 0 : 1
