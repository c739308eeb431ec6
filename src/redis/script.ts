import { hash } from 'node:crypto'
import { readFileSync } from 'node:fs'

export type Argument = string | number | Buffer

/** One command for Redis. With a `script`, `args` are those of EVAL after the source. */
export interface Request {
  args: Argument[]
  script?: Script
  /** Strings in the reply come as Buffers. */
  binary?: boolean
}

export class Script {
  readonly source: string
  readonly sha: string

  constructor(file: URL) {
    this.source = readFileSync(file, 'utf8')
    this.sha = hash('sha1', this.source)
  }

  request(keys: readonly string[], args: readonly Argument[], binary: boolean = false): Request {
    return { script: this, args: ([keys.length] as Argument[]).concat(keys, args), binary }
  }
}
