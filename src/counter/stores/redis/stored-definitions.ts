// The lines in which Redis keeps a name's definitions: '<nonce> <definition as JSON>', the latest first.
import { bareOf, type Definition } from '../../shared/definition.js'

/** A name alone says that no options were given. `plain` tells `{}` from that. */
type Stored = Definition & { plain?: true }

/** What a process stores for one of its counters. */
export function lineTextOf(definition: Definition): string {
  const [text, bare] = [JSON.stringify(definition), JSON.stringify(bareOf(definition))]
  return definition.borrow ? bare : text === bare ? JSON.stringify({ ...definition, plain: true }) : text
}

export function textIn(line: string): string {
  return line.slice(line.indexOf(' ') + 1)
}

/** The definition that some process stored in a line. Undefined if this version can make no sense of it. */
export function definitionIn(line: string): Definition | undefined {
  try {
    const { plain: _, ...definition } = JSON.parse(textIn(line)) as Stored
    const { name, keyPattern = '*', windows = [] } = definition
    const usable = typeof name === 'string' && keyPattern.split('*').length === 2 && Array.isArray(windows)
    return usable ? definition : undefined
  } catch {
    return undefined
  }
}

/** The latest definition that was given with options, or else the name alone. */
export function latestIn(lines: string[]): Definition | undefined {
  let bare: Definition | undefined
  for (const line of lines) {
    const definition = definitionIn(line)
    if (definition && textIn(line) !== JSON.stringify(bareOf(definition))) return definition
    bare ??= definition
  }
  return bare
}

/** What a process that gives no options counts by. It never takes `expireAfter`, which destroys data. */
export function borrowedFrom(own: Definition, lines: string[]): Definition {
  const stored = latestIn(lines.filter((line) => definitionIn(line)?.distinct === own.distinct))
  return { ...stored, ...bareOf(own), expireAfterMs: undefined, borrow: 'taken' }
}
