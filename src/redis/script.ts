import { hash } from 'node:crypto'
import { readFileSync } from 'node:fs'

export type Argument = string | number | Buffer

/** One command for Redis. With a `script`, `args` are those of EVAL after the source. */
export interface Request {
  args: Argument[]
  script?: Script
  /** Strings in the reply come as Buffers. */
  binary?: boolean
  /** The whole EVALSHA as it goes on the wire, if that is known already. */
  wire?: Buffer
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

  /** A request that is encoded once, however many servers it goes to. */
  prepare(keys: readonly string[], args: readonly string[]): Request {
    const request = this.request(keys, args)
    let text = `*${request.args.length + 2}\r\n$7\r\nevalsha\r\n$40\r\n${this.sha}\r\n`
    for (const arg of request.args) text += `$${Buffer.byteLength(String(arg))}\r\n${String(arg)}\r\n`
    request.wire = Buffer.from(text)
    return request
  }
}
