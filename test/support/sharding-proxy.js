// A database that shards behind one address: it is no Cluster, yet it refuses a request whose keys span slots.
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { hashSlot } from '../../dist/redis/slots.js'
import { freePort } from './ports.js'

const CROSSSLOT = ['eval', "return redis.error_reply('CROSSSLOT Keys in request do not hash to the same slot')", '0']

/** `passed` lists the requests that reached the server, as words and the keys among them. */
export async function startShardingProxy({ host, port }) {
  const [passed, sockets] = [[], new Set()]
  const listener = createServer((client) => {
    const upstream = connect({ host, port })
    let received = ''
    client.setEncoding('latin1').on('data', (text) => {
      received += text
      for (let request; (request = parse(received)); received = received.slice(request.length)) {
        const keys = keysOf(request.words)
        const spans = new Set(keys.map((key) => hashSlot(Buffer.from(key, 'latin1').toString()))).size > 1
        if (!spans) passed.push({ words: request.words, keys })
        upstream.write(spans ? encode(CROSSSLOT) : received.slice(0, request.length), 'latin1')
      }
    })
    upstream.pipe(client)
    for (const socket of [client, upstream]) {
      sockets.add(socket.on('error', () => {}).on('close', () => [client, upstream].forEach((each) => each.destroy())))
    }
  })
  const ownPort = await freePort()
  await once(listener.listen(ownPort, host), 'listening')
  const stop = () => {
    for (const socket of sockets) socket.destroy()
    listener.close()
  }
  return { url: `redis://${host}:${ownPort}`, passed, stop }
}

function keysOf([command, ...args]) {
  if (/^eval/i.test(command)) return args.slice(2, 2 + Number(args[1]))
  return /^(exists|unlink|del|mget)$/i.test(command) ? args : []
}

function encode(words) {
  return `*${words.length}\r\n${words.map((word) => `$${word.length}\r\n${word}\r\n`).join('')}`
}

/** The first request, if it has arrived whole. */
function parse(text) {
  let at = 0
  const number = () => {
    const [start, end] = [at + 1, text.indexOf('\r\n', at)]
    at = end < 0 ? Infinity : end + 2
    return Number(text.slice(start, end))
  }
  const words = []
  for (let left = number(); left > 0 && at <= text.length; left--) {
    const length = number()
    words.push(text.slice(at, at + length))
    at += length + 2
  }
  return at <= text.length ? { words, length: at } : undefined
}
