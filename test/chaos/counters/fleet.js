// The writers of a chaos run: it starts, asks and kills them.
import assert from 'node:assert/strict'
import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { startScript } from '../../support/child.js'
import { CORES, maps } from '../../support/cores.js'
import { eventually } from '../../support/expect.js'
import { tempDir } from '../../support/leftovers.js'
import { Page } from './script.js'

export class Fleet {
  ledger = tempDir()
  journalDir = tempDir()
  /** Per process, by name: whether its stripes are in a file. */
  mapped = new Map()
  /** The names of the processes whose clocks are wrong. */
  skewed = new Set()
  alive = new Set()
  /** The processes' names, by writer. */
  names = new Map()
  /** How many processes were started with each. */
  handicaps = { clocksAhead: 0, clocksBehind: 0, smallHeaps: 0 }
  figures = { kills: 0, killsDuringRecovery: 0, workerTerminations: 0 }
  /** Rejects if a writer ends by itself. */
  crashed
  /** Another clock is another host, with its own folder. By skew. */
  #journalDirs = new Map([[0, this.journalDir]])
  #crash
  #store
  #chance

  constructor(store, chance) {
    this.#store = store
    this.#chance = chance
    this.crashed = new Promise((_, reject) => (this.#crash = reject))
  }

  /** Resolves once the new process counts. */
  async start({ soak = false, workerLifeMs, maxPendingBytes, skewMs = 0, heapMib }) {
    const thread = `p${this.mapped.size}`
    const core = CORES[this.mapped.size % CORES.length]
    this.mapped.set(thread, maps(core))
    if (skewMs !== 0) {
      this.skewed.add(thread)
      this.handicaps[skewMs > 0 ? 'clocksAhead' : 'clocksBehind']++
    }
    if (heapMib) this.handicaps.smallHeaps++
    Page.create(join(this.ledger, thread))
    const flushInterval = this.#chance.pick([20, 100, 400])
    if (!this.#journalDirs.has(skewMs)) this.#journalDirs.set(skewMs, tempDir())
    const journalDir = this.#journalDirs.get(skewMs)
    const options = { ...this.#store.targets, journalDir, timeout: 1000, shareHotKeys: soak }
    const definitions = this.#store.counters
    const setup = { thread, definitions, ledger: this.ledger, seed: this.#chance.int(2 ** 31), soak, workerLifeMs }
    const child = startScript(new URL('writer.js', import.meta.url), {
      args: [JSON.stringify({ ...setup, options: { ...options, core, flushInterval, maxPendingBytes } })],
      execArgv: ['--expose-gc', ...(heapMib ? [`--max-old-space-size=${heapMib}`] : [])],
      env: { CHAOS_SKEW_MS: String(skewMs) },
    })
    this.alive.add(Object.assign(child, { journalDir }))
    void child.exited.then(({ status, signal, stderr }) => {
      this.figures.workerTerminations += child.messages.filter((message) => message === 'terminated').length
      if (this.alive.has(child)) this.#crash(new Error(`${thread} ended with ${signal ?? status}:\n${stderr}`))
    })
    const { writer } = await child.message((message) => message.writer)
    this.names.set(writer, thread)
    return Object.assign(child, { writer })
  }

  async ask(child, request) {
    child.send(request)
    return (await child.message((message) => message.request === request)).reply
  }

  /** Whether it is sending a dead process's journal. */
  isAdopting({ writer, journalDir }) {
    return readdirSync(journalDir).some((name) => name.endsWith(writer) && !name.startsWith(writer))
  }

  /** The most adopters in a row that have begun on one journal of its host, and got no further. */
  mostAdopters({ journalDir }) {
    const journals = readdirSync(journalDir).filter((name) => !name.endsWith('.sock'))
    const sizeOf = (name) => statSync(join(journalDir, name, 'attempts'), { throwIfNoEntry: false })?.size ?? 0
    return Math.max(0, ...journals.map(sizeOf))
  }

  async kill(child) {
    this.alive.delete(child)
    if (this.isAdopting(child)) this.figures.killsDuringRecovery++
    this.figures.kills++
    await child.kill()
  }

  async stop(child) {
    const served = await this.ask(child, 'stop')
    this.alive.delete(child)
    await child.kill()
    return served
  }

  /** Resolves once no dead process's journal is left. A host on which nobody runs gets a process for that. */
  async recovered() {
    const writers = [...this.alive].map(({ writer }) => `${writer}.${writer}`)
    for (const [skewMs, folder] of this.#journalDirs) {
      const dead = () => readdirSync(folder).filter((name) => !name.endsWith('.sock') && !writers.includes(name))
      const deserted = ![...this.alive].some(({ journalDir }) => journalDir === folder)
      if (deserted && dead().length > 0) await this.stop(await this.start({ skewMs }))
      await eventually(() => assert.deepEqual(dead(), []), { timeoutMs: 30_000 })
    }
  }
}
