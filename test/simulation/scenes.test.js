// Chains of faults that random seeds meet too seldom, played step by step. The ledger judges each at its end.
import assert from 'node:assert/strict'
import { HotlaneError } from '../../dist/base/errors.js'
import { suite } from '../support/suite.js'
import { takeDown } from './faults.js'
import { Store } from './store.js'
import { World } from './world.js'
import { Writer } from './writer.js'

const test = suite('scenes in the simulation')

/** One writer and a Cluster. Its servers take the partitions in turn, and keep their markers in the last that they have. */
async function play(servers, partitions, scene) {
  const world = new World(1)
  const { scheduler, ledger, network } = world
  const store = (world.store = new Store(world, servers, partitions, true))
  const settle = () => scheduler.sleep(20)
  world.syncMs = world.noticeMs = network.latencyMs = 1
  await world.run(async () => {
    const writer = new Writer(world, world.hosts[0])
    world.writers.push(writer)
    await settle()
    await scene({
      store,
      network,
      world,
      writer,
      idIn: (partition) => store.partitions.map(() => ledger.newId()).find((id) => store.partitionOf(id) === partition),
      send(...ids) {
        writer.count(ids)
        writer.outbox.push()
        return settle()
      },
      incrNow(id) {
        void writer.command(id, 'incr')
        return settle()
      },
      move(partition, server) {
        store.partitions[partition].moveTo(store.servers[server])
        writer.connection.refresh()
        return settle()
      },
      async failOver(server, forgottenBatches) {
        store.partitions.find((each) => each.server === store.servers[server]).forget(forgottenBatches)
        world.note('failOver')
        const bringBack = takeDown(world, store.servers[server], 'failover')
        await settle()
        bringBack()
      },
    })
  })
  assert.ifError(world.failure)
  return world
}

/** The writer's next batch arrives, and `meanwhile` happens before the writer gives up on the reply. */
function loseNextReply({ connection }, meanwhile) {
  connection.apply = async (...request) => {
    delete connection.apply
    await connection.apply(...request)
    await meanwhile()
    throw new HotlaneError('OUTCOME_UNKNOWN', 'no reply')
  }
}

const assertLossReported = ({ notes }) => assert.ok(notes.has('COUNTS_LOST'))

test('a loss is reported though the marker had moved by itself before the keys joined it', () =>
  play(3, 3, async ({ idIn, send, move, failOver }) => {
    await send(idIn(2))
    await move(2, 1)
    await send(idIn(1))
    await Promise.all([move(2, 2), failOver(1, 1)])
  }).then(assertLossReported))

test('a loss is reported though the marker had left keys on another server before', () =>
  play(2, 3, async ({ idIn, send, move, failOver }) => {
    const id = idIn(1)
    await send(idIn(0), id)
    await move(2, 1)
    await send(id)
    await Promise.all([move(2, 0), failOver(1, 1)])
  }).then(assertLossReported))

test('a loss is reported though a second marker left the keys as their server failed', () =>
  play(2, 5, async ({ idIn, send, move, failOver }) => {
    await send(idIn(0))
    await move(4, 1)
    await Promise.all([move(2, 1), failOver(0, 1)])
  }).then(assertLossReported))

test('a loss is reported though the keys left a server that failed twice unseen', () =>
  play(3, 4, async ({ store, world, idIn, send, move }) => {
    await send(idIn(0))
    await move(3, 1)
    store.partitions[0].forget(1)
    world.note('failOver')
    const bringBack = takeDown(world, store.servers[0])
    await world.scheduler.sleep(20)
    await move(0, 2)
    bringBack()
  }).then(assertLossReported))

test('a loss is reported though the routes last changed while the server was down', () =>
  play(2, 5, async ({ store, world, idIn, send, move, failOver }) => {
    await send(idIn(0))
    store.partitions[2].moveTo(store.servers[1])
    const bringBack = takeDown(world, store.servers[0])
    await world.scheduler.sleep(20)
    bringBack()
    await Promise.all([move(4, 1), failOver(0, 1)])
  }).then(assertLossReported))

