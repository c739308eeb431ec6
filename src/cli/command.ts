import { parseArgs } from 'node:util'
import { invalid, meantBy, show } from '../base/check.js'
import { hasCode } from '../base/errors.js'

export const EXIT = { ok: 0, findings: 1, failed: 1, usage: 2, unreachable: 3 } as const

export function statusOf(error: unknown): number {
  if (hasCode(error, 'INVALID_ARGUMENT')) return EXIT.usage
  return hasCode(error, 'STORE_UNAVAILABLE') || hasCode(error, 'OUTCOME_UNKNOWN') ? EXIT.unreachable : EXIT.failed
}

export interface Flag {
  /** What stands for its value in the help. A flag without one takes no value. */
  value?: string
  help: string
  repeatable?: boolean
}

/** The values given for each flag and operand, by name. A flag that takes no value has none. */
export type Given = ReadonlyMap<string, readonly string[]>

export interface Outcome {
  text: string
  json: object
  status: number
}

export interface Command {
  summary: string
  example: string
  /** The words that it needs besides flags, named in capitals. */
  operands?: string[]
  flags: Record<string, Flag>
  /** One that has done its own printing gives only the exit status. */
  run(given: Given): Outcome | Promise<Outcome | number>
}

export function readFlags(args: string[], flags: Record<string, Flag>, operands: string[] = []): Given {
  const types = Object.entries(flags).map(
    ([name, { value }]) => [name, { type: value ? 'string' : 'boolean' }] as const,
  )
  const { tokens } = parseArgs({ args, options: Object.fromEntries(types), strict: false, tokens: true })
  const given = new Map<string, string[]>()
  const missing = [...operands]
  let previous: string | undefined
  for (const token of tokens) {
    if (token.kind === 'option-terminator') continue
    if (token.kind === 'positional' && missing.length > 0) {
      given.set(missing.shift()!, [token.value])
      previous = operands.at(-1 - missing.length)
      continue
    }
    // The stray word is not quoted: it may be an address with a password.
    if (token.kind === 'positional') {
      throw previous
        ? invalid(previous, 'is followed by a stray word; put quotes around a value that contains a space')
        : invalid('arguments', `each value needs its flag, such as --${Object.keys(flags)[0]}`)
    }
    const { name, rawName, value } = token
    if (!Object.hasOwn(flags, name)) {
      if (missing.length > 0 && !rawName.startsWith('--')) {
        throw invalid(missing[0], 'if it starts with a dash, put it last, after --')
      }
      const meant = meantBy(name, Object.keys(flags))
      throw invalid(show(rawName), `unknown flag${meant ? `; did you mean --${meant}?` : ''}`)
    }
    const flag = flags[name]
    if (flag.value && (value === undefined || value.startsWith('--'))) throw invalid(rawName, `needs a value`)
    if (!flag.value && value !== undefined) throw invalid(rawName, 'takes no value')
    if (given.has(name) && !flag.repeatable) throw invalid(rawName, 'is given twice')
    given.set(name, [...(given.get(name) ?? []), ...(value === undefined ? [] : [value])])
    previous = rawName
  }
  if (missing.length > 0) throw invalid(missing[0], 'is missing')
  return given
}

/** A flag's value as `read` understands it. Without a `fallback` the flag is required. */
export function valueOf<T>(given: Given, name: string, read: (flag: string, text: string) => T, fallback?: string): T {
  const text = given.get(name)?.[0] ?? fallback
  if (text === undefined) throw invalid(`--${name}`, 'is required')
  return read(`--${name}`, text)
}
