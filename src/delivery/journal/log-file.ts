import { type Disk, type OpenFile, removeQuietly } from '../shared/disk.js'
import { type Folder, pathOf } from '../shared/folder.js'

interface OpenLog {
  file: OpenFile
  bytes: number
}

/**
 * A journal's log on disk. Appends are synchronous, so that kill -9 loses none that returned; syncs are not.
 * Any method may throw, and the file must not be appended to after that.
 */
export class LogFile {
  /** Whether the folder itself has yet to be synced. */
  newFolder = true
  readonly #disk: Disk
  readonly #folder: Folder
  #current: OpenLog | undefined
  /** The log that is to replace it. */
  #next: OpenLog | undefined
  #unsynced = false

  constructor(disk: Disk, folder: Folder) {
    this.#disk = disk
    this.#folder = folder
  }

  get bytes(): number {
    return this.#current?.bytes ?? 0
  }

  /** Whether the log has left its place, as it does when another engine adopts it. */
  get gone(): boolean {
    return this.#disk.stat(pathOf(this.#folder, 'log')) === undefined
  }

  append(frame: Buffer): void {
    if (this.#current) write(this.#current, frame)
    if (this.#next) write(this.#next, frame)
    this.#unsynced = true
  }

  /** Opens a successor, and returns what writes to that alone. Until it takes over, appends go to both. */
  openNext(): (frame: Buffer) => void {
    // An owner that only looks dead may still be writing to a file of this name.
    removeQuietly(this.#disk, pathOf(this.#folder, 'log.next'))
    const next = (this.#next = { file: this.#disk.open(pathOf(this.#folder, 'log.next'), 'w'), bytes: 0 })
    return (frame) => write(next, frame)
  }

  /** Gives the successor the log's name at once. Only a folder's first log has no predecessor to protect. */
  renameNext(): void {
    const [path, { bytes }] = [pathOf(this.#folder, 'log'), this.#next!]
    if (this.#disk.locksOpenFiles) this.#closeFiles()
    this.#disk.rename(pathOf(this.#folder, 'log.next'), path)
    this.#current?.file.close()
    ;[this.#current, this.#next] = [this.#next ?? { file: this.#disk.open(path, 'a'), bytes }, undefined]
    this.#unsynced = true
  }

  /** Gives it that name once it is on disk. */
  async commitNext(beforeRename?: () => void): Promise<void> {
    await this.#next!.file.sync()
    beforeRename?.()
    this.renameNext()
    await this.#disk.sync(pathOf(this.#folder))
  }

  /**
   * It rejects if the log is `gone`. An adopter moves the folder before it reads, so it finds all that was appended
   * before a sync that resolved.
   */
  async sync(): Promise<void> {
    if (this.#unsynced) await this.#syncFiles()
    if (this.gone) throw Object.assign(new Error('its journal was moved or deleted'), { code: 'ENOENT' })
  }

  /** Drops a successor that has not taken over. */
  close(): void {
    if (this.#next) removeQuietly(this.#disk, pathOf(this.#folder, 'log.next'))
    this.#closeFiles()
  }

  async #syncFiles(): Promise<void> {
    this.#unsynced = false
    await this.#current!.file.sync()
    if (!this.newFolder) return
    const paths = [pathOf(this.#folder, 'manifest.json'), pathOf(this.#folder), this.#folder.root]
    await Promise.all(paths.map((path) => this.#disk.sync(path)))
    this.newFolder = false
  }

  #closeFiles(): void {
    for (const log of [this.#current, this.#next]) log?.file.close()
    this.#current = this.#next = undefined
  }
}

function write(log: OpenLog, frame: Buffer): void {
  log.file.append(frame)
  log.bytes += frame.length
}
