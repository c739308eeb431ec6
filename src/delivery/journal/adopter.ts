import { join } from 'node:path'
import { show } from '../../base/check.js'
import type { Clock, Timer } from '../../base/clock.js'
import { coalesce } from '../../base/coalesce.js'
import { closedError, hasCode, HotlaneError, messageOf, toHotlaneError } from '../../base/errors.js'
import type { Outbox } from '../outbox.js'
import { type Disk, isDiskError, reading, removeQuietly } from '../shared/disk.js'
import {
  discard,
  type Folder,
  FOLDER_NAME,
  FORMAT,
  type Manifest,
  pathOf,
  SOCKET_NAME,
  storesOf,
} from '../shared/folder.js'
import { Adoption, type AdoptionResult, deathsOn } from './adoption.js'
import type { JournalContext } from './context.js'
import { TooLarge } from './frames.js'

const SCAN_MS = 1000
const RETRY_MS = 50
const MAX_REST_MS = 60_000
const MAX_MANIFEST_BYTES = 2 ** 20
/** A journal on which so many adopters have died waits for an engine of this age, or for a flush. */
const SUSPECT_DEATHS = 3
const SETTLED_MS = 3000
/** A socket refuses connections for an instant as it is made, so a young one without a folder is left alone. */
const STRAY_SOCKET_MS = 60_000

/** A journal that could not be finished, for a reason that is its own, or that replicas have yet to confirm. */
interface Postponement {
  restMs: number
  retryAt: number
  /** What a flush rejects with meanwhile. None if the journal has been sent, or is beyond this engine and has been reported. */
  error?: HotlaneError
  unconfirmed?: boolean
}

/**
 * Finishes the work of dead engines that shared this one's `journalDir`, one journal at a time.
 *
 * It claims a journal by renaming its folder, which only one adopter can do. Then it goes on keeping that
 * same journal while it sends what is in it, so that dying in turn loses and doubles nothing.
 */
export class Adopter {
  adopted = 0
  readonly #own: Folder
  readonly #context: JournalContext
  readonly #contextFor: (manifest: Manifest) => JournalContext
  readonly #clock: Clock
  readonly #disk: Disk
  readonly #timer: Timer
  /** The writers whose journals have been reported as left alone. */
  readonly #reported = new Set<string>()
  /** The writers who were dead at the first scan, and whose journals another engine is sending. */
  #elsewhere: Set<string> | undefined
  /** False until the first scan is through, and from then on while a dead journal is known to wait. */
  #caughtUp = false
  #adoption: Adoption | undefined
  /** By writer. */
  readonly #postponed = new Map<string, Postponement>()
  /** A process that keeps dying as it starts must not use up a sound journal's attempts. */
  #settledAt: number
  #closed = false

