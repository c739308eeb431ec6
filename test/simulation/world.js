// One run: writers count while faults come and go. Then all is mended, must drain, and is held against the ledger.
// All that happens follows from the seed.
import { random } from '../support/random.js'
import { FAULTS, STORMS } from './faults.js'
import { Host } from './host.js'
import { Ledger } from './ledger.js'
import { Store } from './store.js'
import { Scheduler } from './time.js'
import { ROOT, Writer } from './writer.js'

const STEPS = 100
const DRAIN_MS = 120_000

export class World {
  scheduler = new Scheduler()
  ledger = new Ledger(this)
  network = { latencyMs: 0, lost: 0, late: 0, doubled: 0, msPerKey: 0 }
  timeoutMs = 200
  lastId = 0
  /** No fault may be mended before this time. */
  ripeAt = 0
  /** The dead too. */
  writers = []
  /** The kinds of things that have happened, and each in its turn. */
  notes = new Set()
  trace = []
  /** The first thing that was wrong. */
  failure
  #ids
  #menders = new Set()

  constructor(seed) {
    const chance = (this.chance = random(Math.imul(seed, 0x85ebca6b)))
    this.network.latencyMs = chance.pick([1, 10, 60])
    this.syncMs = chance.pick([1, 10, 80])
    this.noticeMs = chance.pick([5, 100])
    this.glanceMs = chance.pick([0.001, 0.1])
    const spans = seed % 2 === 0
    this.store = new Store(this, (spans ? 2 : 1) + chance.int(3), (spans ? 3 : 1) + chance.int(4), spans)
    this.hosts = Array.from({ length: 1 + chance.int(2) }, () => new Host(this, { locksOpenFiles: seed % 3 === 0 }))
    this.#ids = Array.from({ length: 2 + chance.int(6) }, () => this.ledger.newId())
  }

  note = (kind, ...details) => {
    this.notes.add(kind)
    this.trace.push([this.scheduler.now, kind, ...details])
  }

  fail = (error) => {
    if (!this.failure) this.note('FAILED', error.message)
    this.failure ??= error
  }

  /** The store's clock. */
  date() {
    return 1_800_000_000_000 + Math.floor(this.scheduler.now)
  }

  running() {
    return this.writers.filter(({ alive, closing, clock }) => alive && !closing && !clock.frozen)
  }

  /** `play` may stand in for the random work and faults. */
  async run(play = () => this.#playAtRandom()) {
    let over = false
    process.on('unhandledRejection', this.fail)
    this.scheduler.after(
      0,
      () =>
        void play()
          .then(() => this.#end())
          .catch(this.fail)
          .finally(() => (over = true)),
    )
    await this.scheduler.run(() => over || this.failure, this.fail)
    process.off('unhandledRejection', this.fail)
    return this
  }

  async #playAtRandom() {
    const { chance, scheduler } = this
    // Each run has only some kinds of fault, so that the drastic ones do not always hide the subtle.
    const share = chance.pick([0.15, 0.3, 0.6])
    const faults = chance() < 0.3 ? [...chance.pick(STORMS)] : Object.keys(FAULTS).filter(() => chance() < share)
    if (this.store.spans) faults.push('movePartition', 'movePartition')
    const [crowd, faultRate] = [1 + chance.int(3), chance.pick([0.08, 0.25])]
    for (let step = 0; step < STEPS; step++) {
      if (this.writers.filter(({ alive, closing }) => alive && !closing).length < crowd && chance() < 0.5)
        this.#start(chance.pick(this.hosts))
      if (faults.length > 0 && chance() < faultRate) this.#inflict(chance.pick(faults))
      if (this.running().length > 0) this.#work(chance.pick(this.running()))
      await scheduler.sleep(chance() * chance.pick([2, 40, 100]))
    }
  }

  async #end() {
    await this.scheduler.sleep(this.ripeAt - this.scheduler.now)
    for (const mend of this.#menders) mend()
    await this.#drain()
    this.#noteSetAside()
    this.ledger.audit()
    if (this.writers.some(({ totals }) => totals.replays > 0)) this.note('replayed')
    if (this.writers.some(({ adopter }) => adopter.adopted > 0)) this.note('adopted')
  }

  #start(host) {
    const abilities = this.store.spans ? { spans: this.chance() < 0.85, hasInfo: this.chance() < 0.85 } : {}
    this.writers.push(new Writer(this, host, abilities))
    this.note('start', this.writers.at(-1).name, JSON.stringify(abilities))
    if (abilities.hasInfo === false) this.note('no INFO')
  }

  #inflict(name) {
    this.note(name)
    const undo = FAULTS[name](this)
    if (!undo) return
    const mend = () => this.#menders.delete(mend) && undo()
    this.#menders.add(mend)
    this.ripeAt = Math.max(this.ripeAt, this.scheduler.now + (undo.minMs ?? 0))
    this.scheduler.after((undo.minMs ?? 0) + this.chance() * this.chance.pick([30, 300, 1500]), mend)
  }

  #work(writer) {
    const { chance, ledger } = this
    const place = chance.int(this.#ids.length)
    if (!ledger.hasRoom(this.#ids[place])) this.#ids[place] = ledger.newId()
    const [id, roll] = [this.#ids[place], chance()]
    if (roll < 0.02) writer.awaited.terminateThread()
    else if (roll < 0.5) writer.count([id])
    else if (roll < 0.53) writer.count(Array.from({ length: 60 }, () => ledger.newId()))
    else if (roll < 0.9) void writer.command(id, roll < 0.75 ? 'incr' : 'once')
    else void (roll < 0.95 ? writer.sync() : writer.flush())
  }

  async #drain() {
    const { scheduler } = this
    const stuck = () => this.fail(new Error(`stuck: not drained ${DRAIN_MS} ms after the last fault`))
    scheduler.after(DRAIN_MS, stuck)
    // Until every message has arrived, and every process has noticed what has changed.
    await scheduler.sleep(4 * this.timeoutMs)
    for (const host of this.hosts) if (!this.running().some((writer) => writer.host === host)) this.#start(host)
    for (; ; await scheduler.sleep(100)) {
      const flushed = await Promise.all(this.running().map((writer) => writer.flush()))
      const live = this.writers.filter(({ alive }) => alive)
      const idle = live.every(({ closing, outbox }) => !closing && outbox.backlog.keys + outbox.backlog.bytes === 0)
      const isDone = (name) => !/\.[0-9a-f]{18}$/.test(name) || live.some(({ id }) => name.startsWith(id))
      if (flushed.every(Boolean) && idle && this.hosts.every((host) => host.list(ROOT).every(isDone))) return
    }
  }

  /** A journal is set aside only for a cause. One that is void or corrupt excuses nothing more than that cause does. */
  #noteSetAside() {
    for (const writer of this.writers) {
      const as = writer.host
        .list(ROOT)
        .find((name) => name.startsWith(writer.id))
        ?.split('.')[1]
      const causes = {
        // A power cut can bring back a finished journal without its log, which then reads as the first epoch.
        void: writer.diedUnjournaled || (writer.lostPower && this.store.fateOf(`${writer.id} 0`) === 'void'),
        corrupt: writer.lostPower,
        expired: writer.host.wasSkewed,
        fatal: true,
      }
      if (!(as in causes)) continue
      this.note(`set aside as ${as}`, writer.name)
      if (!causes[as]) this.fail(new Error(`short: ${writer.name}'s journal was set aside as ${as} without a cause`))
      writer.setAside = as === 'expired' || as === 'fatal'
    }
  }
}

export const simulate = (seed) => new World(seed).run()
