import { type PlainId, plainId } from '../../base/count.js'
import { Tally } from '../../base/tally.js'
import {
  DATED,
  LABEL,
  LABEL_LENGTH_BITS,
  LONG,
  LONG_BYTES,
  MAX_COUNTERS,
  PAGE_BYTES,
  ROW,
  TAG,
  TAG_FLAG_BITS,
  TEXT,
  WEIGHTED,
} from './layout.js'
import { readRow } from './row-cell.js'

/** Reads what a published cell says of itself, in a live arena or in a dead process's file. */
export class CellReader {
  readonly words: Int32Array
  readonly floats: Float64Array
  readonly bytes: Buffer

  constructor(buffer: ArrayBufferLike) {
    this.words = new Int32Array(buffer)
    this.floats = new Float64Array(buffer)
    this.bytes = Buffer.from(buffer)
  }

  counterOf(cell: number): number {
    return (this.words[cell + TAG] >>> TAG_FLAG_BITS) & (MAX_COUNTERS - 1)
  }

  idOf(cell: number): PlainId {
    const tag = this.words[cell + TAG]
    if ((tag & TEXT) === 0) return this.words[cell + LABEL]
    const text = this.#textOf(cell)
    return tag & ROW && tag & WEIGHTED ? text.slice(0, text.indexOf('\n')) : plainId(text)
  }

  isRow(cell: number): boolean {
    return (this.words[cell + TAG] & (ROW | WEIGHTED)) === ROW
  }

  /** For a cell that `isRow`, and has had so many adds. */
  rowOf(cell: number, adds: number): Tally {
    return readRow(this.floats, this.words, this.textStartOf(cell), adds)
  }

  /** The epoch minute that its counts belong to, which is `otherwise` unless they were dated. */
  minuteOf(cell: number, otherwise: number): number {
    const tag = this.words[cell + TAG]
    return tag & DATED ? this.bytes.readInt32LE(this.textStartOf(cell) - (tag & WEIGHTED ? 12 : 4)) : otherwise
  }

  /** What `units` of this cell's total come to. A weighted cell never holds more than one. */
  deltaOf(cell: number, units: number): number | Tally {
    if ((this.words[cell + TAG] & WEIGHTED) === 0) return units
    if (this.words[cell + TAG] & ROW) return Tally.parse(this.#textOf(cell).split('\n')[1])!
    return units * this.bytes.readDoubleLE(this.textStartOf(cell) - 8)
  }

  /** Pages lie at multiples of their size. */
  textStartOf(cell: number): number {
    return cell * 4 - ((cell * 4) % PAGE_BYTES) + (this.words[cell + LABEL] >>> LABEL_LENGTH_BITS)
  }

  #textOf(cell: number): string {
    const start = this.textStartOf(cell)
    const length = (this.words[cell + LABEL] & (LONG_BYTES - 1)) + (this.words[cell + TAG] & LONG ? LONG_BYTES : 0)
    return this.bytes.toString('utf8', start, start + length)
  }
}
