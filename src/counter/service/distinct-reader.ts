// Which keys make up a distinct count's answers. The command line reads through these too.
import { pairOf } from '../shared/members.js'
import type { CounterKeys } from '../stores/keys.js'
import { bucketName } from '../stores/members.js'
import type { Bucket } from '../stores/ranges.js'
import type { SketchKey, SketchStore } from '../stores/store.js'

const POINTS_PER_ROUND = 200

/** The members of all these ids together: in these buckets, or else ever. */
export function countMembers(
  store: SketchStore,
  counter: CounterKeys,
  ids: string[],
  buckets?: Bucket[],
): Promise<number> {
  return store.count(keysOf(counter, ids, buckets))
}

/** The members of one id in each point of a series. */
export async function countPoints(
  store: SketchStore,
  counter: CounterKeys,
  id: string,
  points: { buckets: Bucket[] }[],
): Promise<number[]> {
  const counts: number[] = []
  const perRound = Math.ceil(POINTS_PER_ROUND / (points.at(0)?.buckets.length ?? 1))
  for (let first = 0; first < points.length; first += perRound) {
    const round = points
      .slice(first, first + perRound)
      .map(({ buckets }) => countMembers(store, counter, [id], buckets))
    counts.push(...(await Promise.all(round)))
  }
  return counts
}

function* keysOf(counter: CounterKeys, ids: string[], buckets: Bucket[] | undefined): Generator<SketchKey> {
  for (const id of ids) {
    const slot = counter.slotOf(pairOf(id, ''), 0)
    if (!buckets) yield { key: counter.total(id, 0), slot }
    const stem = buckets && counter.bucketStem(id)
    for (const { step, start } of buckets ?? []) yield { key: stem + bucketName(step, start), slot }
  }
}
