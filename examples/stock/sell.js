// node examples/stock/sell.js
//
// Starts five Redis servers, and three shops that sell from one stock under a lock. Two of the servers are
// killed along the way, and every item is still sold exactly once. It needs redis-server on the PATH.
import { fork, spawn } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:net'

const STOCK = 600
const children = []
process.on('exit', () => children.forEach((child) => child.kill('SIGKILL')))
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))

async function startNode() {
  const probe = createServer().listen(0, '127.0.0.1')
  await once(probe, 'listening')
  const { port } = probe.address()
  await once(probe.close(), 'close')
  const program = process.env.HOTLANE_REDIS_SERVER ?? 'redis-server'
  const server = spawn(program, ['--bind', '127.0.0.1', '--port', String(port), '--save', ''])
  children.push(server)
  await new Promise((resolve, reject) => {
    server.stdout.on('data', (text) => String(text).includes('Ready to accept') && resolve())
    server.on('error', reject).on('exit', () => reject(new Error(`${program} did not start`)))
  })
  return { server, address: `127.0.0.1:${port}` }
}

const nodes = []
while (nodes.length < 5) nodes.push(await startNode())

// The warehouse stands for your database. It refuses a token below the highest it has seen, so a shop that
// was paused and lost its lock can do no harm. In SQL: UPDATE ... SET fence = $1 WHERE fence <= $1.
const warehouse = { left: STOCK, fence: 0 }
const sold = []

function serve(shop, { fence, left }) {
  if (fence < warehouse.fence) return { refused: true }
  warehouse.fence = fence
  if (left === undefined) return { left: warehouse.left }
  warehouse.left = left
  sold[shop]++
  if (left === (STOCK * 2) / 3 || left === STOCK / 3) {
    const { server, address } = nodes.pop()
    server.kill('SIGKILL')
    console.log(`${left} left; killed the lock node on ${address}`)
  }
  return { left }
}

const addresses = nodes.map(({ address }) => address)
const shops = [0, 1, 2].map(async (index) => {
  const shop = fork(new URL('shop.js', import.meta.url), addresses)
  children.push(shop)
  sold[index] = 0
  shop.on('message', (request) => shop.send(serve(index, request)))
  const [status] = await once(shop, 'exit')
  if (status !== 0) throw new Error(`shop ${index} failed`)
})
await Promise.all(shops)

const total = sold.reduce((sum, count) => sum + count)
console.log(`sold ${total} of ${STOCK} (${sold.join(' + ')}) with ${nodes.length} of 5 lock nodes left`)
process.exit(total === STOCK ? 0 : 1)
