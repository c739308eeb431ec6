import fs from 'node:fs'
import { type Folder, pathOf, removeQuietly } from '../shared/folder.js'

interface OpenLog {
  file: number
  bytes: number
}

/**
 * A journal's log on disk. Appends are synchronous, so that kill -9 loses none that returned; syncs are not.
 * Any method may throw, and the file must not be appended to after that.
 */
export class LogFile {
  readonly #folder: Folder
  #current: OpenLog | undefined
  /** The log that is to replace it. */
  #next: OpenLog | undefined
  #unsynced = false
  #newFolder = true

  constructor(folder: Folder) {
    this.#folder = folder
  }

  get bytes(): number {
    return this.#current?.bytes ?? 0
  }

  append(frame: Buffer): void {
    if (this.#current) write(this.#current, frame)
    if (this.#next) write(this.#next, frame)
    this.#unsynced = true
  }

  /** Opens a successor, and returns what writes to that alone. Until it takes over, appends go to both. */
  openNext(): (frame: Buffer) => void {
    const next = (this.#next = { file: fs.openSync(pathOf(this.#folder, 'log.next'), 'w', 0o600), bytes: 0 })
    return (frame) => write(next, frame)
  }

  /** Gives the successor the log's name at once. Only a folder's first log has no predecessor to protect. */
  renameNext(): void {
    fs.renameSync(pathOf(this.#folder, 'log.next'), pathOf(this.#folder, 'log'))
    if (this.#current) fs.close(this.#current.file, () => {})
    ;[this.#current, this.#next] = [this.#next, undefined]
    this.#unsynced = true
  }

  /** Gives it that name once it is on disk. */
  async commitNext(beforeRename: () => void): Promise<void> {
    await syncFile(this.#next!.file)
    beforeRename()
    this.renameNext()
    await syncPath(pathOf(this.#folder))
  }

  async sync(): Promise<void> {
    if (!this.#unsynced) return
    this.#unsynced = false
    await syncFile(this.#current!.file)
    if (!this.#newFolder) return
    await Promise.all([pathOf(this.#folder, 'manifest.json'), pathOf(this.#folder), this.#folder.root].map(syncPath))
    this.#newFolder = false
  }

  /** Drops a successor that has not taken over. */
  close(): void {
    if (this.#next) removeQuietly(pathOf(this.#folder, 'log.next'))
    for (const log of [this.#current, this.#next]) if (log) fs.close(log.file, () => {})
    this.#current = this.#next = undefined
  }
}

function write(log: OpenLog, frame: Buffer): void {
  fs.writeFileSync(log.file, frame)
  log.bytes += frame.length
}

/** Replaces the folder's manifest in one step, and resolves once a power cut would leave the new one. */
export async function saveManifest(folder: Folder): Promise<void> {
  const next = pathOf(folder, 'manifest.next')
  await fs.promises.writeFile(next, JSON.stringify(folder.manifest), { mode: 0o600, flush: true })
  await fs.promises.rename(next, pathOf(folder, 'manifest.json'))
  await syncPath(pathOf(folder))
}

function syncFile(file: number): Promise<void> {
  return new Promise((resolve, reject) => fs.fdatasync(file, (error) => (error ? reject(error) : resolve())))
}

async function syncPath(path: string): Promise<void> {
  // Windows syncs neither a folder nor a file that is open for reading.
  if (process.platform === 'win32') return
  const handle = await fs.promises.open(path, 'r')
  await handle.sync().finally(() => handle.close())
}
