// What goes wrong. Each fault takes the world, and may return what mends it.
import { TICK_MS } from './network.js'

const DAY_MS = 86_400_000
/** A writer has either looked at the Cluster within this time, or knows that it has not. */
const LOOK_MS = 21 * TICK_MS

const anyWriter = (world) => world.chance.pick(world.running())
const anyPartition = ({ chance, store }) => chance.pick(store.partitions)
const refreshAll = (world) => world.writers.forEach(({ alive, connection }) => alive && connection.refresh())

function changeNetwork({ network }, name, value) {
  network[name] = value
  return () => (network[name] = 0)
}

// What comes and goes between two looks of a writer that is watching is not drawn. README.md has this limit.
// A partition does not move twice in that time, and a server does not both fail and get its first partition or lose its last.
const isSettled = ({ scheduler }, at) => scheduler.now - at > LOOK_MS + 100
const mayFail = (world, server) => !world.store.spans || isSettled(world, server.filledAt)

function mayMove(world, { server, movedAt }, to) {
  const empties = world.store.partitionsOn(server).length === 1
  const seen = isSettled(world, movedAt) && (!empties || isSettled(world, server.returnedAt))
  return server.up && to.up && server !== to && (seen || !world.store.spans)
}

function move({ store, scheduler, chance, note }, partition, to) {
  if (store.partitionsOn(to).length === 0) to.filledAt = scheduler.now
  if (store.partitionsOn(partition.server).length === 1) note('emptied')
  partition.movedAt = scheduler.now
  partition.moveTo(to, chance() < 0.5)
}

/** A replica that was behind takes over, or the server restarts from an older snapshot. */
function forget({ store, chance, note }, server) {
  note('failOver')
  for (const partition of store.partitionsOn(server).slice(store.spans ? -1 : 0)) partition.forget(chance.int(6))
}

export function takeDown(world, server, how = 'restart') {
  server.up = false
  if (world.store.servers.every((each) => !each.up || world.store.partitionsOn(each).length === 0))
    world.note('blackout')
  refreshAll(world)
  return () => {
    Object.assign(server, { up: true, returnedAt: world.scheduler.now }).succeed(how)
    refreshAll(world)
  }
}

/** Each makes a writer miss what happens, and may return what ends that. */
const ABSENCES = {
  freeze({ clock }) {
    clock.freeze()
    return () => clock.thaw()
  },
  cutOff({ connection }, { store }) {
    connection.cutOffs++
    for (const server of store.servers) connection.cut(server)
    return () => (connection.cutOffs--, connection.refresh())
  },
  kill: (writer) => writer.kill(),
}

/**
 * While every writer is away, a partition moves, a server at either end fails over, and the partition moves back.
 */
function moveAndBack(world) {
  const { store, chance, note, writers } = world
  const [partition, to] = [anyPartition(world), chance.pick(store.servers)]
  const from = partition.server
  const present = writers.filter(({ alive }) => alive)
  if (!store.spans || !mayMove(world, partition, to) || ![from, to].every((each) => mayFail(world, each)))
    return undefined
  if (present.some(({ clock, connection }) => clock.frozen || connection.cutOffs > 0)) return undefined
  const how = chance.pick(['failover', 'failover', 'restart', 'failback'])
  const returns = present.map((writer) => {
    const absence = chance.pick(['freeze', 'freeze', 'cutOff', 'cutOff', 'kill'])
    note(absence, writer.name)
    return ABSENCES[absence](writer, world)
  })
  const failing = chance.pick([from, from, to])
  move(world, partition, to)
  forget(world, failing)
  takeDown(world, failing, how)()
  if (chance() < 0.8) move(world, partition, from)
  note('moved unseen', how)
  return Object.assign(() => returns.forEach((undo) => undo?.()), { minMs: LOOK_MS })
}

/** Faults that are harmless apart, and too seldom drawn together. */
export const STORMS = [
  ['moveAndFailOver', 'failOver', 'restartServer', 'cutConnection', 'delayMessages'],
  ['moveAndFailOver', 'failOver', 'restartServer', 'handBack', 'doubleMessages', 'loseMessages', 'slowLink'],
  ['moveAndFailOver', 'restartServer', 'handBack', 'doubleMessages', 'loseMessages', 'kill', 'killAdopter'],
  ['moveAndBack', 'moveAndBack', 'loseMessages', 'delayMessages', 'doubleMessages'],
  ['moveAndBack', 'moveAndFailOver', 'failOver', 'failOverInMove', 'freeze', 'cutOff', 'kill'],
]

