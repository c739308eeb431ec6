import { createHash } from 'node:crypto'
import { Batcher } from '../../../base/batcher.js'
import type { Clock } from '../../../base/clock.js'
import type { Policy, RedisClient } from '../../../redis/client.js'
import { Refusal } from '../../../redis/connection.js'
import { Script } from '../../../redis/script.js'
import { hashSlot, slotTag } from '../../../redis/slots.js'
import type { Rule } from '../../shared/rule.js'
import { calendarWindow, shapeOf } from '../../shared/windows.js'
import type { Job, LimiterStore } from '../store.js'
import applyLua from './lua/apply.lua.js'

const APPLY = new Script(applyLua)
/** Small enough that Redis works on one batch while this thread prepares the next. */
const MAX_STEPS = 64
const DOUBLE = Float64Array.BYTES_PER_ELEMENT
const OUTSIDE_SPAN = -1
const NO_SPAN = { from: 0, to: 0 }
/** Clocks that are closer than this count as one, so that `resetAt` is the same in every answer and process. */
const SKEW_TOLERANCE_MS = 1000
/** A take waits for a silent node for this share of `timeout`. */
const PATIENCE_SHARE = 0.1
/** Half the life of a receipt in apply.lua. Only a pause of this process makes a retry so late. */
const LAST_RETRY_MS = 30_000

/** How one rule's keys begin, and the number by which an account names the shape of its window. */
interface Naming {
  head: string
  spareHead: string
  shape: number
}

interface Entry {
  key: string
  /** Holds the account while a rule of another shape has `key`. It is in the same slot. */
  spareKey: string
  shape: number
  job: Job
}

/**
 * One tick's steps go as one script for each slot, or while one is in flight, those of a whole turn. The script leaves its reply in a receipt, and a batch that is sent
 * again gets that reply. A receipt serves one batch at a time, so there are only as many as were ever in flight.
 */
export class RedisLimiterStore implements LimiterStore {
  readonly #clock: Clock
  readonly #redis: RedisClient
  readonly #policy: Policy
  readonly #batcher: Batcher<number, Entry>
  readonly #prefix: string
  readonly #writer: string
  readonly #namings = new Map<Rule, Naming>()
  /** By slot, the receipts that no batch is using. */
  readonly #spareReceipts = new Map<number, string[]>()
  #serial = 0
  #inFlight = 0
  /** How far Redis's clock was ahead of this process's in the last reply, at least. */
  #aheadMs = 0

  constructor({ clock, prefix, timeoutMs }: { clock: Clock; prefix: string; timeoutMs: number }, redis: RedisClient) {
    this.#clock = clock
    this.#redis = redis
    this.#policy = {
      repeatable: true,
      repeatWithinMs: LAST_RETRY_MS,
      patienceMs: Math.ceil(timeoutMs * PATIENCE_SHARE),
    }
    const endOfTick = (send: () => void): void => (this.#inFlight > 0 ? clock.inNextTurn(send) : clock.endOfTick(send))
    this.#batcher = new Batcher({ endOfTick }, MAX_STEPS, (slot, entries) => void this.#send(slot, entries))
    this.#prefix = prefix
    this.#writer = clock.uniqueId()
  }

  get connected(): boolean {
    return this.#redis.connected
  }

  apply(job: Job): void {
    const { head, spareHead, shape } = this.#namings.get(job.rule) ?? this.#name(job.rule)
    const key = head + job.id
    const slot = hashSlot(key)
    const spareKey = `${this.#prefix}hl:r2:${slotTag(slot)}${spareHead}${job.id}`
    this.#batcher.add(this.#redis.sharded ? slot : 0, { key, spareKey, shape, job })
  }

  #name(rule: Rule): Naming {
    const stem = `${rule.burst > 0 ? 'bucket' : 'window'}:${encodeURIComponent(rule.name)}:`
    const shape = shapeOf(rule)
    const naming = {
      head: `${this.#prefix}hl:r1:${stem}`,
      spareHead: `:${stem}${shape}:`,
      shape: createHash('sha256').update(shape).digest().readUIntBE(0, 5),
    }
    this.#namings.set(rule, naming)
    return naming
  }

  async #send(slot: number, entries: Entry[]): Promise<void> {
    const serial = ++this.#serial
    const spare = this.#spareReceipts.get(slot) ?? []
    this.#spareReceipts.set(slot, spare)
    const receipt = spare.pop() ?? `${this.#prefix}hl:r1:${slotTag(slot)}:receipt:${this.#writer}:${serial}`
    const sentDate = this.#clock.date()
    const keys = [receipt]
    for (const { key, spareKey } of entries) keys.push(key, spareKey)
    const request = APPLY.request(keys, [encode(serial, this.#clock.random(), entries, sentDate + this.#aheadMs)], true)
    this.#inFlight++
    const reply = await this.#redis.send(slot, request, this.#policy).catch((error: Error) => error)
    this.#inFlight--
    spare.push(receipt)
    if (!(reply instanceof Error)) return this.#answer(entries, reply as Buffer, sentDate)
    // The address has turned out to hide shards, so from now on steps are grouped by slot.
    const regroup =
      reply instanceof Refusal &&
      reply.reason === 'CROSSSLOT' &&
      entries.some(({ key }) => this.#redis.slotOf(key) !== slot)
    for (const { job } of entries) {
      if (regroup) this.apply(job)
      else job.done(reply)
    }
  }

  #answer(entries: Entry[], reply: Buffer, sentDate: number): void {
    let offset = 0
    const next = (): number => reply.readDoubleLE((offset += DOUBLE))
    const storeDate = next()
    const ownDate = this.#clock.date()
    this.#aheadMs = storeDate - ownDate
    const agree = storeDate > sentDate - SKEW_TOLERANCE_MS && storeDate < ownDate + SKEW_TOLERANCE_MS
    const date = agree ? storeDate : ownDate
    for (const { job } of entries) {
      const [ok, granted, free, leased, time, window, mark] = [next(), next(), next(), next(), next(), next(), next()]
      const chargedAt = job.rule.burst > 0 ? storeDate : 0
      // The calendar has turned, or the clocks differ. The next span starts from the time that Redis has just told.
      if (ok === OUTSIDE_SPAN) this.apply(job)
      else job.done({ ok: ok === 1, granted, free, leased, date, endsInMs: time - storeDate, window, mark, chargedAt })
    }
  }
}

function encode(serial: number, random: number, entries: Entry[], storeDate: number): Buffer {
  const numbers = [serial, random]
  for (const { job, shape } of entries) {
    const { rule, renewal, ticket } = job
    const { from, to } = rule.resets ? calendarWindow(job, storeDate) : NO_SPAN
    const anchored = Number(job.anchor !== undefined)
    numbers.push(
      job.kind,
      job.limit,
      job.units,
      shape,
      rule.perMs,
      rule.burst,
      job.perMs ?? rule.perMs,
      from,
      to,
      anchored,
    )
    if (renewal) numbers.push(renewal.oldName, renewal.newName, renewal.keep, renewal.giveBack)
    if (ticket) numbers.push(ticket.window, ticket.mark, ticket.chargedAt, job.kept!)
  }
  const bytes = Buffer.allocUnsafe(numbers.length * DOUBLE)
  for (let index = 0; index < numbers.length; index++) bytes.writeDoubleLE(numbers[index], index * DOUBLE)
  return bytes
}
