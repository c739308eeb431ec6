import { randomInt } from 'node:crypto'
import { createServer } from 'node:net'

// Below the range from which kernels pick ports themselves, so no outgoing connection can take one.
const FIRST_PORT = 12_000
const PORTS = 10_000

/**
 * A loopback port that stays this process's until it ends, even while nothing listens there.
 * The claim is a listening socket on a twin port, which only one process can hold.
 */
export async function freePort() {
  for (let attempt = 0; attempt < 1000; attempt++) {
    const port = FIRST_PORT + randomInt(PORTS)
    const claim = await listen(port + PORTS)
    const probe = claim && (await listen(port))
    if (probe) {
      await new Promise((resolve) => probe.close(resolve))
      claim.unref()
      return port
    }
    claim?.close()
  }
  throw new Error('found no free port')
}

function listen(port) {
  return new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy())
    server.once('error', () => resolve(undefined))
    server.listen({ port, host: '127.0.0.1', exclusive: true }, () => resolve(server))
  })
}
