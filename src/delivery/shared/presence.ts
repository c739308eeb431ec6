import { chmodSync, closeSync, openSync } from 'node:fs'
import { connect, createServer, type Socket } from 'node:net'
import { join } from 'node:path'

// An engine lives for as long as `<holder>.sock` accepts connections. Process ids would not do, as they
// repeat in containers; nor would a heartbeat, which a paused process misses. The kernel keeps a paused
// process's socket open, and closes a dead one's.

const MAX_SOCKET_PATH_BYTES = 103
const PROBE_MS = 1000

/** Shows that `holder` is alive, until this thread ends or the returned function is called. */
export function showPresence(root: string, holder: string): () => void {
  const address = socketAddress(root, holder)
  const watchers = new Set<Socket>()
  const server = createServer((socket) => {
    watchers.add(socket.unref().resume())
    socket.on('error', () => {}).on('close', () => watchers.delete(socket))
  })
  const withdraw = (): void => {
    server.close(address.release)
    for (const socket of watchers) socket.destroy()
  }
  // Without `exclusive`, node:cluster would have its primary listen, and outlive this process.
  server.on('error', () => {}).listen({ path: address.path, exclusive: true })
  server.unref()
  try {
    if (!server.listening) throw new Error('cannot listen on a socket there')
    if (process.platform !== 'win32') chmodSync(address.path, 0o600)
  } catch (error) {
    withdraw()
    throw error
  }
  return withdraw
}

/**
 * Tells dead holders from live ones. It stays connected to those that live, and so hears of a death at once.
 * Asking again and again would fill a paused holder's backlog, which macOS answers as if it were dead.
 */
export class Lookout {
  readonly #root: string
  readonly #onDeath: () => void
  readonly #alive = new Map<string, Socket>()

  constructor(root: string, onDeath: () => void) {
    this.#root = root
    this.#onDeath = onDeath
  }

  /** Whatever leaves room for doubt, such as a missing right, counts as alive. */
  async isDead(holder: string): Promise<boolean> {
    if (this.#alive.has(holder)) return false
    const address = socketAddress(this.#root, holder)
    const socket = connect(address.path).setTimeout(PROBE_MS)
    const answer = await new Promise<string | undefined>((resolve) => {
      socket.on('connect', () => resolve('connected')).on('timeout', () => resolve('silent'))
      socket.on('error', ({ code }: NodeJS.ErrnoException) => resolve(code))
    })
    address.release()
    if (answer === 'connected') this.#watch(holder, socket)
    else socket.destroy()
    return answer === 'ECONNREFUSED' || answer === 'ENOENT'
  }

  close(): void {
    for (const socket of this.#alive.values()) socket.destroy()
  }

  #watch(holder: string, socket: Socket): void {
    this.#alive.set(holder, socket.setTimeout(0).resume())
    socket.on('close', () => {
      this.#alive.delete(holder)
      this.#onDeath()
    })
  }
}

/** A socket's path must be short, and is cut off without a word if it is not. Linux can go by way of an open folder. */
function socketAddress(root: string, holder: string): { path: string; release: () => void } {
  const path = process.platform === 'win32' ? `\\\\.\\pipe\\hotlane-${holder}` : join(root, `${holder}.sock`)
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return { path, release: () => {} }
  if (process.platform !== 'linux') throw new Error('its path is too long for a socket; keep it under 80 bytes')
  const folder = openSync(root, 'r')
  return { path: `/proc/self/fd/${folder}/${holder}.sock`, release: () => closeSync(folder) }
}
