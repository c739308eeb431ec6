import { chmodSync, closeSync, existsSync, openSync } from 'node:fs'
import { connect, createServer, type Socket } from 'node:net'
import { join } from 'node:path'

/** Who is alive among the engines that share a `journalDir`. */
export interface Presence {
  /** Shows that `holder` is alive, until this thread ends or the returned function is called. */
  show(holder: string): () => void
  /** Shows it again, until this thread ends, if something has deleted the sign. It does not throw. */
  restore(holder: string): void
  /** Whatever leaves room for doubt, such as a missing right, counts as alive. `onDeath` is a hint to ask again. */
  isDead(holder: string, onDeath: () => void): Promise<boolean>
  /** Stops watching. */
  close(): void
}

const MAX_SOCKET_PATH_BYTES = 103
const PROBE_MS = 1000

/**
 * An engine lives for as long as `<holder>.sock` accepts connections. Process ids would not do, as they
 * repeat in containers; nor would a heartbeat, which a paused process misses. The kernel keeps a paused
 * process's socket open, and closes a dead one's.
 */
export class SocketPresence implements Presence {
  readonly #root: string
  /** Kept open. Asking again and again would fill a paused holder's backlog, which macOS answers as if it were dead. */
  readonly #alive = new Map<string, Socket>()

  constructor(root: string) {
    this.#root = root
  }

  show(holder: string): () => void {
    const address = socketAddress(this.#root, holder)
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

  restore(holder: string): void {
    // A named pipe is no file, so nothing can delete it.
    if (process.platform === 'win32' || existsSync(join(this.#root, `${holder}.sock`))) return
    try {
      this.show(holder)
    } catch {
      // The folder has gone too, or the disk has failed. The journal reports either.
    }
  }

  async isDead(holder: string, onDeath: () => void): Promise<boolean> {
    if (this.#alive.has(holder)) return false
    const address = socketAddress(this.#root, holder)
    const socket = connect({ path: address.path, timeout: PROBE_MS })
    const answer = await new Promise<string | undefined>((resolve) => {
      socket.on('connect', () => resolve('connected')).on('timeout', () => resolve('silent'))
      socket.on('error', ({ code }: NodeJS.ErrnoException) => resolve(code))
    })
    address.release()
    if (answer !== 'connected') socket.destroy()
    else
      this.#alive.set(
        holder,
        socket.resume().on('close', () => this.#alive.delete(holder) && onDeath()),
      )
    return answer === 'ECONNREFUSED' || answer === 'ENOENT'
  }

  close(): void {
    for (const socket of this.#alive.values()) socket.destroy()
    this.#alive.clear()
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
