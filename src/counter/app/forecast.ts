import { bytesOf, GROUP_BYTES } from '../../delivery/shared/charges.js'
import type { Arena } from '../shared/arena.js'

interface Shape {
  /** A leaderboard holds each id a second time. */
  copies: number
  /** How many more of the counter's ids may each be the first of a partition or a shard. */
  groupsLeft: number
}

/**
 * The most that one thread's cells can add to the service thread's heap when they are drained. A drain cannot
 * refuse a count, so the room has to be set aside while `incr` still can.
 */
export class Forecast {
  /** Whether some cell adds as much again in each minute, or for each shard, in which it is used. */
  recurs = false
  readonly #arena: Arena
  #shapes: (Shape | undefined)[] = []

  constructor(arena: Arena) {
    this.#arena = arena
  }

  /** Takes note of a new cell, and returns its bytes. */
  add(counter: number, id: number | string): number {
    const shape = (this.#shapes[counter] ??= this.#shapeOf(counter))
    return shape.copies * bytesOf(id) + (shape.groupsLeft-- > 0 ? GROUP_BYTES : 0)
  }

  clear(): void {
    this.recurs = false
    this.#shapes = []
  }

  #shapeOf(counter: number): Shape {
    const { retentionMs, windows, shards = 1 } = this.#arena.definitions.all()[counter]
    if (retentionMs || windows?.length || shards > 1) this.recurs = true
    return { copies: windows ? 2 : 1, groupsLeft: this.#arena.limits.partitions * shards + (windows ? 1 : 0) }
  }
}
