import type { PlainId } from '../base/count.js'
import { heapBytes } from '../base/heap.js'
import type { Action, Batch, Command, CounterInfo } from './batch.js'
import type { Chain } from './chain.js'

/** Acknowledged batches are kept this long while the destination is up, for a failover to forget. */
export const KEEP_MS = 30_000
const MAX_BYTES = Math.min(64 * 2 ** 20, heapBytes() / 8)
/** Trimming a little further than needed keeps it from running for every batch. */
const TRIM_TO_BYTES = MAX_BYTES * 0.9
const BATCH_BYTES = 600
const COMMAND_BYTES = 64

/** An amount stands for an unbounded `incr`, or for a `once` if it has a fingerprint. Undefined: withdrawn. */
type PackedAction = number | Action | undefined
type Row = [counter: CounterInfo, id: PlainId, shard: number, minute: number, packed: PackedAction]
const ROW_LENGTH = 5

/** A batch's commands as a few objects. Keeping them as they are is a quarter of the time in the atomic benchmark. */
interface Packed {
  rows: Row[number][]
  /** One for each row, between spaces. */
  fingerprints: string
  /** What the ids that are text take. */
  textBytes: number
}

/** The batches that the destination has acknowledged lately, oldest first, in case a failover forgets them. */
export class ReplayBuffer {
  readonly #batches = new Map<Batch, Packed | undefined>()
  readonly #laneOf: (partition: number) => { chain: Chain; suspect: boolean }
  #bytes = 0

  constructor(laneOf: (partition: number) => { chain: Chain; suspect: boolean }) {
    this.#laneOf = laneOf
  }

  /** The batch is without its commands until `recall`. */
  add(batch: Batch): void {
    const packed = batch.commands.length > 0 ? pack(batch.commands.splice(0)) : undefined
    this.#batches.set(batch, packed)
    this.#bytes += bytesOf(batch, packed)
    if (this.#bytes > MAX_BYTES) this.trim(-Infinity)
  }

  commandsOf(batch: Batch): Command[] {
    const packed = this.#batches.get(batch)
    return packed ? unpack(packed, batch) : batch.commands
  }

  /** Makes a batch whole again, to be sent once more. False if it was not kept. */
  recall(batch: Batch): boolean {
    const kept = this.#batches.has(batch)
    const packed = this.#remove(batch)
    if (packed) batch.commands.push(...unpack(packed, batch))
    return kept
  }

  /** Drops what was acknowledged by `oldest`, unless the destination may have forgotten it; and what does not fit. */
  trim(oldest: number): void {
    for (const batch of this.#batches.keys()) {
      const lane = this.#laneOf(batch.partition)
      if (this.#bytes <= TRIM_TO_BYTES && (batch.acknowledgedAt! > oldest || lane.suspect)) break
      lane.chain.drop(batch)
      this.#remove(batch)
    }
  }

  #remove(batch: Batch): Packed | undefined {
    const packed = this.#batches.get(batch)
    if (this.#batches.delete(batch)) this.#bytes -= bytesOf(batch, packed)
    return packed
  }
}

/** In arrays, an id takes 40 bytes less than it was charged while it could be looked up. */
function bytesOf({ bytes, keys }: Batch, packed: Packed | undefined): number {
  const commands = (packed?.rows.length ?? 0) / ROW_LENGTH
  return BATCH_BYTES + bytes - 40 * keys + COMMAND_BYTES * commands + (packed?.textBytes ?? 0)
}

function pack(commands: Command[]): Packed {
  const rows: Packed['rows'] = []
  const fingerprints: string[] = []
  let textBytes = 0
  for (const { counter, id, shard, minute, action, withdrawn } of commands) {
    const brief = action.kind === 'once' || (action.kind === 'incr' && !action.bounds)
    rows.push(counter, id, shard, minute, withdrawn ? undefined : brief ? action.by : action)
    fingerprints.push(action.kind === 'once' ? action.fingerprint : '')
    if (typeof id === 'string') textBytes += 16 + id.length
  }
  return { rows, fingerprints: fingerprints.join(' '), textBytes }
}

/** Their callers have had their answers. */
function unpack({ rows, fingerprints }: Packed, batch: Batch): Command[] {
  return fingerprints.split(' ').map((fingerprint, i) => {
    const [counter, id, shard, minute, packed] = rows.slice(i * ROW_LENGTH, (i + 1) * ROW_LENGTH) as Row
    const by = typeof packed === 'number' ? packed : 0
    const action: Action =
      typeof packed === 'object' ? packed : fingerprint ? { kind: 'once', by, fingerprint } : { kind: 'incr', by }
    const { partition, since } = batch
    return { counter, id, shard, minute, action, partition, since, batch, withdrawn: packed === undefined, settle() {} }
  })
}
