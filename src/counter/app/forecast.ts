import { bytesOf } from '../../delivery/batch.js'
import { TALLY_BYTES } from '../../delivery/count-table.js'
import type { Arena } from '../shared/arena.js'
import { Definitions } from '../shared/definitions.js'

interface Shape {
  /** A leaderboard holds each id a second time. */
  copies: number
  /** How many more of the counter's ids may each be the first of a slot or a shard. */
  groupsLeft: number
}

/**
 * The most that one thread's cells can add to the service thread's heap when they are drained. A drain cannot
 * refuse a count, so the room has to be set aside while `incr` still can.
 */
export class Forecast {
  /** Whether some cell adds as much again in each minute, or for each shard, in which it is used. */
  recurs = false
  readonly #definitions: Definitions
  readonly #slots: number
  #shapes: (Shape | undefined)[] = []

  constructor(arena: Arena) {
    this.#definitions = new Definitions(arena)
    this.#slots = arena.limits.slots
  }

  /** Takes note of a new cell, and returns its bytes. */
  add(counter: number, id: number | string): number {
    const shape = (this.#shapes[counter] ??= this.#shapeOf(counter))
    return shape.copies * bytesOf(id) + (shape.groupsLeft-- > 0 ? TALLY_BYTES : 0)
  }

  clear(): void {
    this.recurs = false
    this.#shapes = []
  }

  #shapeOf(counter: number): Shape {
    const { retentionMs, windows, shards = 1 } = this.#definitions.all()[counter]
    if (retentionMs || windows?.length || shards > 1) this.recurs = true
    return { copies: windows ? 2 : 1, groupsLeft: this.#slots * shards + (windows ? 1 : 0) }
  }
}
