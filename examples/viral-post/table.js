// Reads requests from CSV and its kin, as a program exports them or a spreadsheet saves them.
import { pipeline } from 'node:stream'
import { CsvError, parse } from 'csv-parse'
import { parse as parseText } from 'csv-parse/sync'
import {
  columnOf,
  columnsOf,
  faultOf,
  InputError,
  ipIn,
  MAX_LINE_LENGTH,
  PATH_FIELDS,
  targetOf,
  whenAndWho,
  withoutQuery,
} from './fields.js'
import { SERIAL, timeReader } from './times.js'
import { printable } from './view.js'

const DELIMITERS = ['\t', ',', ';', '|']
const HEAD_LINES = 50
/** More is a time in milliseconds. */
const MAX_GUESSED_BYTES = 1e11
const LENIENT = { relax_column_count: true, relax_quotes: true }

const isStatus = (number) => number >= 100 && number < 600
const isPath = (cell) => /^(\/|https?:\/\/)\S*$/.test(cell) || targetOf(cell) !== undefined

/**
 * Where the paths, sizes, times and addresses are, judging by the file's start. Undefined if it is no table.
 * `line` and `end` tell how many lines and characters come before the first row.
 */
export function findLayout(head) {
  const lines = [...head.matchAll(/([^\r\n]*)(?:\r\n|\r|\n|$)/g)].slice(0, HEAD_LINES)
  const readings = DELIMITERS.map((delimiter) => ({
    delimiter,
    rows: lines.map(([, text]) => cellsOf(text, delimiter)),
  }))
  // The header is the first line that names a path column, so titles and export details may stand above it.
  for (const [index, match] of lines.entries()) {
    for (const { delimiter, rows } of readings) {
      const names = rows[index]
      const columns = columnsOf(names)
      if (columns.path < 0 || names.some(isPath)) continue
      return { delimiter, ...columns, width: names.length, line: index + 1, end: match.index + match[0].length }
    }
  }
  const guesses = readings.flatMap(({ delimiter, rows }) => guessLayout(delimiter, rows) ?? [])
  return guesses.sort((a, b) => b.width - a.width)[0]
}

function cellsOf(text, delimiter) {
  try {
    return (parseText(text, { delimiter, ...LENIENT })[0] ?? []).map((cell) => cell.trim())
  } catch {
    return []
  }
}

/** Without a header: the first column that is mostly paths, and the sizes only if just one column after it can be them. */
function guessLayout(delimiter, all) {
  const rows = all.filter((cells) => cells.some(Boolean))
  const width = rows.map((cells) => cells.length).sort((a, b) => a - b)[(rows.length - 1) >> 1]
  const indexes = Array.from({ length: width }, (_, index) => index)
  const mostly = (test) =>
    indexes.find((index) => rows.filter((cells) => test(cells[index] ?? '')).length * 2 >= rows.length)
  // A column of whole URLs may be the referrer.
  const path = mostly((cell) => isPath(cell) && !cell.startsWith('http')) ?? mostly(isPath)
  if (path === undefined) return undefined
  const sizes = indexes.slice(path + 1).filter((index) => {
    const cells = rows.filter((row) => isPath(row[path] ?? '')).map((row) => row[index] ?? '')
    const numbers = cells.filter((cell) => cell !== '' && cell !== '-').map(sizeReader())
    return numbers.every((number) => number < MAX_GUESSED_BYTES) && !numbers.every(isStatus)
  })
  const readTime = timeReader()
  // With no header to say otherwise, a number of five digits is a size.
  const date = mostly((cell) => !SERIAL.test(cell) && readTime(cell).at !== undefined) ?? -1
  const time = mostly((cell) => /^\d\d?:\d\d(:[\d.]+)?$/.test(cell)) ?? date
  const others = { time, date, address: mostly(ipIn) ?? -1 }
  return { delimiter, path, bytes: sizes.length === 1 ? sizes[0] : -1, ...others, width, line: 0, end: 0 }
}

/** Yields `{ line, path, bytes, time, address }`, or `{ line, leftOut }` with the reason. `chunks` begin with the first row. */
export async function* readTable(chunks, layout, file) {
  const { delimiter } = layout
  const options = { delimiter, record_delimiter: ['\r\n', '\n', '\r'], max_record_size: MAX_LINE_LENGTH, info: true }
  const rows = pipeline(chunks, parse({ ...options, ...LENIENT }), () => {})
  const readSize = sizeReader()
  try {
    for await (const { record, info } of rows) {
      const cells = record.map((cell) => cell.trim())
      if (cells.every((cell) => cell === '' || cell.startsWith('```'))) continue
      const line = layout.line + info.lines
      const refuse = (problem) => new InputError(`${file}, line ${line}: ${problem}`)
      const [cell = '', size = ''] = [cells[layout.path], cells[layout.bytes]]
      if (cells.slice(layout.width).some(Boolean)) {
        throw refuse(`more cells than the table has columns; quote a value that contains '${printable(delimiter)}'`)
      }
      if (/[\r\n]/.test(cell)) throw refuse('the path runs over several lines; is a quote left open above?')
      if (layout.line > 0 ? isLabel(cell) : !isPath(cell)) {
        yield { line, leftOut: 'no path' }
        continue
      }
      const target = targetOf(cell)
      const path = target === undefined ? cell : withoutQuery(target)
      const fault = faultOf(path)
      if (fault) throw refuse(`${fault}; ${fault.includes('UTF-8') ? 'save the file as CSV UTF-8' : 'shorten it'}`)
      const bytes = size === '-' ? 0 : readSize(size)
      if (bytes === undefined && size !== '') {
        throw refuse(`cannot read '${printable(size)}' as a number of bytes; write it as 1234`)
      }
      yield { line, path, bytes, ...whenAndWho(cells, layout) }
    }
  } catch (error) {
    throw error instanceof CsvError ? new InputError(`${file}, in its rows: ${printable(error.message)}`) : error
  }
}

/** What stands in the path column of a blank, a total or a repeated header. */
function isLabel(cell) {
  return /^(-?|(grand )?totals?:?)$/i.test(cell) || (!cell.startsWith('/') && columnOf(PATH_FIELDS, [cell]) === 0)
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
