// The feed example, with two more endpoints of the same shape to compare its likes with.
import { Redis } from 'ioredis'
import { buildApp, byId } from '../../../examples/feed/app.js'
import { closeOnSignal, listen, startEngine } from '../../../examples/feed/serve.js'

const engine = startEngine()
const app = buildApp(engine)
const redis = new Redis(process.env.REDIS_URL, { enableAutoPipelining: process.argv[2] === 'pipelined' })

app.post('/posts/:id/empty', { schema: byId }, (_request, reply) => {
  reply.code(204).send()
})
app.post('/posts/:id/incr', { schema: byId }, async ({ params }, reply) => {
  await redis.incr(`feed:likes:${params.id}`)
  return reply.code(204).send()
})

closeOnSignal(engine, app)
process.on('message', () => process.send(process.cpuUsage()))
await engine.ready()
process.send(await listen(app, 0))