  /** `contextFor` has only the stores that a journal names, which may be fewer than this engine's. */
  constructor(
    context: JournalContext,
    own: Folder,
    contextFor: (manifest: Manifest) => JournalContext = () => context,
  ) {
    this.#contextFor = contextFor
    this.#own = own
    this.#context = context
    this.#clock = context.clock
    this.#disk = context.disk
    this.#timer = context.clock.every(SCAN_MS, this.#scanQuietly)
    this.#settledAt = context.clock.now() + SETTLED_MS
    context.destination.watch(() => {
      this.outbox?.reconnected()
      // This may be the failover that a journal was kept for.
      for (const each of this.#postponed.values()) if (each.unconfirmed) [each.retryAt, this.#caughtUp] = [0, false]
      if (!this.#caughtUp) this.#scanQuietly()
    })
    this.#scanQuietly()
  }

  /** The adopted outbox that is being sent. */
  get outbox(): Outbox | undefined {
    return this.#adoption?.outbox
  }

  /** Whether a dead journal that this engine can see may hold counts that are not safely in the store. */
  get owes(): boolean {
    const postponed = [...this.#postponed.values()].some(({ error, unconfirmed }) => error ?? unconfirmed)
    return !this.#caughtUp || postponed || Boolean(this.#elsewhere?.size)
  }

  /**
   * Resolves once the journals known to be dead are in the store, trying again for up to `patienceMs`.
   * It waits as long for another adopter, but only once: that one may be paused.
   */
  async flush(patienceMs: number): Promise<void> {
    const deadline = this.#clock.now() + patienceMs
    if (patienceMs > 0) this.#hurry()
    while (!this.#caughtUp || this.#elsewhere?.size) {
      try {
        await this.#scan()
        if (this.#clock.now() >= deadline) this.#elsewhere?.clear()
        if (!this.#elsewhere?.size) break
      } catch (error) {
        if (this.#closed || this.#clock.now() >= deadline) throw error
      }
      await this.#clock.sleep(RETRY_MS)
    }
    for (const { error } of this.#postponed.values()) if (error) throw error
  }

  async close(): Promise<void> {
    this.#closed = true
    this.#timer.cancel()
    this.#adoption?.stop()
    await this.#scan().catch(() => {})
    this.#context.presence.close()
  }

  /** The cause of a refusal may have been mended, and whoever flushes is waiting. */
  #hurry(): void {
    const refused = [...this.#postponed.values()].filter(({ error }) => error)
    for (const each of refused) each.retryAt = 0
    if (refused.length > 0 || this.#clock.now() < this.#settledAt) this.#caughtUp = false
    this.#settledAt = 0
  }

  /** An outage is reported elsewhere, and the next scan tries again. */
  readonly #scanQuietly = (): void => {
    this.#scan().catch((error: unknown) => error instanceof HotlaneError || this.#context.report(error))
  }

  readonly #scan = coalesce(async () => {
    if (this.#closed) throw closedError()
    const [self, names] = [this.#own.holder, this.#listRoot()]
    const elsewhere = new Set<string>()
    const writers = new Set(names.map((name) => FOLDER_NAME.exec(name)?.[1]))
    for (const writer of this.#postponed.keys()) if (!writers.has(writer)) this.#postponed.delete(writer)
    for (const name of names) {
      const [, writer, holder] = FOLDER_NAME.exec(name) ?? []
      if (writer === undefined || writer === self) continue
      const found = { ...this.#own, writer, holder }
      const taken = holder === self || (await this.#isDead(holder)) ? await this.#consider(found) : holder !== writer
      if (taken && (this.#elsewhere?.has(writer) ?? true)) elsewhere.add(writer)
    }
    this.#elsewhere = elsewhere
    this.#caughtUp = true
    const holders = new Set(names.map((name) => FOLDER_NAME.exec(name)?.[2]))
    for (const name of names) await this.#sweepSocket(name, holders)
  })

  #listRoot(): string[] {
    try {
      // Without a socket of its own, this engine would pass for dead while it held a journal.
      return this.#own.failure ? [] : this.#disk.list(this.#own.root)
    } catch {
      return []
    }
  }

  #isDead(holder: string): Promise<boolean> {
    return this.#context.presence
      .isDead(holder, () => this.#clock.after(RETRY_MS, this.#scanQuietly))
      .catch(() => false)
  }

  /** Deals with a dead holder's journal. True if another adopter was quicker. */
  async #consider(found: Folder): Promise<boolean> {
    if (this.#clock.now() < (this.#postponed.get(found.writer)?.retryAt ?? 0)) return false
    try {
      if (this.#clock.now() < this.#settledAt && deathsOn(this.#disk, found) >= SUSPECT_DEATHS) return false
      const manifest = readManifest(this.#disk, found)
      const mismatch = manifest && this.#mismatch(manifest)
      if (mismatch) this.#leave(found, mismatch)
      const result = mismatch ? undefined : await this.#claim(found, manifest)
      if (result === 'unconfirmed') this.#rest(found, { unconfirmed: true })
      else this.#postponed.delete(found.writer)
    } catch (error) {
      const claimed = pathOf({ ...found, holder: this.#own.holder })
      if (isDiskError(error) && error.code === 'ENOENT' && !this.#disk.stat(claimed)) return true
      // An outage would stop the other journals too.
      if (error instanceof HotlaneError && !hasCode(error, 'STORE_REJECTED')) throw error
      this.#postpone(found, error)
    }
    return false
  }

  #rest({ writer }: Folder, why: Pick<Postponement, 'error' | 'unconfirmed'>): void {
    const restMs = Math.min(2 * (this.#postponed.get(writer)?.restMs ?? SCAN_MS / 2), MAX_REST_MS)
    this.#postponed.set(writer, { restMs, retryAt: this.#clock.now() + restMs, ...why })
  }

  #postpone(folder: Folder, cause: unknown): void {
    const error = isDiskError(cause) || cause instanceof TooLarge ? undefined : toHotlaneError(cause)
    this.#rest(folder, { error })
    if (error) this.#context.report(error)
    else this.#leave(folder, `cannot be taken over yet: ${messageOf(cause)}`)
  }

  async #claim(found: Folder, manifest: Manifest | undefined): Promise<AdoptionResult | void> {
    this.#caughtUp = false
    const context = manifest ? this.#contextFor(manifest) : this.#context
    const outage = context.destination.outage()
    if (outage) throw outage
    const folder = { ...found, holder: this.#own.holder }
    this.#disk.rename(pathOf(found), pathOf(folder))
    if (found.holder !== folder.holder) removeQuietly(this.#disk, join(found.root, `${found.holder}.sock`))
    if (manifest) return this.#adopt({ ...folder, manifest }, context)
    // With nothing else in it, its engine died while making it or deleting it.
    if (this.#disk.list(pathOf(folder)).every((file) => file !== 'log' && file !== 'arena')) discard(this.#disk, folder)
    else this.#setAside(folder, { as: 'corrupt', why: 'its manifest is unreadable' })
  }

  async #adopt(folder: Folder, context: JournalContext): Promise<AdoptionResult> {
    if (this.#closed) throw closedError()
    this.#adoption = new Adoption(folder, context)
    const result = await this.#adoption.run().finally(() => (this.#adoption = undefined))
    if (typeof result === 'object') this.#setAside(folder, result)
    else if (result !== 'unconfirmed') discard(this.#disk, folder)
    if (result === 'sent') this.adopted++
    return result
  }

  #mismatch(manifest: Manifest): string | undefined {
    const { format, prefix } = manifest
    const own = this.#own.manifest
    if (format > FORMAT) return `has format ${show(format)}, and needs a later version of hotlane`
    const foreign = storesOf(manifest).find((store) => !storesOf(own).includes(store))
    if (foreign !== undefined) return `is for the store ${show(foreign)}`
    return prefix === own.prefix ? undefined : `is for the prefix ${show(prefix)}`
  }

  #leave(folder: Folder, why: string): void {
    if (this.#reported.has(folder.writer)) return
    this.#reported.add(folder.writer)
    this.#context.report(new HotlaneError('JOURNAL_FAILED', `left the journal ${pathOf(folder)} alone: it ${why}`))
  }

  #setAside(folder: Folder, { as, why }: Exclude<AdoptionResult, string>): void {
    let path = join(folder.root, `${folder.writer}.${as}`)
    // An owner that only looked dead has had several journals.
    while (this.#disk.stat(path)) path += '+'
    this.#disk.rename(pathOf(folder), path)
    this.#context.report(new HotlaneError('JOURNAL_FAILED', `set a journal aside, uncounted, as ${path}: ${why}`))
  }

  async #sweepSocket(name: string, holders: Set<string | undefined>): Promise<void> {
    const [, holder] = SOCKET_NAME.exec(name) ?? []
    if (holder === undefined || holders.has(holder)) return
    const path = join(this.#own.root, name)
    const ageMs = this.#clock.date() - (this.#disk.stat(path)?.mtimeMs ?? Infinity)
    if (ageMs > STRAY_SOCKET_MS && (await this.#isDead(holder))) removeQuietly(this.#disk, path)
  }
}

/** Undefined if it is missing or malformed. Of a later format, only the number is known. */
function readManifest(disk: Disk, folder: Folder): Manifest | undefined {
  const [text] = reading(disk, pathOf(folder, 'manifest.json'), (file) => [file.read(0, MAX_MANIFEST_BYTES)])
  try {
    const manifest = JSON.parse(String(text)) as Manifest
    const { format, store, stores, prefix, boot, createdAtMs } = manifest
    const names = stores === undefined ? [] : Array.isArray(stores) && stores.length > 1 ? stores : [undefined]
    const whole =
      [store, ...names, prefix, boot].every((field) => typeof field === 'string') && Number.isFinite(createdAtMs)
    return format > FORMAT || (format >= 1 && whole) ? manifest : undefined
  } catch {
    return undefined
  }
}
