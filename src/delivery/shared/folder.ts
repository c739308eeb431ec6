import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { messageOf } from '../../base/errors.js'
import { showPresence } from './presence.js'

/** docs/journal-format.md describes the folder, the manifest, the arena and the log. */
export const FORMAT = 2

/**
 * Under `journalDir`, each journal is a folder named `<writer>.<holder>`: the engine that began it, and the
 * one that is responsible for it now.
 */
export interface Folder {
  root: string
  writer: string
  holder: string
  manifest: Manifest
  /** Why it could not be made, until it has been. */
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

export function pathOf(
  { root, writer, holder }: Folder,
  file: '' | 'manifest.json' | 'manifest.next' | 'arena' | 'log' | 'log.next' | 'scratch' | 'attempts' = '',
): string {
  return join(root, `${writer}.${holder}`, file)
}

/** Names an engine's own folder, and tries to make it. `release` is for when the engine has stopped. */
export function createFolder(
  root: string,
  writer: string,
  store: string,
  prefix: string,
): { folder: Folder; release: () => void } {
  const manifest = { format: FORMAT, store, prefix, boot: bootId(), createdAtMs: Date.now() }
  const folder: Folder = { root, writer, holder: writer, manifest }
  try {
    return { folder, release: makeFolder(folder) }
  } catch (error) {
    return { folder: { ...folder, failure: messageOf(error) }, release: () => {} }
  }
}

/** The socket comes first, so that nobody ever finds the folder without it. Returns what closes the socket. */
export function makeFolder(folder: Folder): () => void {
  mkdirSync(folder.root, { recursive: true, mode: 0o700 })
  const withdraw = showPresence(folder.root, folder.holder)
  try {
    mkdirSync(pathOf(folder), { mode: 0o700 })
    writeFileSync(pathOf(folder, 'manifest.json'), JSON.stringify(folder.manifest), { mode: 0o600 })
    return withdraw
  } catch (error) {
    removeQuietly(pathOf(folder))
    withdraw()
    throw error
  }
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

function bootId(): string {
  try {
    return readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()
  } catch {
    return ''
  }
}

/** What an earlier run left there would be counted again, so this throws if it cannot. */
export function clearScratch(folder: Folder): void {
  rmSync(pathOf(folder, 'scratch'), { recursive: true, force: true })
}
