import { readdir, readFile, rename, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { show } from '../../base/check.js'
import { coalesce } from '../../base/coalesce.js'
import { closedError, hasCode, HotlaneError, messageOf, toHotlaneError } from '../../base/errors.js'
import type { Outbox } from '../outbox.js'
import {
  discard,
  type Folder,
  FOLDER_NAME,
  FORMAT,
  type Manifest,
  pathOf,
  removeQuietly,
  SOCKET_NAME,
} from '../shared/folder.js'
import { Lookout } from '../shared/presence.js'
import { Adoption, deathsOn, type Verdict } from './adoption.js'
import type { JournalContext } from './context.js'
import { isDiskError, sizeOf } from './files.js'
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

/** A journal that could not be finished, for a reason that is its own. */
interface Setback {
  restMs: number
  retryAt: number
  /** What a flush rejects with meanwhile. None if the journal is beyond this engine, and has been reported. */
  error: HotlaneError | undefined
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
  readonly #lookout: Lookout
  readonly #timer = setInterval(() => this.#scanQuietly(), SCAN_MS)
  /** The writers whose journals have been reported as left alone. */
  readonly #reported = new Set<string>()
  /** The writers who were dead at the first scan, and whose journals another engine is sending. */
  #elsewhere: Set<string> | undefined
  /** False until the first scan is through, and from then on while a dead journal is known to wait. */
  #caughtUp = false
  #adoption: Adoption | undefined
  /** By writer. */
  readonly #setbacks = new Map<string, Setback>()
  /** A process that keeps dying as it starts must not use up a sound journal's attempts. */
  #settledAt = performance.now() + SETTLED_MS
  #closed = false

  constructor(context: JournalContext, own: Folder) {
    this.#own = own
    this.#context = context
    this.#lookout = new Lookout(own.root, () => void sleep(RETRY_MS).then(() => this.#scanQuietly()))
    context.destination.watch(() => {
      this.outbox?.reconnected()
      if (!this.#caughtUp) this.#scanQuietly()
    })
    this.#scanQuietly()
  }

  /** The adopted outbox that is being sent. */
  get outbox(): Outbox | undefined {
    return this.#adoption?.outbox
  }

  /**
   * Resolves once the journals known to be dead are in the store, trying again for up to `patienceMs`.
   * It waits as long for another adopter, but only once: that one may be paused.
   */
  async flush(patienceMs: number): Promise<void> {
    const deadline = performance.now() + patienceMs
    if (patienceMs > 0) this.#hurry()
    while (!this.#caughtUp || this.#elsewhere?.size) {
      try {
        await this.#scan()
        if (performance.now() >= deadline) this.#elsewhere?.clear()
        if (!this.#elsewhere?.size) break
      } catch (error) {
        if (this.#closed || performance.now() >= deadline) throw error
      }
      await sleep(RETRY_MS)
    }
    for (const { error } of this.#setbacks.values()) if (error) throw error
  }

  async close(): Promise<void> {
    this.#closed = true
    clearInterval(this.#timer)
    this.#adoption?.stop()
    await this.#scan().catch(() => {})
    this.#lookout.close()
  }

  /** The cause of a refusal may have been mended, and whoever flushes is waiting. */
  #hurry(): void {
    const refused = [...this.#setbacks.values()].filter(({ error }) => error)
    for (const setback of refused) setback.retryAt = 0
    if (refused.length > 0 || performance.now() < this.#settledAt) this.#caughtUp = false
    this.#settledAt = 0
  }

  #scanQuietly(): void {
    this.#scan().catch((error: unknown) => {
      // An outage is reported elsewhere, and the next scan tries again.
      if (!(error instanceof HotlaneError)) this.#context.report(toHotlaneError(error))
    })
  }

  readonly #scan = coalesce(async () => {
    if (this.#closed) throw closedError()
    const { root, holder: self, failure } = this.#own
    // Without a socket of its own, this engine would pass for dead while it held a journal.
    const names = failure ? [] : await readdir(root).catch(() => [])
    const elsewhere = new Set<string>()
    const writers = new Set(names.map((name) => FOLDER_NAME.exec(name)?.[1]))
    for (const writer of this.#setbacks.keys()) if (!writers.has(writer)) this.#setbacks.delete(writer)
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

  #isDead(holder: string): Promise<boolean> {
    return this.#lookout.isDead(holder).catch(() => false)
  }

  /** Deals with a dead holder's journal. True if another adopter was quicker. */
  async #consider(found: Folder): Promise<boolean> {
    if (performance.now() < (this.#setbacks.get(found.writer)?.retryAt ?? 0)) return false
    try {
      if (performance.now() < this.#settledAt && deathsOn(found) >= SUSPECT_DEATHS) return false
      const manifest = parseManifest(await readManifest(found))
      const mismatch = manifest && this.#mismatch(manifest)
      if (mismatch) this.#leave(found, mismatch)
      else await this.#claim(found, manifest)
      this.#setbacks.delete(found.writer)
    } catch (error) {
      if (isDiskError(error) && error.code === 'ENOENT' && !this.#holds(found)) return true
      // An outage would stop the other journals too.
      if (error instanceof HotlaneError && !hasCode(error, 'STORE_REJECTED')) throw error
      this.#setBack(found, error)
    }
    return false
  }

  #holds(folder: Folder): boolean {
    return sizeOf(pathOf({ ...folder, holder: this.#own.holder })) !== undefined
  }

  #setBack(folder: Folder, cause: unknown): void {
    const last = this.#setbacks.get(folder.writer)
    const restMs = Math.min(2 * (last?.restMs ?? SCAN_MS / 2), MAX_REST_MS)
    const error = isDiskError(cause) || cause instanceof TooLarge ? undefined : toHotlaneError(cause)
    this.#setbacks.set(folder.writer, { restMs, retryAt: performance.now() + restMs, error })
    if (error) this.#context.report(error)
    else this.#leave(folder, `cannot be taken over yet: ${messageOf(cause)}`)
  }

  async #claim(found: Folder, manifest: Manifest | undefined): Promise<void> {
    this.#caughtUp = false
    const outage = this.#context.destination.outage()
    if (outage) throw outage
    const folder = { ...found, holder: this.#own.holder }
    await rename(pathOf(found), pathOf(folder))
    if (found.holder !== folder.holder) removeQuietly(join(found.root, `${found.holder}.sock`))
    if (manifest) return this.#adopt({ ...folder, manifest })
    // With nothing else in it, its engine died while making it or deleting it.
    if ((await readdir(pathOf(folder))).every((file) => file !== 'log' && file !== 'arena')) discard(folder)
    else await this.#setAside(folder, { as: 'corrupt', why: 'its manifest is unreadable' })
  }

  async #adopt(folder: Folder): Promise<void> {
    if (this.#closed) throw closedError()
    this.#adoption = new Adoption(folder, this.#context, this.#own.manifest.boot)
    const verdict = await this.#adoption.run().finally(() => (this.#adoption = undefined))
    if (typeof verdict === 'object') return this.#setAside(folder, verdict)
    discard(folder)
    if (verdict === 'sent') this.adopted++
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
    this.#context.report(new HotlaneError('JOURNAL_FAILED', `left the journal ${pathOf(folder)} alone: it ${why}`))
  }

  async #setAside(folder: Folder, { as, why }: Exclude<Verdict, string>): Promise<void> {
    const path = join(folder.root, `${folder.writer}.${as}`)
    await rename(pathOf(folder), path)
    this.#context.report(new HotlaneError('JOURNAL_FAILED', `set a journal aside, uncounted, as ${path}: ${why}`))
  }

  async #sweepSocket(name: string, holders: Set<string | undefined>): Promise<void> {
    const { root } = this.#own
    const [, holder] = SOCKET_NAME.exec(name) ?? []
    if (holder === undefined || holders.has(holder)) return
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

async function readManifest(folder: Folder): Promise<Buffer | undefined> {
  const path = pathOf(folder, 'manifest.json')
  return (sizeOf(path) ?? Infinity) > MAX_MANIFEST_BYTES ? undefined : readFile(path)
}
