// npm start [-- --seconds N]   a post goes viral
// npm start -- FILE            replays a request log, and prints the busiest paths and each day's requests and visitors
//
// Counts go to the embedded store, or to Redis if REDIS_URL is set.
import { randomBytes } from 'node:crypto'
import { availableParallelism } from 'node:os'
import { resolve } from 'node:path'
import { parseArgs } from 'node:util'
import { HotlaneError, createEngine } from 'hotlane'
import { Piscina } from 'piscina'
import { InputError } from './fields.js'
import { goViral } from './post.js'
import { replay } from './replay.js'

const USAGE = `usage: npm start [-- --seconds N]   count the likes of a viral post
       npm start -- FILE            replay a request log: the combined or W3C format, JSON lines, CSV or TSV; also in gzip`

async function main() {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { seconds: { type: 'string', default: '5' }, help: { type: 'boolean', short: 'h' } },
  })
  if (values.help) return console.log(USAGE)
  const seconds = Number(values.seconds)
  if (!(seconds > 0 && seconds <= 3600)) throw new InputError(`--seconds: '${values.seconds}' is not from 0 to 3600`)
  if (positionals.length > 1) throw new InputError(`expected one file, got ${positionals.length}\n${USAGE}`)

  const redis = process.env.REDIS_URL || 'memory'
  const prefix = `hotlane-demo:${randomBytes(4).toString('hex')}:`
  const engine = createEngine({ redis, prefix })
  const threads = Math.min(availableParallelism(), 8)
  const filename = new URL('worker.js', import.meta.url).href
  const pool = new Piscina({ filename, minThreads: threads, maxThreads: threads })
  try {
    await engine.ready()
    const store = redis === 'memory' ? 'the embedded store' : `Redis (keys ${prefix}*, kept for an hour at most)`
    console.log(
      `${threads} threads on the ${engine.core === 'ts' ? 'TypeScript' : 'native'} core count into ${store}\n`,
    )
    // npm runs scripts in the package's folder, and INIT_CWD is where it was called.
    const file = positionals[0] && resolve(process.env.INIT_CWD ?? '.', positionals[0])
    const exact = file ? await replay(engine, pool, file) : await goViral(engine, pool, seconds)
    process.exitCode = exact ? 0 : 1
  } finally {
    await pool.destroy()
    await engine.close()
  }
}

try {
  await main()
} catch (error) {
  const misuse = error instanceof InputError || error.code?.startsWith('ERR_PARSE_ARGS')
  if (!misuse && !(error instanceof HotlaneError)) throw error
  console.error(misuse ? error.message : `${error.code}: ${error.message}`)
  process.exitCode = misuse ? 2 : 1
}
