// hotlane's own HyperLogLog, held against Redis's.
import assert from 'node:assert/strict'
import { markOf, Sketch } from '../../dist/counter/shared/sketch.js'
import { random } from '../support/random.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'
import { people } from './oracle.js'

const test = suite('sketches')
const LETTERS = ['a', 'Z', '0', ':', ' ', '\0', '\x7f', 'é', 'ÿ', '日', '😀']

test.before(async (context) => {
  const redis = await startRedis()
  defer(() => redis.kill())
  context.client = redis.client
})

function decoded(value) {
  const sketch = new Sketch()
  assert.ok(sketch.mergeStored(value))
  return sketch
}

test('a member has the register and the rank that Redis gives it, whatever its length and letters', async ({
  client,
}) => {
  const next = random(1)
  const textOf = (length) => Array.from({ length }, () => next.pick(LETTERS)).join('')
  const members = Array.from({ length: 600 }, (_, i) => textOf(1 + (i % 40)))
  const ascii = 'The 7 quick brown foxes jump over 12 lazy dogs, and back again by noon.'
  for (let end = 1; end <= ascii.length; end++) members.push(ascii.slice(0, end))
  for (let at = 0; at < 7; at++)
    for (const letter of 'éĀ') members.push(ascii.slice(0, at) + letter + ascii.slice(at, 6))
  members.push('x'.repeat(1023), 'y'.repeat(1024), '😀'.repeat(256), 'a')
  await Promise.all(members.map((member, i) => client.pfadd(`one:${i}`, member)))
  const stored = await Promise.all(members.map((_, i) => client.getBuffer(`one:${i}`)))
  assert.deepEqual(
    stored.map((value) => decoded(value).marks()),
    members.map((member) => [markOf(member)]),
  )
})

test("its registers and its count are Redis's, in both encodings", async ({ client }) => {
  const own = new Sketch()
  const encodings = new Set()
  assert.equal(own.count(), 0)
  for (let added = 0, more = 1; added < 150_000; added += more, more = Math.ceil(more * 1.4)) {
    const members = people(more, added)
    for (const member of members) own.add(markOf(member))
    await client.pfadd('growing', members)
    const value = await client.getBuffer('growing')
    encodings.add(value[4])
    assert.deepEqual(decoded(value).marks(), own.marks())
    assert.equal(own.count(), await client.pfcount('growing'))
  }
  assert.equal(encodings.size, 2)
})

test('what is no HyperLogLog is refused', async ({ client }) => {
  await client.pfadd('sparse', people(20))
  await client.pfadd('dense', people(5000))
  const [sparse, dense] = [await client.getBuffer('sparse'), await client.getBuffer('dense')]
  const damaged = [sparse.subarray(0, -1), Buffer.concat([sparse, Buffer.of(0x80)]), dense.subarray(0, -1)]
  for (const value of [
    ...damaged,
    Buffer.of(),
    Buffer.from('42'),
    Buffer.from('HYLL'),
    Buffer.from(dense).fill(2, 4, 5),
  ])
    assert.equal(new Sketch().mergeStored(value), false)
})

test.run()
