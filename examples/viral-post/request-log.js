// Reads a request log as a server writes it or as a spreadsheet saves it.
import { isUtf8 } from 'node:buffer'
import { readFile } from 'node:fs/promises'
import { Readable } from 'node:stream'
import { CsvError, parse } from 'csv-parse'
import { printable } from './view.js'

const DELIMITERS = ['\t', ',', ';', '|']
const PATH_COLUMNS = ['path', 'url', 'uri']
const BYTES_COLUMNS = ['bytes', 'size']
const HEADER_WITHIN_LINES = 50
const CHUNK_BYTES = 65_536
const MAX_PATH_BYTES = 1024

export class InputError extends Error {}

/** Yields `{ path, bytes }` for each request. `note` is told of whatever was left out or assumed. */
export async function* readRequests(file, note) {
  const data = await readFile(file).catch((error) => {
    throw new InputError(`cannot read the request log: ${error.message}`)
  })
  const encoding = encodingOf(data, file)
  if (encoding === 'windows-1252') note(`${file} is not UTF-8, so it is read as Windows-1252`)
  const header = findHeader(new TextDecoder(encoding).decode(data.subarray(0, CHUNK_BYTES)), file)
  if (header.bytes < 0) note(`${file} has no 'bytes' column, so only requests are counted`)

  const rows = parse({
    delimiter: header.delimiter,
    record_delimiter: ['\r\n', '\n', '\r'],
    relax_column_count: true,
    relax_quotes: true,
    info: true,
  })
  Readable.from(decode(data, encoding, header.end)).pipe(rows)
  const readSize = sizeReader()
  const pathless = []
  let requests = 0
  let sizeless = 0
  try {
    for await (const { record, info } of rows) {
      const cells = record.map((cell) => cell.trim())
      if (cells.every((cell) => cell === '' || cell.startsWith('```'))) continue
      const line = header.line + info.lines
      const refuse = (problem) => new InputError(`${file}, line ${line}: ${problem}`)
      const [path = '', size = ''] = [cells[header.path], cells[header.bytes]]
      if (cells.slice(header.width).some(Boolean)) {
        throw refuse(`more cells than the header has; quote a value that contains '${printable(header.delimiter)}'`)
      }
      if (path === '' || /^(grand )?totals?:?$/i.test(path) || PATH_COLUMNS.includes(path.toLowerCase())) {
        pathless.push(line)
        continue
      }
      if (/[\r\n]/.test(path)) throw refuse('the path runs over several lines; is a quote left open above?')
      if (Buffer.byteLength(path) > MAX_PATH_BYTES) throw refuse(`the path is over ${MAX_PATH_BYTES} bytes; shorten it`)
      // Servers log '-' for a reply without a body.
      const bytes = size === '' || size === '-' ? 0 : readSize(size)
      if (bytes === undefined) throw refuse(`cannot read '${printable(size)}' as a number of bytes; write it as 1234`)
      if (size === '' && header.bytes >= 0) sizeless++
      requests++
      yield { path, bytes }
    }
  } catch (error) {
    throw error instanceof CsvError ? new InputError(`${file}, below the header: ${printable(error.message)}`) : error
  }
  if (requests === 0) throw new InputError(`${file} has a header but no requests`)
  if (pathless.length > 0)
    note(`rows left out for having no path: ${pathless.length}, the first on line ${pathless[0]}`)
  if (sizeless > 0) note(`rows counted as 0 bytes for having no size: ${sizeless}`)
}

function encodingOf(data, file) {
  const start = data.toString('hex', 0, 4)
  if (start === '504b0304' || start === 'd0cf11e0') throw new InputError(`${file} is a workbook; save it as CSV`)
  if (start.startsWith('1f8b')) throw new InputError(`${file} is compressed; unpack it with gunzip`)
  if (start.startsWith('fffe')) return 'utf-16le'
  if (start.startsWith('feff')) return 'utf-16be'
  return isUtf8(data) ? 'utf-8' : 'windows-1252'
}

/** The text after its first `skip` characters, which all lie in the first chunk. */
function* decode(data, encoding, skip) {
  const decoder = new TextDecoder(encoding)
  for (let start = 0; start < data.length; start += CHUNK_BYTES) {
    const text = decoder.decode(data.subarray(start, start + CHUNK_BYTES), { stream: true })
    yield start === 0 ? text.slice(skip) : text
  }
}

/** The header is the first line that names a path column, so titles and export details may stand above it. */
function findHeader(text, file) {
  if (text.trim() === '') throw new InputError(`${file} is empty`)
  const lines = [...text.matchAll(/([^\r\n]*)(?:\r\n|\r|\n|$)/g)].slice(0, HEADER_WITHIN_LINES)
  for (const [index, match] of lines.entries()) {
    for (const delimiter of DELIMITERS) {
      const names = match[1].split(delimiter).map((name) => name.replaceAll('"', '').trim().toLowerCase())
      const column = (known) => known.map((name) => names.indexOf(name)).find((at) => at >= 0) ?? -1
      const [path, bytes] = [column(PATH_COLUMNS), column(BYTES_COLUMNS)]
      if (path >= 0)
        return { delimiter, path, bytes, width: names.length, line: index + 1, end: match.index + match[0].length }
    }
  }
  throw new InputError(`${file} has no 'path' column; start it with a header such as: time,path,bytes`)
}

/** Bytes are whole, so 1,234 and 1.234 can only be thousands. 1.000 could be one: the rows above it decide. */
function sizeReader() {
  let thousandsMark
  return (cell) => {
    const text = cell.normalize('NFKC')
    const mark = /^[1-9]\d{0,2}([,. '’])\d{3}(?:\1\d{3})*$/.exec(text)?.[1]
    if (/^\d+[.,]000$/.test(text) && mark && mark !== thousandsMark) return undefined
    thousandsMark = mark ?? thousandsMark
    const plain = mark ? text.replaceAll(mark, '') : text.replace(',', '.')
    const size = /^\d+(\.\d+)?(e\+?\d+)?$/i.test(plain) ? Number(plain) : NaN
    return Number.isSafeInteger(size) ? size : undefined
  }
}
