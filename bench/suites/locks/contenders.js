// One process of the contended case. It reports when each of its contenders held the lock.
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { libraries } from './libraries.js'

const [library, contenders, ...urls] = process.argv.slice(2)
/** The same clock in every process of a host. */
const now = () => Number(process.hrtime.bigint()) / 1e6
const acquire = await libraries[library](urls)
const warmUp = async (_, index) => {
  for (let round = 0; round < 150; round++) await (await acquire(`warm-up:${process.pid}:${index}`)).release()
}
await Promise.all(Array.from({ length: 8 }, warmUp))
process.send('ready')
await once(process, 'message')

const holds = []
process.once('message', () => process.send(holds))
for (let index = 0; index < Number(contenders); index++) void contend(`${process.pid}:${index}`)

async function contend(owner) {
  for (;;) {
    const lock = await acquire('hot')
    const from = now()
    await sleep(1)
    holds.push({ owner, from, to: now() })
    await lock.release()
  }
}
