// The calls to Redis that any thread may make. How a request is sent, and whether again, is up to the caller.
import type { Clock } from '../../../base/clock.js'
import type { Marker } from '../../../delivery/destination.js'
import { Refusal } from '../../../redis/connection.js'
import { type Request, Script } from '../../../redis/script.js'
import type { Keyspace } from '../keys.js'
import { HANDED_BACK, type Reply } from '../operations.js'
import type { Query, Reading, WriteOutcome, WriteRequest } from '../store.js'
import { WritePlan } from '../write-plan.js'
import boardLua from './lua/board.lua.js'
import commandsLua from './lua/commands.lua.js'
import countsLua from './lua/counts.lua.js'
import markerLua from './lua/marker.lua.js'
import membersLua from './lua/members.lua.js'
import readLua from './lua/read.lua.js'
import writeLua from './lua/write.lua.js'

export const COUNTING_LIBRARY: string = membersLua + boardLua + countsLua
const MARKER = new Script(markerLua)
const READ = new Script(readLua)
const WRITE = new Script(writeLua, COUNTING_LIBRARY + commandsLua)

/** In place of the time, for a marker or a receipt that is never to be pruned. */
const NEVER = 9_999_999_999

export type Send = (slot: number, request: Request) => Promise<unknown>

export class RedisCalls {
  readonly #space: Keyspace
  readonly #clock: Clock
  /** The receipts that have been written in one second of the date. */
  readonly #stamped = new Set<string>()
  #second = 0

  constructor(space: Keyspace, clock: Clock) {
    this.#space = space
    this.#clock = clock
  }

  async readMarker(slot: number, writer: string, send: Send): Promise<Marker> {
    // It reads as a marker that never grows old, so no version prunes it.
    const offer = `0 0 ${NEVER} ${this.#clock.uniqueId()}`
    // A key of another slot makes an address that hides shards say so, before anything is numbered for it.
    const keys = (this.#space.sharded ? [slot] : [slot, 1]).map((each) => this.#space.markers(each))
    const [incarnation, marker] = (await send(slot, MARKER.request(keys, [writer, offer]))) as [string, string?]
    const [seq = 0, counted = 0] = marker?.split(' ').map(Number) ?? []
    return { incarnation, seq, counted }
  }

  /** Redis refuses a whole script for one declared key that an ACL excludes. A key that is not declared fails alone. */
  async write(
    request: WriteRequest,
    send: Send,
    onTime?: (storeMs: number) => void,
  ): Promise<WriteOutcome | undefined> {
    const { slot, sender, incarnation, after, seq } = request.ticket
    const dateMs = this.#clock.date()
    const plan = new WritePlan(this.#space, request, dateMs)
    const { keys, operations } = plan
    const second = Math.floor(dateMs / 1000)
    const timed = this.#isUnstamped(sender + slot, second) || request.commands.some(({ counter }) => counter.timed)
    const args = [
      sender,
      incarnation,
      `${after}`,
      `${seq}`,
      '',
      `${second}`,
      (timed ? 't' : '') + (request.replay ? 'r' : ''),
      JSON.stringify(operations),
    ]
    let reply
    try {
      reply = await send(slot, staying(WRITE.request(keys, args)))
    } catch (error) {
      if (!isRefusal(error, 'NOPERM')) throw error
      reply = await send(slot, staying(WRITE.request([keys[0]], keys.concat(args))))
    }
    if (typeof reply !== 'string') return undefined
    if (timed && second === this.#second) this.#stamped.add(sender + slot)
    const seconds = onTime && timed ? Number(reply.split(' ', 3)[2]) : 0
    if (seconds > 0 && seconds < NEVER) onTime!(seconds * 1000)
    return plan.outcomeOf(JSON.parse(reply.slice(reply.indexOf('{'))) as Reply)
  }

  /** With `spans`, the keys may lie in any slot of the partition's node. They cannot be `declared` then. */
  async read(partition: number, query: Query, send: Send, declared: boolean, spans: boolean): Promise<Reading> {
    const { writer, name, keys, slots, fields } = query
    const markers = this.#space.markers(partition)
    const shardCounts = (spans ? slots : [partition]).map((slot) => this.#space.shardCounts(slot))
    const all = [markers].concat(keys, shardCounts)
    const args = [writer, name, `${keys.length}`, fields ? JSON.stringify(fields) : '']
    const request = declared
      ? READ.request(all, args)
      : { ...READ.request([markers], all.concat(args)), undeclared: true }
    const reply = (await send(partition, request)) as Reading['values']
    const marker = (reply[0] as string | null) ?? '0'
    const [seq, handedBack] = [Number.parseInt(marker, 10), marker.endsWith(HANDED_BACK)]
    return { seq, handedBack, shards: Number(reply[1]), values: reply.slice(2) }
  }

  /** Asking for the time is a tenth of a small script's work, so a receipt's is renewed once a second. */
  #isUnstamped(receipt: string, second: number): boolean {
    if (second !== this.#second) this.#stamped.clear()
    this.#second = second
    return !this.#stamped.has(receipt)
  }
}

export function isRefusal(error: unknown, reason: string): boolean {
  return error instanceof Refusal && error.reason === reason
}

/** It follows no redirection, since its sender must know which server ran it. */
function staying(request: Request): Request {
  request.pinned = request.undeclared = true
  return request
}
