import { randomBytes } from 'node:crypto'
import { readdir, readFile, rename, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { closedError, HotlaneError, messageOf } from '../../errors.js'
import { show } from '../../input/check.js'
import { DAY_MS } from '../../input/duration.js'
import { coalesce } from '../coalesce.js'
import { Commands } from '../commands.js'
import { type Depot, Outbox } from '../outbox/outbox.js'
import { inSlices } from '../slices.js'
import { MARKER_LIFETIME_MS } from '../store.js'
import { FORMAT } from './entries.js'
import { discard, type Folder, FOLDER_NAME, type Manifest, pathOf, removeQuietly, SOCKET_NAME } from './folder.js'
import { Journal } from './journal.js'
import { saveManifest } from './log-file.js'
import { Lookout } from './presence.js'
import { Recovery } from './recovery.js'
import type { Subject } from './snapshot.js'

const SCAN_MS = 1000
const RETRY_MS = 50
/** Safely short of the age at which its markers could be pruned, and its batches applied again. */
const MAX_AGE_MS = MARKER_LIFETIME_MS - DAY_MS
/** A socket refuses connections for an instant as it is made, so a young one without a folder is left alone. */
const STRAY_SOCKET_MS = 60_000

/**
 * Finishes the work of dead engines that shared this one's `journalDir`, one journal at a time.
 *
 * It claims a journal by renaming its folder, which only one adopter can do. Then it goes on keeping that
 * same journal while it sends what is in it, so that dying in turn loses and doubles nothing.
 */
export class Adopter {
  adopted = 0
  /** The adopted outbox that is being sent. */
  outbox: Outbox | undefined
  readonly #own: Folder
  readonly #depot: Depot
  readonly #lookout: Lookout
  readonly #timer = setInterval(() => this.#scanQuietly(), SCAN_MS)
  /** The writers whose journals have been reported as left alone. */
  readonly #reported = new Set<string>()
  /** The writers who were dead at the first scan, and whose journals another engine is sending. */
  #elsewhere: Set<string> | undefined
  /** False until the first scan is through, and from then on while a dead journal is known to wait. */
  #caughtUp = false
  #closed = false

  constructor(own: Folder, depot: Depot) {
    this.#own = own
    this.#depot = depot
    this.#lookout = new Lookout(own.root, () => void sleep(RETRY_MS).then(() => this.#scanQuietly()))
    depot.store.watch(() => this.outbox?.reconnected())
    this.#scanQuietly()
  }

  /**
   * Resolves once the journals known to be dead are in the store, trying again for up to `patienceMs`.
   * It waits as long for another adopter, but only once: that one may be paused.
   */
  async flush(patienceMs: number): Promise<void> {
    const deadline = performance.now() + patienceMs
    while (!this.#caughtUp || this.#elsewhere?.size) {
      try {
        await this.#scan()
        if (performance.now() >= deadline) this.#elsewhere?.clear()
        if (!this.#elsewhere?.size) return
      } catch (error) {
        if (this.#closed || performance.now() >= deadline) throw error
      }
      await sleep(RETRY_MS)
    }
  }

  async close(): Promise<void> {
    this.#closed = true
    clearInterval(this.#timer)
    this.outbox?.stop()
    await this.#scan().catch(() => {})
    this.#lookout.close()
  }

  #scanQuietly(): void {
    // An outage is reported elsewhere, and the next scan tries again.
    this.#scan().catch(() => {})
  }

  readonly #scan = coalesce(async () => {
    if (this.#closed) throw closedError()
    const { root, holder: self, failure } = this.#own
    // Without a socket of its own, this engine would pass for dead while it held a journal.
    const names = failure ? [] : await readdir(root).catch(() => [])
    const elsewhere = new Set<string>()
    for (const name of names) {
      const [, writer, holder] = FOLDER_NAME.exec(name) ?? []
      if (writer === undefined || writer === self) continue
      const found = { ...this.#own, writer, holder }
      const taken = holder === self || (await this.#isDead(holder)) ? await this.#consider(found) : holder !== writer
      if (taken && (this.#elsewhere?.has(writer) ?? true)) elsewhere.add(writer)
    }
    this.#elsewhere = elsewhere
    this.#caughtUp = true
    for (const name of names) await this.#sweepSocket(name, names)
  })

  #isDead(holder: string): Promise<boolean> {
    return this.#lookout.isDead(holder).catch(() => false)
  }

  /** Deals with a dead holder's journal. True if another adopter was quicker. */
  async #consider(found: Folder): Promise<boolean> {
    try {
      const manifest = parseManifest(await readIfThere(pathOf(found, 'manifest.json')))
      const mismatch = manifest && this.#mismatch(manifest)
      if (mismatch) this.#leave(found, mismatch)
      else await this.#claim(found, manifest)
    } catch (error) {
      if (error instanceof HotlaneError) throw error
      if ((error as NodeJS.ErrnoException).code === 'ENOENT') return true
      this.#leave(found, `cannot be taken over yet: ${messageOf(error)}`)
    }
    return false
  }

  async #claim(found: Folder, manifest: Manifest | undefined): Promise<void> {
    this.#caughtUp = false
    const outage = this.#depot.store.outage()
    if (outage) throw outage
    const folder = { ...found, holder: this.#own.holder }
    await rename(pathOf(found), pathOf(folder))
    if (found.holder !== folder.holder) removeQuietly(join(found.root, `${found.holder}.sock`))
    if (manifest) return this.#adopt({ ...folder, manifest })
    // With nothing else in it, its engine died while making it or deleting it.
    if ((await readdir(pathOf(folder))).every((file) => file !== 'log' && file !== 'arena')) discard(folder)
    else await this.#setAside(folder, 'corrupt', 'its manifest is unreadable')
  }

  async #adopt(folder: Folder): Promise<void> {
    const depot = this.#depot
    const outbox = new Outbox(depot, randomBytes(9).toString('hex'))
    const subject = { depot, outbox, commands: new Commands(depot, outbox) }
    const recovery = new Recovery(subject)
    const sameBoot = folder.manifest.boot !== '' && folder.manifest.boot === this.#own.manifest.boot
    const [log, arena] = await Promise.all([
      readIfThere(pathOf(folder, 'log')),
      sameBoot && readIfThere(pathOf(folder, 'arena')),
    ])
    try {
      if (log) await inSlices(recovery.readLog(log, sameBoot))
      if (arena) await inSlices(recovery.readArena(arena))
    } catch (error) {
      return this.#setAside(folder, 'corrupt', messageOf(error))
    }
    if (Date.now() - (recovery.writtenAtMs ?? folder.manifest.createdAtMs) > MAX_AGE_MS) {
      if (recovery.empty) return discard(folder)
      return this.#setAside(folder, 'expired', 'it is over six days old, so its batches might be applied twice')
    }
    if ((await depot.store.settle(0, depot.space.voided(folder.writer, recovery.header.epoch))) !== null) {
      return this.#setAside(folder, 'void', 'its disk had failed, and some of its counts were sent without it')
    }
    if (this.#closed) throw closedError()
    // An engine of format 1 would finish these batches without looking for what the store hands back.
    if (folder.manifest.format < FORMAT)
      await saveManifest({ ...folder, manifest: { ...folder.manifest, format: FORMAT } })
    await this.#send(folder, subject, recovery)
    this.adopted++
  }

  /** If the store stalls, the journal stays on disk for a later scan. */
  async #send(folder: Folder, subject: Subject, recovery: Recovery): Promise<void> {
    const { outbox } = subject
    const journal = new Journal(folder, subject, { epoch: recovery.header.epoch })
    this.outbox = outbox
    try {
      recovery.finish()
      // A second flush takes what events have added to leaderboards.
      do await outbox.flush()
      while (outbox.oldest() < Infinity)
      if (outbox.backlog.keys > 0) throw outbox.trouble()
    } finally {
      this.outbox = undefined
      outbox.stop()
      await journal.close(outbox.backlog.keys === 0)
    }
  }

  #mismatch({ format, store, prefix }: Manifest): string | undefined {
    const own = this.#own.manifest
    if (format > FORMAT) return `has format ${show(format)}, and needs a later version of hotlane`
    if (store !== own.store) return `is for the store ${show(store)}`
    return prefix === own.prefix ? undefined : `is for the prefix ${show(prefix)}`
  }

  #leave(folder: Folder, why: string): void {
    if (this.#reported.has(folder.writer)) return
    this.#reported.add(folder.writer)
    this.#depot.report(new HotlaneError('JOURNAL_FAILED', `left the journal ${pathOf(folder)} alone: it ${why}`))
  }

  async #setAside(folder: Folder, as: 'corrupt' | 'expired' | 'void', why: string): Promise<void> {
    const path = join(folder.root, `${folder.writer}.${as}`)
    await rename(pathOf(folder), path)
    this.#depot.report(new HotlaneError('JOURNAL_FAILED', `set a journal aside, uncounted, as ${path}: ${why}`))
  }

  async #sweepSocket(name: string, names: string[]): Promise<void> {
    const { root } = this.#own
    const [, holder] = SOCKET_NAME.exec(name) ?? []
    if (holder === undefined || names.some((other) => other.endsWith(`.${holder}`))) return
    const madeAtMs = (await stat(join(root, name)).catch(() => undefined))?.mtimeMs ?? Infinity
    if (Date.now() - madeAtMs > STRAY_SOCKET_MS && (await this.#isDead(holder))) removeQuietly(join(root, name))
  }
}

/** Of a later format, only the number is known. */
function parseManifest(text: Buffer | undefined): Manifest | undefined {
  try {
    const manifest = JSON.parse(String(text)) as Manifest
    const { format, store, prefix, boot, createdAtMs } = manifest
    const whole = [store, prefix, boot].every((field) => typeof field === 'string') && Number.isFinite(createdAtMs)
    return format > FORMAT || (format >= 1 && whole) ? manifest : undefined
  } catch {
    return undefined
  }
}

function readIfThere(path: string): Promise<Buffer | undefined> {
  return readFile(path).catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ENOENT') return undefined
    throw error
  })
}
