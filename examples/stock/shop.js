// One shop, started by sell.js with the addresses of the lock nodes.
import { once } from 'node:events'
import { createEngine } from 'hotlane'

const engine = createEngine({ locks: { nodes: process.argv.slice(2) } })
engine.on('error', (error) => console.log(`shop ${process.pid}: ${error.message}`))

async function askWarehouse(request) {
  process.send(request)
  const [reply] = await once(process, 'message')
  return reply
}

/** Reads, then writes: without the lock, two shops would sell the same item. Resolves to whether to go on. */
async function sellOne({ fence }) {
  const { left, refused } = await askWarehouse({ fence })
  if (left === 0) return false
  if (!refused) await askWarehouse({ fence, left: left - 1 })
  return true
}

for (let selling = true; selling;) {
  try {
    selling = await engine.locks.run('stock:widget', sellOne, { ttl: '2s' })
  } catch (error) {
    // The warehouse has either taken the sale or refused it, so the stock is right in both cases.
    if (error.code !== 'LOCK_LOST') throw error
  }
}
await engine.close()
process.disconnect()