test('a loss is reported though a batch was stuck for longer than batches are kept', () =>
  play(2, 3, async ({ store, world, idIn, send, move, failOver }) => {
    await send(idIn(0))
    for (const server of store.servers) server.full = true
    await send(idIn(2))
    await Promise.all([move(2, 1), failOver(0, 1)])
    await world.scheduler.sleep(31_000)
    for (const server of store.servers) server.full = false
  }).then(assertLossReported))

test('a late copy of a request does not repeat an awaited write, whatever follows it', () =>
  play(1, 1, async ({ store, network, idIn, send, incrNow }) => {
    const [refused, other, awaited] = [idIn(0), idIn(0), idIn(0)]
    await send(other)
    // Each request is also stuck in a connection that has been given up, and arrives right after every later one.
    const [partition] = store.partitions
    const stuck = []
    partition.write = (request) => {
      stuck.unshift(request)
      return stuck.map((each) => Object.getPrototypeOf(partition).write.call(partition, each))[0]
    }
    await incrNow(awaited)
    network.lost = 1
    await send(refused)
    await incrNow(awaited)
    await incrNow(refused)
    network.lost = 0
    let refusals = 1
    store.refuses = (id) => id === refused && refusals-- > 0
    await incrNow(awaited)
  }).then(({ notes }) => assert.ok(notes.has('handed back'))))

test("a thread's request is not applied again, though its receipt was examined before the thread gave up on the reply", () =>
  play(1, 1, async ({ store, world, writer, idIn, incrNow }) => {
    const id = idIn(0)
    await incrNow(id)
    await incrNow(id)
    writer.connection.write = async (request) => {
      delete writer.connection.write
      await writer.connection.write(request)
      writer.connection.cut(store.servers[0])
      await world.scheduler.sleep(20)
      throw new HotlaneError('OUTCOME_UNKNOWN', 'no reply')
    }
    await incrNow(id)
  }).then(({ store }) => assert.deepEqual([...store.partitions[0].totals.values()], [0o111])))

test('an awaited write that was made during a failover does not overtake a count that its successor hands back', () =>
  play(1, 1, async ({ store, network, idIn, send, incrNow, failOver }) => {
    const id = idIn(0)
    await send(idIn(0))
    network.lost = 1
    await send(id)
    await incrNow(id)
    network.lost = 0
    let refusals = 1
    store.refuses = () => refusals-- > 0
    await failOver(0, 0)
  }).then(({ notes }) => assert.ok(notes.has('handed back'))))

test('a count that has left with its key is not sent again, though a retry found its old server down', () =>
  play(2, 5, async ({ world, writer, idIn, send, move, failOver }) => {
    await send(idIn(0))
    loseNextReply(writer, () => {
      // The retry has its turn, and the server fails while it waits to leave.
      writer.connection.prepare = async () => {
        delete writer.connection.prepare
        void move(0, 1)
        void failOver(0, 1)
        await world.scheduler.sleep(10)
      }
    })
    await send(idIn(0))
  }).then(assertLossReported))

test('a count that has left with its key is not sent again, though its old server is not yet known to have failed', () =>
  play(3, 7, async ({ store, world, writer, idIn, send, move }) => {
    await send(idIn(0))
    loseNextReply(writer, async () => {
      store.partitions[0].moveTo(store.servers[1])
      store.partitions[6].forget(1)
      world.note('failOver')
      world.scheduler.after(300, takeDown(world, store.servers[0]))
      await move(6, 2)
    })
    await send(idIn(0))
  }).then(assertLossReported))

