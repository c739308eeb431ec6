// Opens a request log, gives it to the reader for its format, and tells of what was left out or assumed.
import { createReadStream } from 'node:fs'
import { pipeline } from 'node:stream'
import { createGunzip } from 'node:zlib'
import { InputError } from './fields.js'
import { isServerLog, readServerLog } from './server-log.js'
import { findLayout, readTable } from './table.js'
import { timeReader } from './times.js'

const HEAD_LENGTH = 32_768
const SIZELESS = 'rows counted as 0 bytes for having no size'
const TIMELESS = 'rows counted in no day for having no time'
const UNKNOWN = `has no 'path' column, and no request near its start. It must be UTF-8 text, or that in gzip:
  a server's log: the common, combined or W3C format, or a JSON object on each line
  or a table, best with a header such as time,path,bytes. From a workbook or UTF-16, save it as CSV UTF-8`

/** Yields `{ path, bytes, at, address }` for each request, the last two where the log has them. `note` is told of whatever was left out or assumed. */
export async function* readRequests(file, note) {
  const oddities = new Map()
  const tally = (what, line) =>
    oddities.set(what, { line, ...oddities.get(what), count: (oddities.get(what)?.count ?? 0) + 1 })
  const readTime = timeReader()
  let [requests, sized, timed] = [0, 0, 0]
  for await (const { line, leftOut, path, bytes, time, address } of readRows(file, note)) {
    if (leftOut) {
      tally(`rows left out for having ${leftOut}`, line)
      continue
    }
    requests++
    if (bytes === undefined) tally(SIZELESS, line)
    else sized++
    const { at, fault } = time ? readTime(time) : {}
    if (time) timed++
    if (at === undefined) tally(fault ? `rows counted in no day for having ${fault}` : TIMELESS, line)
    yield { path, bytes: bytes ?? 0, at, address }
  }
  if (timed === 0) oddities.delete(TIMELESS)
  if (sized === 0) oddities.delete(SIZELESS)
  for (const [what, { count, line }] of oddities) note(`${what}: ${count}, the first on line ${line}`)
  if (requests === 0) throw new InputError(`${file} has no requests`)
  if (sized === 0) note(`${file} has no 'bytes' column, or nothing in it, so only requests are counted`)
}

async function* readRows(file, note) {
  const text = textOf(file)
  try {
    const head = (await take(text, HEAD_LENGTH)).join('')
    if (head.trim() === '') throw new InputError(`${file} is empty`)
    if (isServerLog(head)) return yield* readServerLog(chain([head], text), file)
    const layout = findLayout(head)
    if (!layout) throw new InputError(`${file} ${UNKNOWN}`)
    if (layout.line === 0) {
      const sizes = layout.bytes < 0 ? '' : `, and column ${layout.bytes + 1} for bytes`
      note(`column ${layout.path + 1} is taken for paths${sizes}; to choose, add a header that has 'path' and 'bytes'`)
    }
    yield* readTable(chain([head.slice(layout.end)], text), layout, file)
  } finally {
    await text.return()
  }
}

/** The file as chunks of text, unpacked if it is gzip. */
async function* textOf(file) {
  const stream = createReadStream(file)
  try {
    const chunks = stream[Symbol.asyncIterator]()
    const start = await take(chunks, 2)
    let bytes = chain(start, chunks)
    if (Buffer.concat(start).toString('hex', 0, 2) === '1f8b') bytes = pipeline(bytes, createGunzip(), () => {})
    yield* ReadableStream.from(bytes).pipeThrough(new TextDecoderStream())
  } catch (error) {
    throw new InputError(`cannot read the request log: ${error.message}`)
  } finally {
    stream.destroy()
  }
}

/** The first chunks, until they have `length` between them. */
async function take(chunks, length) {
  const taken = []
  for (let next; length > 0 && !(next = await chunks.next()).done; length -= next.value.length) taken.push(next.value)
  return taken
}

async function* chain(first, rest) {
  yield* first
  yield* rest
}
