import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { freePort } from './ports.js'

/** How long replies are swallowed before a cut, so that a request of several packets arrives whole. */
const CUT_AFTER_MS = 10

/** Starts a faulty network in front of a server from `startRedis`. Point the engine at its `url`. */
export async function startProxy(server) {
  const proxy = new FaultyProxy(server, await freePort())
  await proxy.start()
  return proxy
}

class FaultyProxy {
  host = '127.0.0.1'
  /** How many replies have been cut. */
  cuts = 0
  #listener
  #links = new Set()
  #traps = []
  #delayMs = { requests: 0, replies: 0 }
  #stalled = { requests: false, replies: false }

  constructor(server, port) {
    this.port = port
    this.address = `${this.host}:${port}`
    this.url = server.url.replace(server.address, this.address)
    this.#listener = createServer({ noDelay: true }, (client) => this.#link(client, server))
  }

  /**
   * Lets the next request that matches through, withholds its reply and cuts that connection; resolves then.
   * `match` is a RegExp for, or a function of, the request's text.
   */
  cutReply(match = /eval/i) {
    const matches = typeof match === 'function' ? match : (text) => match.test(text)
    return new Promise((resolve) => this.#traps.push({ matches, resolve }))
  }

  /** Forgets the cuts that no request has triggered. Their promises stay pending. */
  disarm() {
    this.#traps = []
  }

  /** Cuts every connection. New ones are accepted. */
  dropAll() {
    for (const link of this.#links) link.cut()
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

  /** Cuts every connection and refuses new ones, until `start`. */
  async stop() {
    this.dropAll()
    await new Promise((resolve) => this.#listener.close(resolve))
  }

  async start() {
    await once(this.#listener.listen(this.port, this.host), 'listening')
  }

  #link(client, { host, port }) {
    const upstream = connect({ host, port, noDelay: true })
    const requests = this.#lane('requests', upstream)
    const replies = this.#lane('replies', client)
    const link = {
      pump: () => [requests, replies].forEach((lane) => lane.pump()),
      cut: () => [client, upstream].forEach((socket) => socket.destroy()),
    }
    this.#links.add(link)
    let trap
    let cutting

    client.on('data', (chunk) => {
      if (!trap && this.#traps.length > 0) {
        const index = this.#traps.findIndex(({ matches }) => matches(chunk.toString('latin1')))
        if (index >= 0) [trap] = this.#traps.splice(index, 1)
      }
      requests.push(chunk)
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
    client.on('close', () => requests.push(null))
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
  #lane(direction, socket) {
    const queue = []
    let timer
    const pump = () => {
      clearTimeout(timer)
      while (queue.length > 0 && !this.#stalled[direction]) {
        const waitMs = queue[0].due - performance.now()
        if (waitMs > 0) return void (timer = setTimeout(pump, waitMs))
        const { chunk } = queue.shift()
        if (chunk === null) socket.end()
        else if (socket.writable) socket.write(chunk)
      }
    }
    const push = (chunk) => {
      queue.push({ chunk, due: performance.now() + this.#delayMs[direction] })
      pump()
    }
    return { push, pump }
  }
}
