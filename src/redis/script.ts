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

/** On one line, so that the line numbers in Redis's errors are those of the script's own file. */
const PRELUDE = readFileSync(new URL('lua/prelude.lua', import.meta.url), 'utf8').replace(/(\s|--.*)+/g, ' ')

export class Script {
  readonly source: string
  readonly sha: string

  constructor(file: URL) {
    this.source = readFileSync(file, 'utf8').replace(/^(#!.*\r?\n)?/, (flags) => flags + PRELUDE)
    this.sha = hash('sha1', this.source)
  }

  request(keys: readonly string[], args: readonly Argument[], binary: boolean = false): Request {
    return { script: this, args: ([keys.length] as Argument[]).concat(keys, args), binary }
  }

  /** A request that is encoded once, however many servers it goes to, and in a third of the time that ioredis takes. */
  prepare(keys: readonly string[], args: readonly string[]): Request {
    const request = this.request(keys, args)
    const words = ['evalsha', this.sha, String(keys.length)].concat(keys, args)
    const text = encode(words, (word) => word.length)
    request.wire = Buffer.from(text)
    // Only text that is not ASCII needs measuring.
    if (request.wire.length !== text.length)
      request.wire = Buffer.from(encode(words, (word) => Buffer.byteLength(word)))
    return request
  }
}

const HEADS = Array.from({ length: 256 }, (_, bytes) => `\r\n$${bytes}\r\n`)

function encode(words: string[], bytesOf: (word: string) => number): string {
  let text = `*${words.length}`
  for (const word of words) {
    const bytes = bytesOf(word)
    text += (bytes < HEADS.length ? HEADS[bytes] : `\r\n$${bytes}\r\n`) + word
  }
  return `${text}\r\n`
}
