import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { freePort } from './ports.js'

/** How long replies are swallowed before a cut, so that a request of several packets arrives whole. */
const CUT_AFTER_MS = 10
const THROTTLE_TICK_MS = 10
/** A throttled connection is not read while this much of it waits. */
const WINDOW_BYTES = 65_536

/** Starts a faulty network in front of a server from `startRedis` or `startSql`. Point the engine at its `url`. */
export async function startProxy(server) {
  const proxy = new FaultyProxy(server, await freePort())
  await proxy.start()
  return proxy
}

class FaultyProxy {
  host = '127.0.0.1'
  /** How many requests and replies have been cut. */
  cuts = 0
  /** How many connections have been made. */
  dials = 0
  #listener
  #links = new Set()
  #traps = []
  #delayMs = { requests: 0, replies: 0 }
  #stalled = { requests: false, replies: false }
  #bytesPerSecond = 0
  #throttling

  constructor(server, port) {
    this.port = port
    this.address = `${this.host}:${port}`
    this.url = (server.clearUrl ?? server.url).replace(server.address, this.address)
    this.#listener = createServer({ noDelay: true }, (client) => this.#link(client, server))
  }

  /**
   * Lets the next request that matches through, withholds its reply and cuts that connection; resolves then.
   * `match` is a RegExp for, or a function of, the request's text.
   */
  cutReply(match = /eval/i) {
    return this.#setTrap(match, {})
  }

  /**
   * Cuts the connection of the next request that matches, before the server has it; resolves then. With `lateMs`,
   * the server sees nothing wrong for that long, and then gets the request after all.
   */
  cutRequest(match, { lateMs } = {}) {
    return this.#setTrap(match, { early: true, lateMs })
  }

  /** Forgets the cuts that no request has triggered. Their promises stay pending. */
  disarm() {
    this.#traps = []
  }

  /** Cuts every connection. New ones are accepted. */
  dropAll() {
    for (const link of this.#links) link.cut()
  }

  /** The connections that are open now pass nothing more, and neither side is told. New ones work. */
  dropInSilence() {
    for (const link of this.#links) link.mute()
  }

  /** How many connections are open. */
  get open() {
    return this.#links.size
  }

  /** Holds back 'requests', 'replies' or both until `resume`. Connections stay open. */
  stall(direction) {
    this.#stalled = { requests: direction !== 'replies', replies: direction !== 'requests' }
  }

  resume() {
    this.#stalled = { requests: false, replies: false }
    for (const link of this.#links) link.pump()
  }

  /** Delays 'replies' or 'requests', in order. 0 ends it. */
  delay(ms, direction = 'replies') {
    this.#delayMs[direction] = ms
  }

  /** Limits each direction to a rate that all connections share evenly, and makes senders wait. 0 ends it. */
  throttle(bytesPerSecond) {
    this.#bytesPerSecond = bytesPerSecond
    clearInterval(this.#throttling)
    for (const link of this.#links) link.pump()
    if (bytesPerSecond === 0) return
    let last = performance.now()
    this.#throttling = setInterval(() => {
      const budget = Math.floor(((performance.now() - last) * bytesPerSecond) / 1000)
      last += (budget * 1000) / bytesPerSecond
      for (const direction of ['requests', 'replies']) this.#share(direction, budget)
    }, THROTTLE_TICK_MS).unref()
  }

  /** Cuts every connection and refuses new ones, until `start`. */
  async stop() {
    this.dropAll()
    await new Promise((resolve) => this.#listener.close(resolve))
  }

  async start() {
    await once(this.#listener.listen(this.port, this.host), 'listening')
  }

  #setTrap(match, how) {
    const matches = typeof match === 'function' ? match : (text) => match.test(text)
    return new Promise((resolve) => this.#traps.push({ matches, resolve, ...how }))
  }

  #link(client, { host, port }) {
    const upstream = connect({ host, port, noDelay: true })
    const requests = this.#lane('requests', client, upstream)
    const replies = this.#lane('replies', upstream, client)
    const link = {
      requests,
      replies,
      pump: () => [requests, replies].forEach((lane) => lane.pump()),
      mute: () => [client, upstream].forEach((socket) => socket.removeAllListeners('data').resume()),
      cut: () => [client, upstream].forEach((socket) => socket.destroy()),
    }
    this.#links.add(link)
    this.dials++
    let trap
    let cutting

    client.on('data', (chunk) => {
      if (!trap && this.#traps.length > 0) {
        const index = this.#traps.findIndex(({ matches }) => matches(chunk.toString('latin1')))
        if (index >= 0) [trap] = this.#traps.splice(index, 1)
      }
      if (!trap?.early) return requests.push(chunk)
      client.destroy()
      cutting ??= setTimeout(() => {
        if (trap.lateMs !== undefined) requests.push(chunk)
        requests.push(null)
        this.cuts++
        trap.resolve()
      }, trap.lateMs)
    })
    upstream.on('data', (chunk) => {
      if (!trap) return replies.push(chunk)
      cutting ??= setTimeout(() => {
        client.destroy()
        this.cuts++
        trap.resolve()
      }, CUT_AFTER_MS)
    })
    // What one side sent before it closed still reaches the other.
    client.on('close', () => trap?.early || requests.push(null))
    upstream.on('close', () => {
      replies.push(null)
      if (trap && !cutting) this.#traps.unshift(trap)
    })
    let open = 2
    for (const socket of [client, upstream]) {
      socket.on('error', () => {}).on('close', () => --open === 0 && this.#links.delete(link))
    }
  }

  /** One direction of one connection. A null chunk is its end. */
  #lane(direction, source, socket) {
    const queue = []
    let queuedBytes = 0
    let timer
    /** Passes on what is due, up to `budget` bytes, and returns how many that was. */
    const pump = (budget = this.#bytesPerSecond > 0 ? 0 : Infinity) => {
      clearTimeout(timer)
      let sent = 0
      while (queue.length > 0 && !this.#stalled[direction]) {
        const [{ chunk, due }] = queue
        const waitMs = due - performance.now()
        if (waitMs > 0) timer = setTimeout(pump, waitMs)
        if (waitMs > 0 || (chunk !== null && sent === budget)) break
        if (chunk === null) {
          queue.shift()
          socket.end()
          continue
        }
        const part = socket.writable ? chunk.subarray(0, Math.min(chunk.length, budget - sent)) : chunk
        if (part.length === chunk.length) queue.shift()
        else queue[0].chunk = chunk.subarray(part.length)
        queuedBytes -= part.length
        if (!socket.writable) continue
        socket.write(part)
        sent += part.length
      }
      if (this.#bytesPerSecond > 0 && queuedBytes > WINDOW_BYTES) source.pause()
      else source.resume()
      return sent
    }
    const push = (chunk) => {
      queue.push({ chunk, due: performance.now() + this.#delayMs[direction] })
      queuedBytes += chunk?.length ?? 0
      pump()
    }
    return { push, pump }
  }

  /** Deals `budget` bytes out in equal shares. What one connection leaves goes to the others. */
  #share(direction, budget) {
    let lanes = [...this.#links].map((link) => link[direction])
    while (lanes.length > 0 && budget > 0) {
      const share = Math.ceil(budget / lanes.length)
      lanes = lanes.filter((lane) => {
        const sent = lane.pump(share)
        budget -= sent
        return sent === share
      })
    }
  }
}
