import { createRequire } from 'node:module'
import { invalid, meantBy } from '../base/check.js'
import { HotlaneError } from '../base/errors.js'
import { type Command, EXIT, type Flag, readFlags, statusOf } from './command.js'
import { doctor } from './doctor.js'
import { exportCounter } from './export.js'
import { get } from './get.js'
import { limiterGet, limiterReset } from './limiter.js'
import { list } from './list.js'
import { planCache } from './plan-cache.js'
import { planCounter } from './plan-counter.js'
import { planSql } from './plan-sql.js'
import { refused } from './refused.js'
import { schema } from './schema.js'
import { printable, table, toJson } from './text.js'
import { top } from './top.js'

const COMMANDS = new Map<string, Command>([
  ['plan counter', planCounter],
  ['plan cache', planCache],
  ['plan sql', planSql],
  ['doctor', doctor],
  ['schema', schema],
  ['list', list],
  ['top', top],
  ['get', get],
  ['export', exportCounter],
  ['refused', refused],
  ['limiter get', limiterGet],
  ['limiter reset', limiterReset],
])
const COMMON_FLAGS: Record<string, Flag> = {
  json: { help: 'print JSON' },
  help: { help: 'print this help' },
  version: { help: 'print the version' },
}

/** Runs a command line, and resolves to its exit status. */
export async function main(line: string[]): Promise<number> {
  // What follows -- is an operand, even if it reads like a flag.
  const argv = line.slice(0, line.includes('--') ? line.indexOf('--') : undefined)
  const json = argv.includes('--json')
  const args = argv.slice(argv[0] === 'help' ? 1 : 0).filter((arg) => arg !== '--json')
  const [name, command] = [...COMMANDS].find(([key]) => key.split(' ').every((word, at) => args[at] === word)) ?? []
  try {
    if (argv.includes('--version') || argv.includes('-v')) {
      const { version } = createRequire(import.meta.url)('../../package.json') as { version: string }
      console.log(json ? JSON.stringify({ version }) : version)
      return EXIT.ok
    }
    if (argv.length === 0 || argv[0] === 'help' || argv.includes('--help') || argv.includes('-h')) {
      console.log(name && command ? helpFor(name, command) : overview())
      return EXIT.ok
    }
    if (!name || !command) throw unknownCommand(args)
    const rest = [...args.slice(name.split(' ').length), ...(json ? ['--json'] : []), ...line.slice(argv.length)]
    const given = readFlags(rest, { ...command.flags, ...COMMON_FLAGS }, command.operands)
    const outcome = await command.run(given)
    if (typeof outcome === 'number') return outcome
    console.log(json ? toJson(outcome.json, 2) : outcome.text)
    return outcome.status
  } catch (error) {
    if (!(error instanceof HotlaneError)) throw error
    const status = statusOf(error)
    const hint = status === EXIT.usage ? `\nSee hotlane ${name ? `${name} ` : ''}--help` : ''
    if (json) console.log(toJson({ error: { code: error.code, message: error.message } }, 2))
    else console.error(`hotlane: ${printable(error.message)}${hint}`)
    return status
  }
}

function unknownCommand(args: string[]): Error {
  const names = [...COMMANDS.keys()]
  const words = args.slice(0, 2).filter((arg) => /^\w{1,32}$/.test(arg))
  const meant = meantBy(words.join(' '), names) ?? meantBy(words[0] ?? '', names)
  return invalid('command', meant ? `unknown; did you mean ${meant}?` : `expected one of ${names.join(', ')}`)
}

function overview(): string {
  return [
    'Usage: hotlane COMMAND [FLAGS]',
    table([...COMMANDS].map(([name, { summary }]) => [`  ${name}`, summary])),
    flagTable(COMMON_FLAGS),
    'hotlane COMMAND --help lists the flags of a command.',
    'Exit status: 0 fine, 1 a problem or a failure, 2 wrong usage, 3 a server could not be reached.',
  ].join('\n\n')
}

function helpFor(name: string, { summary, example, flags, operands = [] }: Command): string {
  const usage = `Usage: hotlane ${[name, ...operands].join(' ')} [FLAGS]`
  return [usage, summary, flagTable({ ...flags, ...COMMON_FLAGS }), `Example: hotlane ${name} ${example}`].join('\n\n')
}

function flagTable(flags: Record<string, Flag>): string {
  return table(Object.entries(flags).map(([name, { value = '', help }]) => [`  --${name} ${value}`, help]))
}
