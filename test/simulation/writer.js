// A simulated process: the real Outbox, Journal and Adopter, wired as CounterService wires them.
import { HotlaneError } from '../../dist/base/errors.js'
import { JOURNALED } from '../../dist/counter/shared/commands.js'
import { Adopter } from '../../dist/delivery/journal/adopter.js'
import { Journal } from '../../dist/delivery/journal/journal.js'
import { Outbox } from '../../dist/delivery/outbox.js'
import { createFolder } from '../../dist/delivery/shared/folder.js'
import { Connection } from './network.js'
import { AwaitedWrites } from './thread.js'
import { SimulatedClock } from './time.js'

export const ROOT = '/journals'

const parseCounter = (definition, index) => ({ index, definition, shards: 1, historyMinute: () => 0, boardMinute() {} })
const COUNTER = parseCounter({ name: 'likes' }, 0)

export class Writer {
  alive = true
  closing = false
  totals = { batches: 0, writes: 0, retries: 0, replays: 0, lostCounts: 0 }
  /** It is killed just before this many more changes to the disk. */
  changesLeft = Infinity
  // What the ledger asks of the dead.
  diedUnjournaled = false
  lostPower = false
  setAside = false
  #world
  #writes = []

  constructor(world, host, abilities) {
    const clock = (this.clock = new SimulatedClock(world, host))
    this.#world = world
    this.host = host
    this.id = clock.uniqueId()
    this.name = `w${Number.parseInt(this.id, 16)}`
    this.connection = new Connection(world, clock, abilities)
    const context = {
      clock,
      destination: this.connection,
      store: this.connection,
      disk: host.diskOf(clock, () => --this.changesLeft === 0 && this.kill()),
      presence: host.presenceOf(clock),
      // Cells that take less than nothing make every log look due for compaction.
      source: {
        cluster: true,
        mapped: false,
        cellBytes: world.chance.pick([0, -130_000]),
        parseCounter,
        readArena: () => [],
        disown: async () => {},
      },
      timeoutMs: world.timeoutMs,
      totals: this.totals,
      record: (event, events) => this.awaited.writes.resume(event, events),
      report: (error) => this.#hear(error),
    }
    const { folder } = createFolder(context, ROOT, this.id, { store: 'simulated', prefix: '' })
    this.outbox = new Outbox(context, this.id)
    this.awaited = new AwaitedWrites(this.connection, this.outbox, COUNTER)
    this.outbox.ownRoutes()
    this.journal = new Journal(context, folder, this.outbox)
    this.adopter = new Adopter(context, folder)
    this.connection.watch(() => {
      this.awaited.service.reconnected()
      this.outbox.reconnected()
    })
    clock.every(world.chance.pick([30, 100, 400]), () => {
      this.awaited.service.readLogs()
      this.awaited.writes.tidy()
      this.outbox.push()
    })
  }

  /** One step of a drain. */
  count(ids) {
    const writes = ids.map((id) => this.#write(id, 'count'))
    for (const { id, amount } of writes) this.outbox.add(COUNTER, 0, 0, id, amount)
    this.journal.drained([])
    if (this.alive) for (const write of writes) write.promise = 'must'
  }

  /** An awaited write: an 'incr', or an event that may go to the journal, which is a 'once'. */
  async command(id, kind) {
    const write = this.#write(id, kind)
    const action = { kind, by: write.amount, fingerprint: kind === 'once' ? `${id}/${write.amount}` : undefined }
    try {
      const isBatched = this.#writes.some((each) => each.id === id && each.kind === 'count')
      const answer = await (isBatched
        ? this.awaited.writes.run(COUNTER, id, 0, 0, action, true)
        : this.awaited.direct(id, action))
      if (!this.alive) return
      write.promise = 'must'
      write.synced = answer === JOURNALED
      if (write.synced) this.#world.note('journaled')
      else if (!write.applied) this.#world.fail(new Error(`short: ${this.name} was answered for id ${id} too soon`))
    } catch (error) {
      this.#hear(error)
      if (this.alive && !['OUTCOME_UNKNOWN', 'JOURNAL_FAILED', 'CLOSED'].includes(error.code)) write.promise = 'never'
    }
  }

  /** From then on a power cut may not take what it has counted so far. */
  async sync() {
    const counts = this.#writes.filter(({ kind }) => kind === 'count')
    if (await this.#succeeds(this.journal.sync())) for (const write of counts) write.synced = true
  }

  /** Whether all of its own, and all dead journals, got through. */
  async flush() {
    const counts = this.#writes.filter(({ kind }) => kind === 'count')
    this.awaited.handOver()
    this.awaited.service.readLogs()
    if (!(await this.#succeeds(Promise.all([this.outbox.flush(), this.awaited.writes.flush()])))) return false
    if (this.totals.lostCounts === 0 && !counts.every(({ applied }) => applied)) {
      this.#world.fail(new Error(`short: ${this.name}'s flush resolved too soon`))
    }
    return this.#succeeds(this.adopter.flush(this.#world.timeoutMs))
  }

  async close() {
    this.closing = true
    await this.flush()
    this.awaited.writes.stop()
    this.outbox.stop()
    await this.adopter.close()
    await this.journal.close(this.outbox.backlog.keys === 0)
    this.kill()
  }

  kill() {
    if (!this.alive) return
    this.#world.note('death', this.name)
    if (this.adopter.outbox) this.#world.note('death of an adopter')
    this.diedUnjournaled = this.journal.mode === 'failed'
    this.alive = false
    this.clock.stopped = true
    this.host.withdraw(this.id)
  }

  #write(id, kind) {
    this.#writes.push(this.#world.ledger.write(this, id, kind))
    return this.#writes.at(-1)
  }

  #succeeds(work) {
    return work.then(
      () => this.alive,
      (error) => (this.#hear(error), false),
    )
  }

  /** Only a bug has a cause. */
  #hear(error) {
    if (!this.alive) return
    if (!(error instanceof HotlaneError) || error.cause) this.#world.fail(error.cause ?? error)
    else this.#world.note(error.code, this.name, error.message)
  }
}
