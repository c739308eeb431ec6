import { hasCode, HotlaneError } from '../../base/errors.js'
import { invalid, show } from '../../base/check.js'
import { MINUTE_MS } from '../../base/duration.js'
import type { PlainId } from '../../base/count.js'
import type { CounterKeys, Keyspace } from './keys.js'
import { Answer, type CounterStore, type Marker, type Reply } from './store.js'
import type { Zones } from './redis/zones.js'
import { type Attempt, type Batch, BOARD, type Command, type Group, type Outcome } from '../../delivery/batch.js'
import { planOf } from './plan.js'

/** What the outboxes of one engine share. */
export interface Depot {
  store: CounterStore
  space: Keyspace
  zones: Zones
  timeoutMs: number
  report: (error: HotlaneError) => void
  /** Figures for `stats`. */
  totals: { batches: number; writes: number; retries: number; replays: number; lostCounts: number }
}

const MAX_SKEW_MS = MINUTE_MS

/** Turns batches into the store's plans, and its replies into outcomes. */
export class Destination {
  readonly #depot: Depot
  #skewToldAt = -Infinity

  constructor(depot: Depot) {
    this.#depot = depot
  }

  /** Resolves once the batch can be spelled out. */
  prepare({ parts, commands }: Batch): Promise<unknown> {
    const claims: Promise<void>[] = []
    let last: CounterKeys | undefined
    for (const groups of [parts, commands]) {
      for (const { counter } of groups)
        if (counter.timed && counter !== last) claims.push(this.#claim((last = counter)))
    }
    return Promise.all(claims)
  }

  /** One try, which fails as `CounterStore.apply` does. */
  async apply(batch: Batch, { heard, awaited, cancel }: Attempt): Promise<Outcome | undefined> {
    const { store, space } = this.#depot
    const { writer, slot, after, seq, incarnation = '' } = batch
    const asked = batch.commands.filter((command) => !command.withdrawn)
    const whole = planOf(batch, space, Date.now())
    const { keys, operations } = cancel ? { keys: whole.keys.slice(0, 1), operations: [] } : whole
    const counted = cancel ? batch.countedBefore : batch.counted
    const plan = { writer, incarnation, after, seq, counted, heard, awaited, cancel, keys, operations }
    const reply = await store.apply(slot, plan)
    if (!reply) return undefined
    this.#checkClock(reply)
    if (reply.fault !== undefined) return brokenOff(batch, asked, reply.fault)
    return {
      cancelled: reply.cancelled ?? false,
      answers: reply.answers ? whole.answers.spread(reply.answers).map((answer, i) => read(answer, asked[i])) : [],
      handedBack: (reply.back ?? []).map(([part, from, to, complaint]) => {
        const group = batch.parts[part]
        return { part, from, to, reason: complaint ? waiting(group, group.ids[from], to - from, complaint) : undefined }
      }),
      dropped: (reply.refusals ?? []).map(([key, delta, complaint]) => ({
        size: Math.abs(Number(delta)),
        reason: rejected(`dropped the counts for key ${show(whole.keys[key - 1])}: ${complaint}`),
      })),
    }
  }

  readMarker(slot: number, writer: string): Promise<Marker> {
    return this.#depot.store.readMarker(slot, this.#depot.space.markers(slot), writer)
  }

  /** Whether the store has none of the keys that this content writes, which proves that it is not there. */
  lacks(content: Pick<Batch, 'slot' | 'parts' | 'commands'>): Promise<boolean> {
    const { store, space } = this.#depot
    return store.lacks(content.slot, planOf(content, space, Date.now()).keys.slice(1))
  }

  /** A full store takes no claim, and none of the counts either; but it must still be asked to delete. */
  async #claim(counter: CounterKeys): Promise<void> {
    try {
      await this.#depot.zones.claim(counter)
    } catch (error) {
      if (!hasCode(error, 'STORE_REJECTED') || !error.message.includes('OOM')) throw error
      await this.#depot.zones.calendarOf(counter).catch(() => {})
    }
  }

  #checkClock({ skewMs = 0 }: Reply): void {
    if (Math.abs(skewMs) <= MAX_SKEW_MS || performance.now() - this.#skewToldAt < MINUTE_MS) return
    this.#skewToldAt = performance.now()
    const gap = `${Math.round(Math.abs(skewMs) / MINUTE_MS)} minutes ${skewMs > 0 ? 'ahead of' : 'behind'}`
    const effect = 'totals are exact, but its counts go into the wrong buckets of history and leaderboards'
    this.#depot.report(invalid('clock', `this process's is ${gap} the store's; ${effect}`))
  }
}

export function keyOf({ counter, shard }: Group, id: PlainId): string {
  return shard === BOARD ? counter.board() : counter.total(id, shard)
}

function rejected(message: string): HotlaneError {
  return new HotlaneError('STORE_REJECTED', message)
}

function read(answer: string, command: Command | undefined): string | HotlaneError {
  if (answer[0] !== Answer.HANDED_BACK || !command) return answer
  return rejected(`key ${show(keyOf(command, command.id))}: ${answer.slice(1)}`)
}

function waiting(group: Group, id: PlainId, ids: number, complaint: string): HotlaneError {
  const others = ids > 1 && group.shard !== BOARD ? ' and others' : ''
  return rejected(`the counts for key ${show(keyOf(group, id))}${others} wait: ${complaint}`)
}

/** The script met a bug after its marker had moved. What it had not reached is gone. */
function brokenOff({ counted, countedBefore }: Batch, asked: Command[], fault: string): Outcome {
  const size = counted - countedBefore
  const options = { cause: new Error(fault) }
  const bug = "a bug in hotlane's script broke a batch off"
  const answer = new HotlaneError('OUTCOME_UNKNOWN', `${bug}: ${fault}`, options)
  const reason = new HotlaneError('COUNTS_LOST', `${bug}, so Redis lacks up to ${size} counts: ${fault}`, options)
  return { cancelled: false, answers: asked.map(() => answer), handedBack: [], dropped: [{ size, reason }] }
}
