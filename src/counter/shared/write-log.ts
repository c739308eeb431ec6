import type { PlainId } from '../../base/count.js'
import type { Action, Command, Ticket } from './commands.js'

/** Commands as flat JSON, five values each. A counter is a place in some list, and a plain increment is its amount. */
export type Rows = (PlainId | Action)[]

/** A request that the store has answered: the commands that took effect, and the others. */
export type Entry = [ticket: Ticket, effective: Rows, idle: Rows]

export function addRow(rows: Rows, counter: number, { id, shard, minute, action }: Command<unknown>): void {
  rows.push(counter, id, shard, minute, action.kind === 'incr' && !action.bounds ? action.by : action)
}

export function commandsIn<C>(rows: Rows, counterAt: (place: number) => C): Command<C>[] {
  const commands: Command<C>[] = []
  for (let at = 0; at < rows.length; at += 5) {
    const packed = rows[at + 4] as number | Action
    commands.push({
      counter: counterAt(rows[at] as number),
      id: rows[at + 1] as PlainId,
      shard: rows[at + 2] as number,
      minute: rows[at + 3] as number,
      action: typeof packed === 'number' ? { kind: 'incr', by: packed } : packed,
    })
  }
  return commands
}

/** How many bytes have been written, and read. Both wrap, and each has one writer. */
const [WRITTEN, READ] = [0, 1]
const HEAD_BYTES = 8
const RING_BYTES = 2 ** 20
/** The reader is woken each time that this much more has been written. */
const WAKE_BYTES = RING_BYTES / 8

/**
 * What one thread has written over its own connection, for the service thread to restore after a failover. It is a ring
 * of lines in shared memory, so an entry costs no message, and outlives a thread that is terminated.
 */
export class WriteLog {
  readonly memory: SharedArrayBuffer
  readonly #counts: Int32Array
  readonly #ring: Buffer

  constructor(memory: SharedArrayBuffer = new SharedArrayBuffer(HEAD_BYTES + RING_BYTES)) {
    this.memory = memory
    this.#counts = new Int32Array(memory, 0, 2)
    this.#ring = Buffer.from(memory, HEAD_BYTES)
  }

  /** False if there is no room. */
  add(entry: Entry, wake: () => void): boolean {
    const [line, written] = [`${JSON.stringify(entry)}\n`, this.#counts[WRITTEN]]
    const [at, room] = [written & (RING_BYTES - 1), RING_BYTES - ((written - Atomics.load(this.#counts, READ)) | 0)]
    const length = Buffer.byteLength(line)
    if (length > room) return false
    if (at + length <= RING_BYTES) this.#ring.write(line, at)
    else {
      const bytes = Buffer.from(line)
      bytes.copy(this.#ring, 0, bytes.copy(this.#ring, at))
    }
    // Publishes the line.
    Atomics.store(this.#counts, WRITTEN, written + length)
    if ((at % WAKE_BYTES) + length >= WAKE_BYTES) wake()
    return true
  }

  /** Removes all entries, and returns them as text. */
  take(): string[] {
    const [read, written] = [this.#counts[READ], Atomics.load(this.#counts, WRITTEN)]
    if (read === written) return []
    const from = read & (RING_BYTES - 1)
    const to = from + ((written - read) | 0)
    const pieces = [this.#ring.subarray(from, to), this.#ring.subarray(0, Math.max(to - RING_BYTES, 0))]
    const text = Buffer.concat(pieces).toString()
    Atomics.store(this.#counts, READ, written)
    return text.slice(0, -1).split('\n')
  }
}
