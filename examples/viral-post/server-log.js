// Reads the lines that servers write. Anyone can put junk into those, so a bad line is left out, and stops nothing.
import {
  ADDRESS_FIELDS,
  addressIn,
  BYTES_FIELDS,
  columnsOf,
  faultOf,
  InputError,
  ipIn,
  MAX_LINE_LENGTH,
  PATH_FIELDS,
  targetOf,
  TIME_FIELDS,
  whenAndWho,
  withoutQuery,
} from './fields.js'

/** The common and combined formats, whatever stands before the time and after the size. */
const TIME = /\[\d+\/\w+\/\d+[: ][\d:.]+(?: \S{1,6})?\] (".*)/s
const AFTER_TIME = /^"((?:\\.|[^\\])*?)" (?:\d{3}|-) (\d+|-)(?:\s|$)/
/** Load balancers quote the request too, but each has its own place for the size. */
const QUOTED_REQUEST = /[^\s,;|] "([A-Z]+ [^\s"]+ HTTP\/[\d.]+)"(?: |$)/
/** AWS's have three durations, two statuses, and the bytes received and sent, just before the request. */
const AWS_SIZE = /(?: -?[\d.]+){3}(?: (?:\d{1,3}|-)){2} \d+ (\d+) "/
const ANY_TIME = /\d\d?\/\w+\/\d{4}[: ][\d:.]+(?: [+-]\d{4})?|\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)?/
const LINE_END = /\r\n|\n|\r(?!$)/

export function isServerLog(head) {
  const read = lineReader()
  return head.split(LINE_END).some((line) => read(line.trim()))
}

/** Yields `{ line, path, bytes, time, address }`, or `{ line, leftOut }` with the reason. */
export async function* readServerLog(chunks, file) {
  const read = lineReader()
  let line = 0
  for await (const lines of linesOf(chunks, file)) {
    for (const text of lines.map((each) => each.trim())) {
      line++
      const request = read(text)
      if (!request && (text === '' || text.startsWith('#'))) continue
      const leftOut = request ? faultOf(request.path) : 'no path'
      yield leftOut ? { line, leftOut } : { line, ...request }
    }
  }
}

/** The whole lines of each chunk. */
async function* linesOf(chunks, file) {
  let rest = ''
  for await (const chunk of chunks) {
    const lines = (rest + chunk).split(LINE_END)
    rest = lines.pop()
    if (rest.length > MAX_LINE_LENGTH) throw new InputError(`${file} has a line of over ${MAX_LINE_LENGTH} characters`)
    yield lines
  }
  yield [rest]
}

/** Returns a function from a line to its request, if it has one. Formats may mix, as in a container's output. */
function lineReader() {
  /** Those of the W3C format, which IIS and CloudFront write. */
  let names, columns
  return function read(text) {
    if (text.startsWith('#Fields:')) columns = columnsOf((names = text.split(/\s+/).slice(1)))
    if (text.startsWith('#')) return undefined
    if (columns) {
      const cells = text.split(/[\t ]/)
      if (cells.length !== names.length) return undefined
      return requestOf(cells[columns.path], cells[columns.bytes], whenAndWho(cells, columns))
    }
    const entry = text.startsWith('{') ? parseJson(text) : undefined
    // Docker wraps each line that a container prints.
    if (typeof entry?.log === 'string') return read(entry.log.trim())
    return entry ? requestInEntry(entry) : requestInLine(text)
  }
}

function requestInEntry(entry) {
  const time = fieldOf(entry, TIME_FIELDS, ['string', 'number'])?.toString()
  const address = addressIn(fieldOf(entry, ADDRESS_FIELDS, ['string']))
  const size = fieldOf(entry, BYTES_FIELDS, ['string', 'number'])
  return requestOf(fieldOf(entry, PATH_FIELDS, ['string']), size, { time, address })
}

/** Only what stands before the request is searched for the time and the address, since a client can write the rest. */
function requestInLine(text) {
  const common = TIME.exec(text)
  const [, request = '', size] = AFTER_TIME.exec(common?.[1] ?? '') ?? QUOTED_REQUEST.exec(text) ?? []
  if (!targetOf(request)) return undefined
  const head = text.slice(0, text.indexOf(`"${request}"`) + 1)
  const words = head.slice(0, common?.index).trim().split(' ')
  const address = words.map(ipIn).find(Boolean) ?? (common ? addressIn(words.at(-3)) : undefined)
  const time = ANY_TIME.exec(head.slice(common?.index))?.[0]
  return requestOf(request, size ?? AWS_SIZE.exec(head)?.[1], { time, address })
}

/** Servers log '-' for what is absent, such as a reply's body. */
function requestOf(given = '', size = '', others) {
  const path = withoutQuery(targetOf(given) ?? given)
  if (path === '' || path === '-') return undefined
  return { path, bytes: size === '-' ? 0 : /^\d{1,15}$/.test(size) ? Number(size) : undefined, ...others }
}

function parseJson(text) {
  try {
    return JSON.parse(text.replace(/,$/, ''))
  } catch {
    return undefined
  }
}

function fieldOf(entry, fields, types) {
  for (const field of fields) {
    const value = entry[field] ?? field.split('.').reduce((object, name) => object?.[name], entry)
    if (types.includes(typeof value)) return value
  }
  return undefined
}
