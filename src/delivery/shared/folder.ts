import { join } from 'node:path'
import type { Clock } from '../../base/clock.js'
import { messageOf } from '../../base/errors.js'
import { appendTo, type Disk, removeQuietly } from './disk.js'
import type { Presence } from './presence.js'

/** docs/formats.md describes the folder, the manifest, the arena and the log. */
export const FORMAT = 3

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
  /** Names all its stores, so that an engine which knows of only one leaves it alone. */
  store: string
  /** Each of them, if there are several. */
  stores?: string[]
  prefix: string
  /** The arena file holds what was stored to it only until the machine restarts. */
  boot: string
  createdAtMs: number
  /** How long that boot had lasted by then. Older engines leave it out. */
  uptimeMs?: number
}

export interface Machine {
  clock: Clock
  disk: Disk
  presence: Presence
}

export const FOLDER_NAME = /^([0-9a-f]{18})\.([0-9a-f]{18})$/
export const SOCKET_NAME = /^([0-9a-f]{18})\.sock$/

export function storesOf({ store, stores }: Manifest): string[] {
  return stores ?? [store]
}

export function pathOf(
  { root, writer, holder }: Folder,
  file: '' | 'manifest.json' | 'manifest.next' | 'arena' | 'log' | 'log.next' | 'scratch' | 'attempts' = '',
): string {
  return join(root, `${writer}.${holder}`, file)
}

/** Names an engine's own folder, and tries to make it. `release` is for when the engine has stopped. */
export function createFolder(
  machine: Machine,
  root: string,
  writer: string,
  { store, stores, prefix }: Pick<Manifest, 'store' | 'stores' | 'prefix'>,
): { folder: Folder; release: () => void } {
  const { id: boot, uptimeMs } = machine.disk.boot()
  const manifest = { format: FORMAT, store, stores, prefix, boot, createdAtMs: machine.clock.date(), uptimeMs }
  const folder: Folder = { root, writer, holder: writer, manifest }
  try {
    return { folder, release: makeFolder(machine, folder) }
  } catch (error) {
    return { folder: { ...folder, failure: messageOf(error) }, release: () => {} }
  }
}

/** The socket comes first, so that nobody ever finds the folder without it. Returns what closes the socket. */
export function makeFolder({ disk, presence }: Machine, folder: Folder): () => void {
  disk.makeFolder(folder.root)
  const withdraw = presence.show(folder.holder)
  try {
    fillFolder(disk, folder)
    return withdraw
  } catch (error) {
    withdraw()
    throw error
  }
}

/** For a folder that has been moved or deleted, perhaps with the socket and all of `journalDir`. */
export function remakeFolder({ disk, presence }: Machine, folder: Folder): void {
  disk.makeFolder(folder.root)
  presence.restore(folder.holder)
  fillFolder(disk, folder)
}

function fillFolder(disk: Disk, folder: Folder): void {
  try {
    disk.remove(pathOf(folder))
    disk.makeFolder(pathOf(folder))
    appendTo(disk, pathOf(folder, 'manifest.json'), Buffer.from(JSON.stringify(folder.manifest)))
  } catch (error) {
    removeQuietly(disk, pathOf(folder))
    throw error
  }
}

/** The arena goes first: a crash that left it without its log would have all of it counted again. */
export function discard(disk: Disk, folder: Folder): void {
  for (const file of ['arena', 'log', ''] as const) if (!removeQuietly(disk, pathOf(folder, file))) return
}
