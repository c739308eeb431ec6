// npm run bench [-- SUITE[/CASE]...] [--core ts|native] [--rounds N] [--time MS] [--json FILE]
//
// A suite is a file in suites/ that exports `cases` and `targets`:
//
//   export const cases = {
//     async 'Map'({ time, redis }) {        // runs in a process of its own, with a fresh Redis
//       return time(loop, { ops: 65_536 })  // or any named figures: { perSecond, p99Ms, loads }
//     },
//   }
//   export const targets = [
//     { case: 'hotlane', versus: 'Map', atLeast: 4 },   // a ratio of perSecond, or of `figure`
//     { case: 'hotlane', figure: 'loads', atMost: 1 },  // a figure itself
//   ]
//
// `versus` may list several cases, of which the best counts. A target without a bound is only reported.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { availableParallelism, cpus } from 'node:os'
import { join, resolve } from 'node:path'
import { parseArgs } from 'node:util'
import '../scripts/build.js'
import { redisServer, redisVersion } from '../scripts/redis-server.js'
import { fail, installPackages, listFiles, root } from '../scripts/toolchain.js'
import { judge, medians, printCase, printTargets } from './report.js'

const CASE_TIMEOUT_MS = 10 * 60_000

const { values: flags, positionals: filters } = parseArgs({
  allowPositionals: true,
  options: {
    core: { type: 'string' },
    json: { type: 'string' },
    rounds: { type: 'string', default: '1' },
    time: { type: 'string', default: '1000' },
  },
})
for (const name of ['rounds', 'time']) {
  if (!/^[1-9]\d*$/.test(flags[name])) fail(`--${name}: '${flags[name]}' is not a whole number above 0`)
}

/** 'incr' picks that suite, 'incr/Map' its cases with Map in their names; other text picks cases of any suite. */
async function chooseSuites() {
  const names = listFiles(join(root, 'bench/suites'))
    .filter((file) => /^[^/]+\.js$/.test(file))
    .map((file) => file.slice(0, -3))
  const wishes = (filters.length > 0 ? filters : names).map((filter) => {
    const [head, ...rest] = filter.split('/')
    return names.includes(head) ? { filter, suite: head, text: rest.join('/') } : { filter, text: filter }
  })
  const suites = []
  const idle = new Set(wishes)
  for (const name of names) {
    const own = wishes.filter(({ suite = name }) => suite === name)
    if (own.length === 0) continue
    const { cases, targets = [] } = await import(`./suites/${name}.js`)
    const unknown = targets.flatMap((target) => [target.case, target.versus ?? []].flat()).find((key) => !cases[key])
    if (unknown) fail(`a target of ${name} names '${unknown}', which is not one of its cases`)
    const picks = (wish, title) => title.toLowerCase().includes(wish.text.toLowerCase())
    const titles = Object.keys(cases).filter((title) => own.some((wish) => picks(wish, title)))
    for (const wish of own) if (titles.some((title) => picks(wish, title))) idle.delete(wish)
    if (titles.length > 0) suites.push({ name, titles, targets })
  }
  for (const { filter } of idle) fail(`no suite or case matches '${filter}'; the suites are ${names.join(', ')}`)
  return suites
}

async function runCase(suite, title) {
  const child = fork(join(root, 'bench/case.js'), [suite, title, flags.time], {
    execArgv: ['--expose-gc'],
    timeout: CASE_TIMEOUT_MS,
  })
  let figures
  child.on('message', (message) => (figures = message))
  const [status] = await once(child, 'close')
  if (status !== 0 || !figures) fail(`${suite}/${title} failed`)
  return figures
}

async function describeMachine() {
  const { createEngine } = await import('../dist/index.js')
  const engine = createEngine()
  await engine.close()
  return {
    cpu: cpus()[0]?.model.trim(),
    cpus: availableParallelism(),
    platform: `${process.platform}-${process.arch}`,
    node: process.versions.node,
    redis: redisVersion(),
    core: engine.core,
  }
}

installPackages(join(root, 'bench'))
process.env.HOTLANE_REDIS_SERVER = redisServer()
if (flags.core) process.env.HOTLANE_CORE = flags.core
const suites = await chooseSuites()
const machine = await describeMachine()
const results = { machine, rounds: Number(flags.rounds), suites: {} }
console.log(`${machine.cpus} × ${machine.cpu}, Node ${machine.node}, ${machine.redis}, ${machine.core} core`)

for (const { name, titles, targets } of suites) {
  console.log(`\n${name}`)
  const samples = Object.fromEntries(titles.map((title) => [title, []]))
  // Rounds are interleaved, so that a slow spell of the machine does not fall on one side of a ratio.
  for (let round = 1; round <= results.rounds; round++) {
    for (const title of titles) {
      samples[title].push(await runCase(name, title))
      if (round === results.rounds) printCase(title, medians(samples[title]), titles)
    }
  }
  const cases = Object.fromEntries(titles.map((title) => [title, medians(samples[title])]))
  results.suites[name] = { cases, targets: targets.flatMap((target) => judge(target, cases) ?? []) }
  printTargets(results.suites[name].targets)
}
if (flags.json) writeFileSync(resolve(process.env.INIT_CWD ?? '.', flags.json), `${JSON.stringify(results, null, 2)}\n`)
