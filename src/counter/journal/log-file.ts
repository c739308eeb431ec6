import fs from 'node:fs'
import { type Folder, pathOf } from './folder.js'

/**
 * A journal's log on disk. Appends are synchronous, so that kill -9 loses none that returned; syncs are not.
 * Any method may throw, and the file must not be appended to after that.
 */
export class LogFile {
  bytes = 0
  readonly #folder: Folder
  /** Two while one replaces the other. */
  readonly #files: number[] = []
  #unsynced = false
  #newFolder = true

  constructor(folder: Folder) {
    this.#folder = folder
  }

  append(frame: Buffer): void {
    for (const file of this.#files) fs.writeFileSync(file, frame)
    this.bytes += frame.length
    this.#unsynced = true
  }

  /** Starts the folder's first log. It has no predecessor to protect, so it takes its name at once. */
  begin(snapshot: Iterable<Buffer>): void {
    this.#writeNext(snapshot)
    this.#rename()
  }

  /**
   * Replaces the log with a snapshot. That may take the log's name only once it is on disk, and until then
   * appends go to both.
   */
  async replace(snapshot: Iterable<Buffer>, beforeRename: () => void): Promise<void> {
    await syncFile(this.#writeNext(snapshot))
    beforeRename()
    this.#rename()
    for (const old of this.#files.splice(0, this.#files.length - 1)) fs.close(old, () => {})
    await syncPath(pathOf(this.#folder))
  }

  async sync(): Promise<void> {
    if (!this.#unsynced) return
    this.#unsynced = false
    await syncFile(this.#files[0])
    if (!this.#newFolder) return
    await Promise.all([pathOf(this.#folder, 'manifest.json'), pathOf(this.#folder), this.#folder.root].map(syncPath))
    this.#newFolder = false
  }

  close(): void {
    for (const file of this.#files.splice(0)) fs.close(file, () => {})
  }

  #writeNext(snapshot: Iterable<Buffer>): number {
    const next = fs.openSync(pathOf(this.#folder, 'log.next'), 'w', 0o600)
    this.#files.push(next)
    this.bytes = 0
    this.#unsynced = true
    for (const frame of snapshot) {
      fs.writeFileSync(next, frame)
      this.bytes += frame.length
    }
    return next
  }

  #rename(): void {
    fs.renameSync(pathOf(this.#folder, 'log.next'), pathOf(this.#folder, 'log'))
  }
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
