// The members of distinct counts, spelled out as keys and operations.
import type { Part } from '../../delivery/batch.js'
import { idOfPair, memberStart } from '../shared/members.js'
import type { CounterKeys } from './keys.js'
import type { AddMembers } from './operations.js'
import { expiryOf } from './ranges.js'

/** A part's members by id, for one PFADD each. The store names what it hands back by the places of these ids. */
export class MemberLists {
  readonly operation: AddMembers
  readonly ids: string[] = []
  /** For each count of the part, the place of its id. */
  readonly #places: number[]

  /** Appends to `keys` those that the operation names. */
  constructor({ counter, minute, ids: pairs, deltas }: Part<CounterKeys>, part: number, keys: string[], nowMs: number) {
    const members: string[][] = []
    const sizes: number[] = []
    const placeOf = new Map<string, number>()
    let [head, place] = ['', 0]
    this.#places = pairs.map((each, i) => {
      const pair = String(each)
      if (i === 0 || !pair.startsWith(head)) {
        head = pair.slice(0, memberStart(pair))
        place = placeOf.get(head) ?? members.length
        if (place === members.length) {
          placeOf.set(head, place)
          this.ids.push(idOfPair(pair))
          members.push([])
          sizes.push(0)
        }
      }
      // A count that has left the batch still gives its id a place, so that every send of the batch has the same places.
      if (deltas[i] !== 0) members[place].push(pair.slice(head.length))
      sizes[place] += Number(deltas[i])
      return place
    })
    const buckets = bucketsOf(counter, minute, nowMs)
    const stride = buckets.length > 0 ? 2 + buckets.length : 1
    this.operation = { op: 'add', part, key: keys.length + 1, deltas: sizes.map(String), members, buckets, stride }
    for (const id of this.ids) {
      keys.push(counter.total(id, 0))
      if (buckets.length === 0) continue
      const stem = counter.bucketStem(id)
      keys.push(stem + BUCKET_INDEX)
      for (const [name] of buckets) keys.push(stem + name)
    }
  }

  /** The runs of the part's counts that belong to the ids from one place up to another. */
  *countsOf(from: number, to: number): Generator<[from: number, to: number]> {
    const isAmong = (i: number): boolean => this.#places[i] >= from && this.#places[i] < to
    for (let i = 0, first = 0; i < this.#places.length; i++) {
      if (!isAmong(i)) first = i + 1
      else if (!isAmong(i + 1)) yield [first, i + 1]
    }
  }
}

/** Follows an id's stem in the key that lists its buckets, so that `delete` finds them under any retention. */
export const BUCKET_INDEX = 'index'

/** Follows the stem in a bucket's key. */
export function bucketName(step: string, start: number): string {
  return step[0] + start
}

function bucketsOf(counter: CounterKeys, minute: number, nowMs: number): AddMembers['buckets'] {
  const { calendar, keptMs } = counter
  return (keptMs ? (['hour', 'day'] as const) : []).flatMap((step) => {
    const start = calendar.start(step, minute)
    const expireAtMs = expiryOf(calendar, { step, start }, keptMs![step])
    return expireAtMs !== null && expireAtMs <= nowMs ? [] : [[bucketName(step, start), expireAtMs ?? 0]]
  })
}
