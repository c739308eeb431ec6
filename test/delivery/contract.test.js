// The rules of src/delivery/destination.ts and of WriteStore, on everything that implements them.
import assert from 'node:assert/strict'
import { suite } from '../support/suite.js'
import { DESTINATIONS } from './destinations.js'

const NOTHING = { cancelled: false, handedBack: [], dropped: [] }
let lastId = 0

/** A new writer, with two new ids of one partition. */
async function newWriter({ destination, counter }) {
  const id = ++lastId
  const partition = destination.partitionOf(counter, 0, id)
  let other = id * 1e6
  while (destination.partitionOf(counter, 0, other) !== partition) other++
  const name = `writer-${id}`
  const marker = (writer = name) => destination.readMarker(partition, writer)
  const { incarnation } = await marker()
  const group = { counter, minute: 0, shard: 0 }

  /** `counts` are pairs of an id and an amount. Each batch before it counted 100. */
  function batch(seq, counts) {
    const parts =
      counts.length > 0 ? [{ ...group, ids: counts.map(([id]) => id), deltas: counts.map(([, by]) => by) }] : []
    const countedBefore = (seq - 1) * 100
    const counted = counts.reduce((sum, [, by]) => sum + by, countedBefore)
    const size = counts.length
    return { writer: name, partition, incarnation, seq, after: seq - 1, countedBefore, counted, parts, size }
  }

  async function send(sent, attempt) {
    await destination.prepare?.(sent)
    const outcome = await destination.apply(sent, { heard: false, awaited: false, cancel: false, ...attempt })
    return outcome && { cancelled: outcome.cancelled, handedBack: outcome.handedBack, dropped: outcome.dropped }
  }

  const slot = destination.slotOf?.(counter, 0, id) ?? partition
  const receipt = () => destination.readMarker(slot, `r1:${id}`)
  const first = await receipt()
  /** Resolves to the answers to some `actions` on `id`. */
  async function write(seq, actions, after = seq - 1) {
    const ticket = { sender: `r1:${id}`, slot, seq, after, incarnation: first.incarnation }
    return (await destination.write({ ticket, commands: actions.map((action) => ({ ...group, id, action })) }))?.answers
  }
  return { id, other, partition, incarnation, marker, batch, send, slot, receipt, write }
}

