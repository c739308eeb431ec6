import type { ListLayout } from '../../base/definition-list.js'

/**
 * The arena: a header, then pages. Offsets are in 32-bit words unless their name says bytes.
 * With a journal the arena may be a file, so this layout is part of the journal format.
 *
 *   header  gate | incomplete | minute | bytes of definitions used | filters | offset of each definition | definitions
 *   page    256 totals | 256 tags | 256 labels | count | generation | text
 */

/** A `Gate`. It shares the array of the totals, so that an add checks it with one plain load. */
export const GATE = 0
/** `FULL` is open too, but has each add look up from the fast path: see `Stripe.trim`. */
export const Gate = { OPEN: 0, CLOSING: 1, CLOSED: 2, FULL: 3 } as const
/** 1 once some page could not be backed by the file, or `DISOWNED`. Recovery must then ignore all of it. */
export const INCOMPLETE = 1
/** The file has left its engine's journal. */
export const DISOWNED = 2
/** The epoch minute that counts not yet drained belong to. */
export const MINUTE = 2
/** 0 while the members of distinct counts may not be filtered. Any change makes the threads drop their filters. */
export const FILTERS = 4
export const MAX_COUNTERS = 4096
/** A multiple of 64 KiB, the largest page size of an operating system in use. */
export const HEADER_BYTES = 384 * 1024
const HEADER_WORDS = HEADER_BYTES / 4
/** Being in the arena, the counters' definitions let a recovery make sense of a dead process's cells. */
export const DEFINITIONS: ListLayout = {
  used: 3,
  offsets: 64,
  capacity: MAX_COUNTERS,
  textStart: (64 + MAX_COUNTERS) * 4,
  textEnd: HEADER_BYTES,
}

export const PAGE_BYTES = 8192
const PAGE_WORDS = PAGE_BYTES / 4
export const CELLS_PER_PAGE = 256
/** A cell is named by the index of its total. Its tag is this far on: the counter's index, between its flags. */
export const TAG = CELLS_PER_PAGE
export const TAG_FLAG_BITS = 2
/** Without this flag the label is the id itself. With it, the label says where in the page the id's text is. */
export const TEXT = 1
/** The total counts units of a weight: a float64, just before the text. For deltas past 32 bits. */
export const WEIGHTED = 2
/** The counts are of a minute of their own: an int32, just before the weight or the text. */
export const DATED = MAX_COUNTERS << TAG_FLAG_BITS
/** The text is 2,048 bytes longer than its label says. Only an id with a member or an add can be. */
export const LONG = DATED << 1
/** It is a meter's row: see row-cell.ts. With `WEIGHTED` it holds one add that is too large for that, as text after the id. */
export const ROW = LONG << 1
export const LABEL = 2 * CELLS_PER_PAGE
/** A text label is a byte offset, shifted over a length. */
export const LABEL_LENGTH_BITS = 11
export const LONG_BYTES = 1 << LABEL_LENGTH_BITS
/** How many cells are published. */
export const COUNT = 3 * CELLS_PER_PAGE
/** How often the page has been freed, which tells a journal's totals from those of a later life. */
export const GENERATION = COUNT + 1
export const TEXT_START_BYTES = (GENERATION + 1) * 4

/** No cell has this index: it lies in the header. */
export const NO_CELL = 0

/** What a page is charged against `maxPendingBytes`: about what its ids take once the service thread holds them. */
export const PAGE_COST_BYTES = 16_384

export function pageStart(page: number): number {
  return HEADER_WORDS + page * PAGE_WORDS
}

/** Cells in dense order, page after page: the index into the totals that the drain last saw. */
export function ordinalOf(cell: number): number {
  const offset = cell - HEADER_WORDS
  return Math.floor(offset / PAGE_WORDS) * CELLS_PER_PAGE + (offset % PAGE_WORDS)
}

export function cellAt(ordinal: number): number {
  return pageStart(Math.floor(ordinal / CELLS_PER_PAGE)) + (ordinal % CELLS_PER_PAGE)
}
