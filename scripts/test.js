// npm test [-- FILTER...] [--slow] [--core ts|native] [--jobs N] [--verbose]
// Runs test/**/*.test.js, each file in a process of its own: the quick files, or with --slow the others, or all whose
// paths contain a filter. A file is slow if its name has `.slow.`, and runs once on each core if it has `.cores.`.
import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, statSync, writeFileSync } from 'node:fs'
import { availableParallelism } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import './build.js'
import { redisServer } from './redis-server.js'
import { installSqlServers } from './sql-servers.js'
import { fail, installPackages, listFiles, readJson, root, say } from './toolchain.js'

const FILE_TIMEOUT_MS = 10 * 60_000
const TIMES = join(root, '.cache/test-seconds.json')
/** These have packages of their own to download, which makes them slow too. */
const INSTALLS = ['test/install/', 'test/runners/']
const TALLY = /^(\d+) passed, (\d+) failed\n/m

const { values: flags, positionals: filters } = parseArgs({
  allowPositionals: true,
  options: {
    core: { type: 'string', default: process.env.HOTLANE_CORE },
    // More than there are CPUs, since tests spend much of their time waiting for servers and timers.
    jobs: { type: 'string', default: String(Math.min(2 * availableParallelism(), 8)) },
    slow: { type: 'boolean', default: false },
    verbose: { type: 'boolean' },
  },
})
if (!/^[1-9]\d*$/.test(flags.jobs)) fail(`--jobs: '${flags.jobs}' is not a whole number above 0`)
const secondsOf = existsSync(TIMES) ? readJson(TIMES) : {}

const installOf = (file) => INSTALLS.find((folder) => file.startsWith(folder))
const isSlow = (file) => file.includes('.slow.') || installOf(file) !== undefined
const isOnEachCore = (file) => file.includes('.cores.')

function chooseFiles() {
  const all = listFiles(join(root, 'test'))
    .filter((file) => file.endsWith('.test.js') && !file.includes('node_modules/'))
    .map((file) => `test/${file}`)
  const idle = filters.find((filter) => !all.some((file) => file.includes(filter)))
  if (idle !== undefined || all.length === 0) fail(`no test file matches '${idle ?? 'test/'}'`)
  if (filters.length === 0) return all.filter((file) => isSlow(file) === flags.slow)
  return all.filter((file) => filters.some((filter) => file.includes(filter)) && (isSlow(file) || !flags.slow))
}

/** So that no long file runs alone at the end. One that has not been timed yet is judged by its size. */
function longestFirst(files) {
  const guess = (file) => (installOf(file) ? 60 : statSync(join(root, file)).size / 500)
  const expected = (file) => secondsOf[file] ?? guess(file)
  return files.toSorted((a, b) => expected(b) - expected(a))
}

function chooseCores() {
  if (flags.core && flags.core !== 'auto') return [flags.core]
  const probe = "require('hotlane').createEngine({ core: 'native' }).close()"
  const { status, stderr } = spawnSync(process.execPath, ['-e', probe], { cwd: root, timeout: 30_000 })
  if (status === 0) return ['ts', 'native']
  if (process.env.CI === 'true') fail(`CI tests both cores, and the native one does not load:\n${String(stderr)}`)
  say('the native core does not load, so only the TypeScript core is tested')
  return ['ts']
}

// Each file leads a process group, so that one signal also ends the servers and children it left behind.
const groups = new Set()
function endGroup(pid) {
  groups.delete(pid)
  try {
    process.kill(-pid, 'SIGKILL')
  } catch (error) {
    if (error.code !== 'ESRCH' && error.code !== 'EPERM') throw error
  }
}

async function runFile({ file, core }) {
  const started = performance.now()
  const child = spawn(process.execPath, [file], {
    cwd: root,
    env: { ...process.env, ...(core && { HOTLANE_CORE: core }) },
    stdio: ['ignore', 'pipe', 'pipe'],
    detached: true,
  })
  groups.add(child.pid)
  let output = ''
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', (text) => (output += text))
  const timer = setTimeout(() => {
    output += `\nkilled after ${FILE_TIMEOUT_MS / 1000} s\n`
    endGroup(child.pid)
  }, FILE_TIMEOUT_MS)
  child.once('exit', () => endGroup(child.pid))
  const [status, signal] = await once(child, 'close')
  clearTimeout(timer)

  let [passed, failed] = TALLY.exec(output)?.slice(1).map(Number) ?? [0, 0]
  if (failed === 0 && (status !== 0 || passed === 0)) {
    failed = 1
    output += `\nthe file ended with ${signal ?? `status ${status}`} after reporting ${passed} passed tests\n`
  }
  const seconds = ((performance.now() - started) / 1000).toFixed(1)
  secondsOf[file] = Number(seconds)
  const name = core ? `${file} [${core}]` : file
  console.log(`${failed ? 'FAIL' : 'ok  '} ${name} (${passed}/${passed + failed}, ${seconds} s)`)
  if (failed || flags.verbose) console.log(output.replace(TALLY, ''))
  const titles = [...output.matchAll(/^ +FAIL .*?(".*")$/gm)].map(([, title]) => `\n     ${title}`)
  return { passed, failed, recap: failed ? `FAIL ${name}${titles.join('')}\n` : '' }
}

const files = longestFirst(chooseFiles())
if (files.length === 0) fail('no test file is left to run')
for (const folder of new Set(files.map(installOf))) if (folder) installPackages(join(root, folder))
const cores = files.some(isOnEachCore) ? chooseCores() : []
const queue = files.flatMap((file) => (isOnEachCore(file) ? cores.map((core) => ({ file, core })) : [{ file }]))
process.env.HOTLANE_REDIS_SERVER = redisServer()
if (files.some((file) => file.includes('sql'))) installSqlServers()
// A developer's own server is never a test's default.
delete process.env.REDIS_URL
delete process.env.DATABASE_URL

process.on('exit', () => groups.forEach(endGroup))
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => fail(`stopped by ${signal}`))

const total = { passed: 0, failed: 0, recap: '' }
async function work() {
  for (let job = queue.shift(); job; job = queue.shift()) {
    const { passed, failed, recap } = await runFile(job)
    total.passed += passed
    total.failed += failed
    total.recap += recap
  }
}
await Promise.all(Array.from({ length: Number(flags.jobs) }, work))
writeFileSync(TIMES, JSON.stringify(secondsOf))
console.log(`\n${total.recap}${total.passed} passed, ${total.failed} failed, in ${Math.round(process.uptime())} s`)
process.exitCode = total.failed === 0 ? 0 : 1
