import { PRESENCE_MS, type QueuePlace, type Vote, type VoteRequest } from './store.js'

type Op<Name> = Extract<VoteRequest, { op: Name }>

type QueueEntry = Pick<QueuePlace, 'id' | 'ticket'> & { readonly deadline: number }

function precedes(a: QueuePlace | QueueEntry, b: QueuePlace | QueueEntry): boolean {
  return a.ticket < b.ticket || (a.ticket === b.ticket && a.id < b.id)
}

/** The state of one lock node, in memory: the twin of lua/vote.lua. `now` is in milliseconds since 1970. */
export class LockTable {
  readonly #locks = new Map<string, { value: string; expiresAt: number }>()
  readonly #queues = new Map<string, Map<string, QueueEntry>>()
  readonly #tickUs: number
  readonly #wake: (id: string) => void
  #counter: number | undefined

  constructor(tickUs: number, wake: (id: string) => void) {
    this.#tickUs = tickUs
    this.#wake = wake
  }

  apply(request: VoteRequest, now: number): Vote {
    switch (request.op) {
      case 'grant':
        return this.#grant(request, now)
      case 'confirm':
        return this.#confirm(request, now)
      case 'extend':
        return this.#extend(request, now)
      case 'release':
        return this.#release(request, now)
    }
  }

  holder(key: string, now: number): string | undefined {
    const lock = this.#locks.get(key)
    if (lock && now < lock.expiresAt) return lock.value
    this.#locks.delete(key)
    return undefined
  }

  #grant({ keys, value, ttlMs, place }: Op<'grant'>, now: number): Vote {
    const obstacles = keys.map((key) => this.holder(key, now) ?? this.#ahead(key, place, now))
    const refusal = obstacles.find((obstacle) => obstacle !== undefined)
    if (refusal !== undefined) {
      for (const [index, key] of place.ticket > 0 ? keys.entries() : []) {
        if (obstacles[index] !== undefined || place.insists) this.#join(key, place, now + PRESENCE_MS)
        else if (this.#leave(key, place.id)) this.#wakeNext(key, place.id, now)
      }
      return refusal
    }
    for (const key of keys) {
      this.#locks.set(key, { value, expiresAt: now + ttlMs })
      const queued = place.ticket > 0 && this.#head(key, now)?.id === place.id
      if (queued && ttlMs < PRESENCE_MS) this.#join(key, place, now + ttlMs)
    }
    return (this.#counter = this.#nextToken(now))
  }

  #nextToken(now: number): number {
    const nowUs = Math.floor(now * 1000)
    return Math.max((this.#counter ?? nowUs) + 1, nowUs - (nowUs % this.#tickUs))
  }

  #confirm({ keys, value, fence }: Op<'confirm'>, now: number): Vote {
    this.#counter = Math.max(this.#nextToken(now) - 1, fence)
    const stillHeld = keys.every((key) => this.holder(key, now) === value)
    return stillHeld ? 1 : ''
  }

  #extend({ keys, value, ttlMs, retake }: Op<'extend'>, now: number): Vote {
    const others = keys.map((key) => this.holder(key, now)).filter((holder) => holder !== value)
    if (others.some((holder) => holder !== undefined || !retake)) return ''
    for (const key of keys) {
      this.#locks.set(key, { value, expiresAt: Math.max(this.#locks.get(key)?.expiresAt ?? 0, now + ttlMs) })
    }
    return others.length === 0 ? 1 : ''
  }

  #release({ keys, value, id, leave }: Op<'release'>, now: number): Vote {
    let vote: Vote = 1
    for (const key of keys) {
      const held = this.holder(key, now) === value
      if (held) this.#locks.delete(key)
      else vote = ''
      if (leave) this.#leave(key, id)
      if (held || leave) this.#wakeNext(key, id, now)
    }
    return vote
  }

  #ahead(key: string, place: QueuePlace, now: number): string | undefined {
    const head = this.#head(key, now)
    return head && head.id !== place.id && (place.ticket === 0 || precedes(head, place)) ? head.id : undefined
  }

  #head(key: string, now: number): QueueEntry | undefined {
    let head: QueueEntry | undefined
    for (const waiter of this.#queues.get(key)?.values() ?? []) {
      if (waiter.deadline <= now) this.#leave(key, waiter.id)
      else if (!head || precedes(waiter, head)) head = waiter
    }
    return head
  }

  #join(key: string, { id, ticket }: QueuePlace, deadline: number): void {
    const queue = this.#queues.get(key) ?? new Map<string, QueueEntry>()
    this.#queues.set(key, queue.set(id, { id, ticket, deadline }))
  }

  #leave(key: string, id: string): boolean {
    const queue = this.#queues.get(key)
    if (!queue?.delete(id)) return false
    if (queue.size === 0) this.#queues.delete(key)
    return true
  }

  #wakeNext(key: string, id: string, now: number): void {
    const head = this.#head(key, now)
    if (head && head.id !== id && this.holder(key, now) === undefined) this.#wake(head.id)
  }
}