export const FAULTS = {
  loseMessages: (world) => changeNetwork(world, 'lost', world.chance.pick([0.1, 0.4])),
  delayMessages: (world) => changeNetwork(world, 'late', world.chance.pick([0.1, 0.4])),
  doubleMessages: (world) => changeNetwork(world, 'doubled', 0.4),
  slowLink: (world) => changeNetwork(world, 'msPerKey', world.timeoutMs / 10),
  cutConnection: (world) => anyWriter(world)?.connection.cut(world.chance.pick(world.store.servers)),

  freeze: (world) => anyWriter(world) && ABSENCES.freeze(anyWriter(world)),
  cutOff: (world) => anyWriter(world) && ABSENCES.cutOff(anyWriter(world), world),

  restartServer(world, server = world.chance.pick(world.store.servers)) {
    return mayFail(world, server) ? takeDown(world, server) : undefined
  },
  failOver(world, { server } = anyPartition(world)) {
    if (!mayFail(world, server)) return undefined
    forget(world, server)
    return takeDown(world, server, world.chance.pick(['failover', 'failover', 'restart']))
  },
  movePartition(world, partition = anyPartition(world), to = world.chance.pick(world.store.servers)) {
    if (mayMove(world, partition, to)) move(world, partition, to)
    refreshAll(world)
  },
  moveAndFailOver(world) {
    const partition = anyPartition(world)
    const { server } = partition
    FAULTS.movePartition(world, partition)
    return FAULTS.failOver(world, world.chance.pick([{ server }, { server }, partition]))
  },
  moveAndBack,
  /** The successor has seen some keys leave, and does not know that their slot was moving. Only the other end does. */
  failOverInMove(world) {
    const [partition, { server: to }] = [anyPartition(world), anyPartition(world)]
    const { server } = partition
    if (!world.store.spans || !mayMove(world, partition, to) || !mayFail(world, server)) return undefined
    world.note('half moved')
    to.importing++
    partition.strand()
    return FAULTS.failOver(world, partition)
  },
  handBack({ store, chance }) {
    const remainder = chance.int(3)
    store.refuses = chance.pick([(id) => id % 3 === remainder, () => chance() < 0.3, () => true])
    return () => (store.refuses = () => false)
  },
  fillServer(world) {
    const { server } = anyPartition(world)
    server.full = true
    return () => (server.full = false)
  },
  evict: (world) => anyPartition(world).evictMarkers(),
  flushAll(world) {
    const partition = anyPartition(world)
    if (!mayFail(world, partition.server)) return undefined
    for (const each of world.store.spans ? world.store.partitionsOn(partition.server) : [partition]) each.flushAll()
    // A writer that never sends there again would not learn of it.
    return takeDown(world, partition.server)
  },

  kill: (world) => anyWriter(world)?.kill(),
  killAdopter: (world) =>
    world
      .running()
      .find(({ adopter }) => adopter.outbox)
      ?.kill(),
  killAtDisk(world) {
    const writers = world.running().filter(() => world.chance() < 0.6)
    for (const writer of writers) writer.changesLeft = 1 + world.chance.int(25)
    return () => writers.forEach((writer) => (writer.changesLeft = Infinity))
  },
  close: (world) => void anyWriter(world)?.close().catch(world.fail),
  failDisk({ hosts, chance }) {
    const host = chance.pick(hosts)
    host.failing = chance.pick([['append'], ['sync'], ['append', 'rename', 'remove']])
    return () => (host.failing = [])
  },
  cutPower({ hosts, writers, chance }) {
    const host = chance.pick(hosts)
    for (const writer of writers.filter((each) => each.host === host)) {
      writer.kill()
      writer.lostPower = true
    }
    host.reboot()
  },
  skewClock({ hosts, chance }) {
    Object.assign(chance.pick(hosts), { skewMs: chance.pick([-8, -1, 0, 3]) * DAY_MS, wasSkewed: true })
  },
  /** Long enough for acknowledged batches to be dropped. */
  pause({ scheduler }) {
    scheduler.now += 31_000
  },
}
