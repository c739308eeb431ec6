// npm run versions [-- FILTER...] [--only TEXT]
// Runs the tests on each supported Node and server, which it installs from conda-forge below .cache/.
// Nodes and servers do not interact, so they are paired and not crossed.
import { execFileSync } from 'node:child_process'
import { delimiter, join } from 'node:path'
import { parseArgs } from 'node:util'
import './build.js'
import { fail, installFromConda, run } from './toolchain.js'

const PAIRS = [
  ['nodejs=20', 'redis-server=7'],
  ['nodejs=22', 'valkey-server'],
  ['nodejs=24', 'redis-server=8'],
]

const { values: flags, positionals: filters } = parseArgs({
  allowPositionals: true,
  options: { only: { type: 'string' } },
})
const pairs = PAIRS.filter((pair) => pair.join(' ').includes(flags.only ?? ''))
if (pairs.length === 0) fail(`--only: '${flags.only}' is in none of ${PAIRS.flat().join(', ')}`)

function programOf(spec, name) {
  if (spec === `nodejs=${Number.parseInt(process.versions.node, 10)}`) return process.execPath
  return join(installFromConda(spec) ?? fail(`cannot install ${spec}; this needs micromamba, mamba or conda`), name)
}

const versionOf = (program) => /\d+\.\d+\.\d+/.exec(execFileSync(program, ['--version'], { encoding: 'utf8' }))[0]

const results = pairs.map(([nodeSpec, serverSpec]) => {
  const [serverName] = serverSpec.split('=')
  const [node, server] = [programOf(nodeSpec, 'node'), programOf(serverSpec, serverName)]
  const title = `Node ${versionOf(node)} with ${serverName} ${versionOf(server)}`
  console.log(`\n== ${title}`)
  const env = { ...process.env, PATH: join(node, '..') + delimiter + process.env.PATH, HOTLANE_REDIS_SERVER: server }
  return { title, passed: run(node, ['scripts/test.js', ...filters], { env, stdio: 'inherit' }) }
})

console.log()
for (const { title, passed } of results) console.log(`${passed ? 'ok  ' : 'FAIL'} ${title}`)
process.exitCode = results.every(({ passed }) => passed) ? 0 : 1
