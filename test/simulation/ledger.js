// What was written, and what may become of it. The nth write to an id adds 8^n, so a total in octal has a digit for
// each write, which says how often it was applied.
const WRITES_PER_ID = 10

export class Ledger {
  #world
  /** For each id, its writes in order. */
  #writes = []

  constructor(world) {
    this.#world = world
  }

  newId() {
    return this.#writes.push([]) - 1
  }

  hasRoom(id) {
    return this.#writes[id].length < WRITES_PER_ID
  }

  /** Its writer keeps `promise` up to date: the write 'must' be applied, 'may' be, or must 'never' be. */
  write(writer, id, kind) {
    const write = { writer, id, kind, amount: 8 ** this.#writes[id].length, promise: 'may' }
    this.#writes[id].push(write)
    return Object.assign(write, { synced: false, applied: false, forgotten: false })
  }

  applied(id, total) {
    const writes = this.#writes[id]
    this.#check(total >= 0 && total < 8 ** writes.length, () => `over: id ${id} has ${total}, which nobody wrote`)
    for (const write of writes) {
      const times = timesIn(total, write)
      this.#check(times <= 1, () => `over: ${describe(write)} was applied ${times} times`)
      write.applied ||= times > 0
    }
  }

  forgot(id, amount) {
    for (const write of this.#writes[id]) write.forgotten ||= timesIn(amount, write) > 0
  }

  /** An awaited write is about to be applied. A dead writer's events come before its counts, as nobody waits. */
  checkOrder(id, amount) {
    const write = this.#writes[id].find((each) => each.amount === amount)
    if (write.applied || !write.writer.alive || write.writer.totals.lostCounts > 0) return
    for (const earlier of this.#writes[id]) {
      const overtaken =
        earlier.amount < amount && earlier.writer === write.writer && earlier.kind === 'count' && !earlier.applied
      this.#check(!overtaken, () => `order: ${describe(write)} overtook ${describe(earlier)}`)
    }
  }

  /** Once all has drained: a write is in its total, or was reported lost, or is lost by right. */
  audit() {
    const { store, writers, notes } = this.#world
    const missing = []
    for (const write of this.#writes.flat()) {
      const isThere = timesIn(store.totalOf(write.id), write) > 0
      // One that a failover undid before its caller had an answer may be refused the second time.
      const stands = isThere || (write.applied && !write.forgotten)
      this.#check(write.promise !== 'never' || !stands, () => `over: ${describe(write)} failed, yet was applied`)
      if (write.promise === 'must' && !isThere && !isLostByRight(write)) missing.push(write)
    }
    // An adopter reports for the dead.
    for (const group of [writers, ...writers.filter(({ alive }) => alive).map((writer) => [writer])]) {
      const own = missing.filter(({ writer }) => group.includes(writer))
      const [size, reported] = [sum(own, ({ amount }) => amount), sum(group, ({ totals }) => totals.lostCounts)]
      this.#check(
        size <= reported,
        () => `short: ${size} lost and ${reported} reported: ${own.map(describe).join(', ')}`,
      )
    }
    const any = (...names) => names.some((name) => notes.has(name))
    const failed = any('failOver', 'restartServer', 'no INFO', 'emptied')
    const unseen = any(
      'freeze',
      'cutOff',
      'pause',
      'skewClock',
      'loseMessages',
      'delayMessages',
      'cutConnection',
      'blackout',
    )
    const strands = store.spans && (any('moved', 'half moved') ? failed || unseen : failed && (unseen || any('death')))
    // A date that jumps looks like a machine that was suspended, for longer than a missing receipt proves anything.
    const mayLose =
      strands || any('evict', 'flushAll') || (any('failOver') && any('death', 'pause', 'handed back', 'skewClock'))
    this.#check(
      mayLose || writers.every(({ totals }) => totals.lostCounts === 0),
      () => 'short: a loss without a cause',
    )
  }

  #check(holds, complaint) {
    if (!holds) this.#world.fail(new Error(complaint()))
  }
}

/** The table "What each failure loses" in docs/durability.md. */
function isLostByRight({ writer, forgotten, synced }) {
  if (writer.alive) return false
  return forgotten || writer.diedUnjournaled || writer.setAside || (writer.lostPower && !synced)
}

const timesIn = (total, { amount }) => Math.floor(total / amount) % 8
const sum = (list, valueOf) => list.reduce((total, each) => total + valueOf(each), 0)
const describe = ({ kind, amount, id, writer }) => `${writer.name}'s ${kind} of 0o${amount.toString(8)} to id ${id}`
