import { execFileSync } from 'node:child_process'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { condaPrefix, findProgram, installFromConda, run, say } from './toolchain.js'

const PACKAGE_MANAGERS = [
  { program: 'apt-get', commands: ['update -qq', 'install -qq -y --no-install-recommends redis-server'] },
  { program: 'dnf', commands: ['install -y valkey'] },
  { program: 'apk', commands: ['add redis'] },
  { program: 'pacman', commands: ['-S --noconfirm valkey'] },
  { program: 'brew', commands: ['install redis'], asUser: true },
]

/** The server for tests, benchmarks and examples: HOTLANE_REDIS_SERVER, else one on PATH, else one installed now. */
export function redisServer() {
  const found = process.env.HOTLANE_REDIS_SERVER || installed() || fromConda() || fromSystem()
  if (found) return found
  throw new Error('found no redis-server or valkey-server: put one on PATH, or name it in HOTLANE_REDIS_SERVER')
}

/** Such as 'Redis 7.0.15'. */
export function redisVersion() {
  const [, product, version] = /^(\w+).* v=(\S+)/.exec(execFileSync(redisServer(), ['--version'], { encoding: 'utf8' }))
  return `${product} ${version}`
}

function installed() {
  const cached = join(condaPrefix('redis-server'), 'bin', 'redis-server')
  return findProgram('redis-server') ?? findProgram('valkey-server') ?? (existsSync(cached) ? cached : undefined)
}

// Tried first, because it changes nothing outside this checkout.
function fromConda() {
  say('neither redis-server nor valkey-server is on PATH')
  return installFromConda('redis-server') && installed()
}

function fromSystem() {
  const manager = PACKAGE_MANAGERS.find(({ program }) => findProgram(program))
  if (!manager) return undefined
  const sudo = manager.asUser || process.getuid?.() === 0 ? [] : ['sudo']
  for (const command of manager.commands) {
    const [program, ...args] = [...sudo, manager.program, ...command.split(' ')]
    say(`running: ${[program, ...args].join(' ')}`)
    if (!run(program, args)) return undefined
  }
  return installed()
}
