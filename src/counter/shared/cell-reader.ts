import { type PlainId, plainId } from '../../base/count.js'
import {
  DATED,
  LABEL,
  LABEL_LENGTH_BITS,
  LONG,
  LONG_BYTES,
  MAX_COUNTERS,
  PAGE_BYTES,
  TAG,
  TAG_FLAG_BITS,
  TEXT,
  WEIGHTED,
} from './layout.js'

/** Reads what a published cell says of itself, in a live arena or in a dead process's file. */
export class CellReader {
  readonly words: Int32Array
  readonly bytes: Buffer

  constructor(buffer: ArrayBufferLike) {
    this.words = new Int32Array(buffer)
    this.bytes = Buffer.from(buffer)
  }

  counterOf(cell: number): number {
    return (this.words[cell + TAG] >>> TAG_FLAG_BITS) & (MAX_COUNTERS - 1)
  }

  idOf(cell: number): PlainId {
    const label = this.words[cell + LABEL]
    const tag = this.words[cell + TAG]
    if ((tag & TEXT) === 0) return label
    const start = this.#textStart(cell)
    const length = (label & (LONG_BYTES - 1)) + (tag & LONG ? LONG_BYTES : 0)
    return plainId(this.bytes.toString('utf8', start, start + length))
  }

  /** The epoch minute that its counts belong to, which is `otherwise` unless they were dated. */
  minuteOf(cell: number, otherwise: number): number {
    const tag = this.words[cell + TAG]
    return tag & DATED ? this.bytes.readInt32LE(this.#textStart(cell) - (tag & WEIGHTED ? 12 : 4)) : otherwise
  }

  /** What `units` of this cell's total come to. A weighted cell never holds more than one. */
  deltaOf(cell: number, units: number): number {
    if ((this.words[cell + TAG] & WEIGHTED) === 0) return units
    return units * this.bytes.readDoubleLE(this.#textStart(cell) - 8)
  }

  /** Pages lie at multiples of their size. */
  #textStart(cell: number): number {
    return cell * 4 - ((cell * 4) % PAGE_BYTES) + (this.words[cell + LABEL] >>> LABEL_LENGTH_BITS)
  }
}
