import { HOUR_MS, MINUTE_MS } from '../base/duration.js'

export function figure(value: number): string {
  return value.toLocaleString('en-US', value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 })
}

export function counted(count: number, noun: string): string {
  return `${figure(count)} ${noun}${count === 1 ? '' : 's'}`
}

export function duration(ms: number): string {
  if (ms < 1000) return `${figure(ms)} ms`
  if (ms < MINUTE_MS) return `${figure(ms / 1000)} s`
  return ms < HOUR_MS ? `${figure(ms / MINUTE_MS)} min` : `${figure(ms / HOUR_MS)} h`
}

/** Left-aligned columns, three spaces apart. */
export function table(rows: string[][]): string {
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)))
  const line = (row: string[]): string => row.map((cell, column) => cell.padEnd(widths[column])).join('   ')
  return rows.map((row) => line(row).trimEnd()).join('\n')
}

/** Text from a server, with what a terminal would obey made visible. */
export function printable(text: string): string {
  return text.replaceAll(/[\p{Cc}\p{Bidi_Control}]/gu, (char) => `\\u{${char.codePointAt(0)?.toString(16)}}`)
}