for (const [kind, open] of Object.entries(DESTINATIONS)) {
  const test = suite(`a destination, ${kind}`, { timeoutMs: 120_000 })
  let opened
  test.before(async () => void (opened = await open()))
  const rule = (title, body) => test(title, async () => body({ ...opened, ...(await newWriter(opened)) }))

  rule('a partition that can be reached has a node with a session', ({ destination, partition }) => {
    assert.equal(typeof destination.nodeOf(partition).session.serverId, 'string')
    assert.equal(destination.nodeOf(partition).session, destination.nodeOf(partition).session)
    assert.equal(destination.outage(partition), undefined)
  })

  rule("a batch moves its writer's marker, and no other", async ({ id, incarnation, marker, batch, send, total }) => {
    assert.deepEqual(await marker(), { incarnation, seq: 0, counted: 0 })
    assert.deepEqual(await send(batch(1, [[id, 5]])), NOTHING)
    assert.deepEqual([await total(id), await marker()], [5, { incarnation, seq: 1, counted: 5 }])
    assert.deepEqual(await marker('another'), { incarnation, seq: 0, counted: 0 })
  })

  rule('a batch is applied once, and its outcome kept until the next', async ({ id, batch, send, total }) => {
    const first = batch(1, [[id, 5]])
    assert.deepEqual(await Promise.all([send(first), send(first)]), [NOTHING, NOTHING])
    await send(batch(2, [[id, 10]]))
    assert.deepEqual([await send(first), await total(id)], [NOTHING, 15])
  })

  rule('a batch follows only its predecessor, whatever its number', async ({ id, marker, batch, send, total }) => {
    assert.equal(await send(batch(2, [[id, 5]])), undefined)
    assert.deepEqual([await total(id), (await marker()).seq], [0, 0])
    await send({ ...batch(7, [[id, 5]]), after: 0 })
    assert.equal(await send({ ...batch(9, [[id, 1]]), after: 0 }), undefined)
    assert.deepEqual([await total(id), (await marker()).seq], [5, 7])
  })

  rule('the commands of a request are applied in order', async ({ id, batch, send, write, total }) => {
    const event = { kind: 'once', by: 100, fingerprint: `event-${id}` }
    await send(batch(1, [[id, 5]]))
    const answers = await write(1, [{ kind: 'incr', by: 1 }, event, event, { kind: 'incr', by: 2 }])
    assert.deepEqual([answers, await total(id)], [['+6', '+', '-', '+108'], 108])
  })

  rule(
    'a cancelled batch stays unapplied, and the next must have heard',
    async ({ id, marker, batch, send, total }) => {
      const first = batch(1, [[id, 5]])
      assert.equal((await send(first, { cancel: true })).cancelled, true)
      assert.equal((await send(first)).cancelled, true)
      assert.equal(await send(batch(2, [[id, 1]])), undefined)
      assert.deepEqual([await total(id), (await marker()).counted], [0, 0])
      await send(batch(2, [[id, 1]]), { heard: true })
      assert.equal(await total(id), 1)
    },
  )

  rule('a batch that has been applied cannot be cancelled', async ({ id, batch, send, total }) => {
    await send(batch(1, [[id, 5]]))
    assert.deepEqual([await send(batch(1, [[id, 5]]), { cancel: true }), await total(id)], [NOTHING, 5])
  })

  if (kind !== 'embedded') {
    const add = (by) => [{ kind: 'incr', by }]

    rule('a request is applied once, and its receipt keeps its answers', async ({ id, write, receipt, total }) => {
      assert.deepEqual(await Promise.all([write(1, add(7)), write(1, add(7))]), [['+7'], ['+7']])
      assert.deepEqual(await write(2, add(10)), ['+17'])
      await write(1, add(7))
      assert.deepEqual([await total(id), (await receipt()).seq], [17, 2])
    })

    rule(
      'a request follows only its predecessor, and only in its incarnation',
      async ({ id, slot, write, total, evict }) => {
        assert.equal(await write(2, add(5)), undefined)
        assert.deepEqual(await write(7, add(5), 0), ['+5'])
        assert.equal(await write(9, add(1), 0), undefined)
        await evict(slot)
        assert.deepEqual([await write(7, add(5), 0), await total(id)], [undefined, 5])
      },
    )

    rule(
      'what is handed back stays unapplied, and the next batch must have heard',
      async ({ id, other, marker, batch, send, total, block }) => {
        const unblock = await block(id)
        const first = batch(1, [
          [other, 3],
          [id, 5],
        ])
        const outcome = await send(first)
        assert.deepEqual(
          outcome.handedBack.map(({ part, from, to }) => [part, from, to]),
          [[0, 1, 2]],
        )
        await unblock()
        assert.deepEqual(await send(first), outcome)
        assert.equal(await send(batch(2, [[id, 5]])), undefined)
        assert.deepEqual([await total(id), await total(other), (await marker()).counted], [0, 3, 3])
        await send(batch(2, [[id, 5]]), { heard: true })
        assert.equal(await total(id), 5)
      },
    )

    rule(
      'markers that are lost take their incarnation with them',
      async ({ id, partition, incarnation, marker, batch, send, total, evict }) => {
        const first = batch(1, [[id, 5]])
        await send(first)
        await evict(partition)
        assert.equal(await send(first), undefined)
        const renewed = await marker()
        assert.ok(renewed.seq === 0 && renewed.incarnation !== incarnation)
        assert.deepEqual([await send(first), await total(id)], [undefined, 5])
        await send({ ...batch(2, [[id, 1]]), after: 0, incarnation: renewed.incarnation })
        assert.equal(await total(id), 6)
      },
    )
  }

  // A row is the application's, so its presence proves nothing.
  if (!['embedded', 'postgres', 'mariadb'].includes(kind)) {
    rule(
      'it lacks content only while it has none of its ids',
      async ({ destination, id, other, partition, batch, send }) => {
        const lacks = ({ parts }) => destination.lacks(partition, parts)
        const contents = [
          batch(1, [
            [id, 1],
            [other, 1],
          ]),
          batch(1, [[id, 1]]),
          batch(1, [[other, 1]]),
        ]
        assert.deepEqual(await Promise.all(contents.map(lacks)), [true, true, true])
        await send(batch(1, [[id, 5]]))
        assert.deepEqual(await Promise.all(contents.map(lacks)), [false, false, true])
      },
    )
  }
  test.run()
}