test('an adopter does not repeat a batch that followed its marker to a server that then failed', () =>
  play(3, 7, async ({ store, world, writer, idIn, send, move, failOver }) => {
    const id = idIn(0)
    await send(id)
    writer.connection.prepare = async () => {
      delete writer.connection.prepare
      await Promise.all([move(0, 1), move(6, 1)])
    }
    loseNextReply(writer, () => {
      writer.kill()
      return Promise.all([move(0, 2), failOver(1, 1)])
    })
    await send(id)
    await world.scheduler.sleep(100)
    assert.equal(store.partitions[0].server, store.servers[2])
  }).then(({ store }) => assert.deepEqual([...store.partitions[0].totals.values()], [0o11])))

test('an ordinary failover is made good in silence, and a later move does not bring it up again', () =>
  play(2, 5, async ({ idIn, send, move, failOver, world }) => {
    await send(idIn(0), idIn(2))
    await failOver(0, 1)
    await world.scheduler.sleep(200)
    await move(0, 1)
  }).then(({ notes }) => assert.deepEqual([notes.has('replayed'), notes.has('COUNTS_LOST')], [true, false])))

test('a move is reported at the first failover that may have undone it, and not at the second', () =>
  play(2, 5, async ({ idIn, send, move, failOver, world, writer }) => {
    await send(idIn(0))
    await move(0, 1)
    for (const forgotten of [2, 1]) {
      await world.scheduler.sleep(200)
      await send(idIn(2))
      await failOver(0, forgotten)
    }
    await world.scheduler.sleep(200)
    assert.deepEqual([writer.totals.lostCounts, writer.totals.replays], [2, 2])
  }))

test('a failover long after a move is made good in silence', () =>
  play(2, 5, async ({ idIn, send, move, failOver, world, writer }) => {
    await send(idIn(0))
    await move(0, 1)
    for (const server of [0, 1]) {
      await world.scheduler.sleep(200)
      await send(idIn(2), idIn(0))
      await failOver(server, 1)
    }
    await world.scheduler.sleep(200)
    assert.deepEqual([writer.totals.lostCounts, writer.totals.replays], [0, 2])
  }))

test('a short pause during a failover costs nothing', () =>
  play(2, 4, async ({ world, writer, idIn, send, failOver }) => {
    await send(idIn(0))
    writer.clock.freeze()
    await failOver(0, 1)
    await world.scheduler.sleep(100)
    writer.clock.thaw()
  }).then(({ notes }) => assert.deepEqual([notes.has('replayed'), notes.has('COUNTS_LOST')], [true, false])))

test('a long freeze in which nothing changes, or a node only restarts, costs nothing', () =>
  play(2, 4, async ({ store, world, writer, idIn, send }) => {
    await send(idIn(0))
    writer.clock.freeze()
    store.partitions[0].forget(1)
    takeDown(world, store.servers[0], 'restart')()
    await world.scheduler.sleep(2000)
    writer.clock.thaw()
  }).then(({ notes }) => assert.deepEqual([notes.has('replayed'), notes.has('COUNTS_LOST')], [true, false])))

test('keys that moved long ago are missed when their new node is flushed, though it never fails', () =>
  play(2, 4, async ({ store, world, idIn, send, move }) => {
    await send(idIn(0))
    await move(0, 1)
    await world.scheduler.sleep(31_000)
    for (const partition of store.partitionsOn(store.servers[1])) partition.flushAll()
    world.note('flushAll')
    await world.scheduler.sleep(31_000)
  }).then(assertLossReported))

test('an adoption ends though asking about its batches takes longer than the timeout', () =>
  play(1, 1, async ({ store, network, world, writer, idIn, send }) => {
    const { scheduler, timeoutMs, note } = world
    const ids = Array.from({ length: 20 }, () => idIn(0))
    await send(...ids)
    Object.assign(network, { latencyMs: timeoutMs / 4, lost: 1 })
    for (const id of ids) {
      void send(id)
      await scheduler.sleep(1)
    }
    writer.kill()
    store.partitions[0].flushAll()
    note('flushAll')
    network.lost = 0
  }).then(({ store }) => assert.deepEqual([...store.partitions[0].totals.values()], Array(20).fill(8))))

test.run()
