import type { Delta } from '../../base/count.js'
import { Tally } from '../../base/tally.js'

/**
 * The cell of a meter's row. Its total counts the adds, and its values lie before its text, twice. This is part of journal
 * format 3.
 *
 *   even copy | odd copy | drained (int32) | sums (int16) | width (int16) | text
 *
 * A copy has a float64 for each column, which is NaN until an add names that column. The total says which copy is current.
 * An add writes the other copy and then raises the total, so a thread that is terminated at any instruction, or a process
 * that is killed, leaves a whole add or none.
 *
 * `drained` is the one word that the drain writes. Once it has reached the total, the next add starts the maxima afresh, so
 * that an old maximum never comes back to a row that the application has reset.
 */
export const HEAD_BYTES = 8
/** In place of `drained`: the writer is so quick that the drain cannot read the row, and must go on in a new cell. */
export const CROWDED = -1

export function rowBytes(width: number): number {
  return 2 * 8 * width + HEAD_BYTES
}

/** `textAt` is the byte at which the cell's text starts, and a multiple of 8. */
export function startRow(floats: Float64Array, words: Int32Array, textAt: number, sums: number, width: number): void {
  floats.fill(NaN, (textAt - rowBytes(width)) / 8, (textAt - HEAD_BYTES) / 8)
  words[drainedWordOf(textAt)] = 0
  words[drainedWordOf(textAt) + 1] = (width << 16) | sums
}

export function drainedWordOf(textAt: number): number {
  return (textAt - HEAD_BYTES) / 4
}

/** The row as it was after so many adds, provided that no further add has been published by the time that this returns. */
export function readRow(floats: Float64Array, words: Int32Array, textAt: number, adds: number): Tally {
  const shape = words[drainedWordOf(textAt) + 1]
  const width = shape >>> 16
  const first = (textAt - rowBytes(width)) / 8 + (adds & 1) * width
  // oxlint-disable-next-line unicorn/no-new-array -- pushing would reserve 17 places for each pending row
  const values = new Array<Delta | undefined>(width)
  for (let i = 0; i < width; i++) values[i] = Number.isNaN(floats[first + i]) ? undefined : floats[first + i]
  return new Tally(adds, shape & 0xffff, values)
}

/** What a row has gained since it was last drained. Its maxima are as they stand, since they may have started afresh. */
export function gainOf(row: Tally, drained: Tally | undefined): Tally {
  if (!drained) return row
  return row.plus(new Tally(drained.adds, row.sums, drained.values.slice(0, row.sums)).negated())
}
