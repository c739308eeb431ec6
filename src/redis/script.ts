import { hash } from 'node:crypto'
import preludeLua from './lua/prelude.lua.js'

export type Argument = string | number | Buffer

/** ElastiCache Serverless refuses a request with more, counting the command's name. */
export const MAX_ARGUMENTS = 3999

/** One command for Redis. With a `script`, `args` are those of EVAL after the source. */
export interface Request {
  args: Argument[]
  script?: Script
  /** Strings in the reply come as Buffers. */
  binary?: boolean
  /**
   * The script writes keys that it does not declare, so it must not follow ASK: the importing node would make them
   * afresh, while they still lie on the other.
   */
  undeclared?: boolean
  /** Its sender must know which server ran it, so it does not follow MOVED. */
  pinned?: boolean
}

/** The prelude's functions, each on one line, so that line numbers in Redis's errors are those of a script's file. */
const PRELUDE = onOneLine(preludeLua)
  .split(/(?=local function )/)
  .slice(1)

function onOneLine(lua: string): string {
  return lua.replace(/(\s|--.*)+/g, ' ')
}

/** Lua builds a function anew on every run, so a script gets only those that it calls. */
function preludeFor(body: string): string {
  const isCalled = (definition: string, code: string): boolean => code.includes(/\w+\(/.exec(definition)![0])
  return PRELUDE.reduceRight(
    (later, definition) => (isCalled(definition, later + body) ? definition + later : later),
    '',
  )
}

export class Script {
  readonly source: string
  readonly sha: string

  /** `body` is the text of a file x.lua, which is imported as 'x.lua.js'. It may call the functions of a `library`. */
  constructor(body: string, library: string = '') {
    this.source = body.replace(/^(#!.*\r?\n)?/, (flags) => flags + preludeFor(library + body) + onOneLine(library))
    this.sha = hash('sha1', this.source)
  }

  request(keys: readonly string[], args: readonly Argument[], binary: boolean = false): Request {
    return { script: this, args: ([keys.length] as Argument[]).concat(keys, args), binary }
  }
}
