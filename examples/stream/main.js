// REDIS_URL=... node examples/stream/main.js
//
// Fills a Redis Stream with page views, and counts them with consumers that are killed as they work. Then it
// rebuilds the counter from the stream. Each run has a prefix of its own, and deletes its keys at the end.
import { fork } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'

process.env.PREFIX = `stream-example:${randomUUID()}:`
const { close, GROUP, redis, STREAM, viewsCounter } = await import('./views.js')

const VIEWS = { '/': 3000, '/pricing': 1500, '/docs': 500 }
const KILLS = 3
const pages = Object.keys(VIEWS)

let child
const start = (script, name) =>
  (child = fork(new URL(script, import.meta.url), [name], { stdio: [0, 'pipe', 2, 'ipc'] }))
process.on('exit', () => child?.kill('SIGKILL'))
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))

await redis.xgroup('CREATE', STREAM, GROUP, '0', 'MKSTREAM')
await Promise.all(
  pages.flatMap((page) => Array.from({ length: VIEWS[page] }, () => redis.xadd(STREAM, '*', 'page', page))),
)

for (let n = 1; n <= KILLS; n++) {
  // It prints between counting and acknowledging, which is the worst moment to die.
  await once(start('consumer.js', `consumer-${n}`).stdout, 'data')
  child.kill('SIGKILL')
  await once(child, 'exit')
  console.log(`killed consumer-${n}; ${(await redis.xpending(STREAM, GROUP))[0]} entries are unacknowledged`)
}

async function isConsumed() {
  const [fields] = await redis.xinfo('GROUPS', STREAM)
  return ['pending', 'lag'].every((name) => fields[fields.indexOf(name) + 1] === 0)
}

start('consumer.js', 'survivor').stdout.resume()
while (child.exitCode === null && !(await isConsumed())) await sleep(50)
child.kill('SIGKILL')
await once(start('rebuild.js', 'rebuilt-views'), 'exit')

const [counted, rebuilt] = await Promise.all(
  ['views', 'rebuilt-views'].map((name) => viewsCounter(name).getMany(pages)),
)
pages.forEach((page, i) => console.log(`${page}: ${VIEWS[page]} views, ${counted[i]} counted, ${rebuilt[i]} rebuilt`))
process.exitCode = pages.every((page, i) => counted[i] === VIEWS[page] && rebuilt[i] === VIEWS[page]) ? 0 : 1

for await (const keys of redis.scanStream({ match: `${process.env.PREFIX}*`, count: 1000 })) {
  if (keys.length > 0) await redis.unlink(keys)
}
await close()
