import { chmodSync, closeSync, mkdirSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { join } from 'node:path'
import { messageOf } from '../../errors.js'
import { FORMAT } from './entries.js'

/**
 * Under `journalDir`, each journal is a folder named `<writer>.<holder>`: the engine that began it, and the
 * one that is responsible for it now. A holder lives for as long as `<holder>.sock` accepts connections.
 * Process ids would not do, as they repeat in containers; and the kernel keeps a paused process's socket open.
 */
export interface Folder {
  root: string
  writer: string
  holder: string
  manifest: Manifest
  /** Why it could not be made. */
  failure?: string
}

export interface Manifest {
  format: number
  store: string
  prefix: string
  /** The arena file holds what was stored to it only until the machine restarts. */
  boot: string
  createdAtMs: number
}

export const FOLDER_NAME = /^([0-9a-f]{18})\.([0-9a-f]{18})$/
export const SOCKET_NAME = /^([0-9a-f]{18})\.sock$/
const MAX_SOCKET_PATH_BYTES = 103
const PROBE_MS = 1000

export function pathOf(
  { root, writer, holder }: Folder,
  file: '' | 'manifest.json' | 'arena' | 'log' | 'log.next' = '',
): string {
  return join(root, `${writer}.${holder}`, file)
}

/** Makes an engine's own folder. The socket comes first, so that nobody ever finds the folder without it. */
export function createFolder(
  root: string,
  writer: string,
  store: string,
  prefix: string,
): { folder: Folder; release(): void } {
  const manifest = { format: FORMAT, store, prefix, boot: bootId(), createdAtMs: Date.now() }
  const folder: Folder = { root, writer, holder: writer, manifest }
  const server = createServer((socket) => socket.destroy())
    .unref()
    .on('error', () => {})
  let address: SocketAddress | undefined
  try {
    mkdirSync(root, { recursive: true, mode: 0o700 })
    address = socketAddress(root, writer)
    // Without `exclusive`, node:cluster would have its primary listen, and outlive this process.
    server.listen({ path: address.path, exclusive: true })
    mkdirSync(pathOf(folder), { mode: 0o700 })
    if (!server.listening) throw new Error('cannot listen on a socket there')
    if (process.platform !== 'win32') chmodSync(address.path, 0o600)
    writeFileSync(pathOf(folder, 'manifest.json'), JSON.stringify(manifest), { mode: 0o600 })
  } catch (error) {
    folder.failure = messageOf(error)
    removeQuietly(pathOf(folder))
  }
  return { folder, release: () => void server.close(() => address?.release()) }
}

/** Whatever leaves room for doubt, such as a full backlog or a missing right, counts as alive. */
export async function isDead(root: string, holder: string): Promise<boolean> {
  const address = socketAddress(root, holder)
  const socket = connect(address.path).setTimeout(PROBE_MS)
  const dead = await new Promise<boolean>((resolve) => {
    socket.on('connect', () => resolve(false)).on('timeout', () => resolve(false))
    socket.on('error', ({ code }: NodeJS.ErrnoException) => resolve(code === 'ECONNREFUSED' || code === 'ENOENT'))
  })
  socket.destroy()
  address.release()
  return dead
}

/** The arena goes first: a crash that left it without its log would have all of it counted again. */
export function discard(folder: Folder): void {
  for (const file of ['arena', 'log', ''] as const) if (!removeQuietly(pathOf(folder, file))) return
}

/** False on a read-only disk. What stays behind is harmless, and a later engine removes it. */
export function removeQuietly(path: string): boolean {
  try {
    rmSync(path, { recursive: true, force: true })
    return true
  } catch {
    return false
  }
}

interface SocketAddress {
  path: string
  release(): void
}

/** A socket's path must be short, and is cut off without a word if it is not. Linux can go by way of an open folder. */
function socketAddress(root: string, holder: string): SocketAddress {
  const path = process.platform === 'win32' ? `\\\\.\\pipe\\hotlane-${holder}` : join(root, `${holder}.sock`)
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return { path, release: () => {} }
  if (process.platform !== 'linux') throw new Error('its path is too long for a socket; keep it under 80 bytes')
  const folder = openSync(root, 'r')
  return { path: `/proc/self/fd/${folder}/${holder}.sock`, release: () => closeSync(folder) }
}

function bootId(): string {
  try {
    return readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()
  } catch {
    return ''
  }
}
