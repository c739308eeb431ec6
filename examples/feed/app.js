// A feed service: likes, cached profiles with limited edits, a trending board, and a ranked feed computed on piscina's threads.
import Fastify from 'fastify'
import { rateLimitHeaders } from 'hotlane/adapters'
import { Piscina } from 'piscina'
import { database } from './database.js'

export const byId = {
  params: { type: 'object', properties: { id: { type: 'integer', minimum: 1, maximum: 2 ** 31 - 1 } } },
}
const profile = { type: 'object', required: ['name'], properties: { name: { type: 'string', maxLength: 100 } } }

/** Errors that mean "not now", as opposed to a bug. */
const UNAVAILABLE = new Set(['STORE_UNAVAILABLE', 'OUTCOME_UNKNOWN', 'FULL', 'LOAD_TIMEOUT'])

export function buildApp(engine) {
  const app = Fastify()
  const likes = engine.counter('likes', { leaderboard: { windows: ['hour'] } })
  const views = engine.counter('views')
  const profiles = engine.cache('profiles', { ttl: '1m', staleWhileRevalidate: '30s', staleIfError: '10m' })
  const edits = engine.limiter('edits', { limit: 10, per: '1m' })
  // Threads that start after the engine find it with attachEngine().
  const pool = new Piscina({ filename: new URL('worker.js', import.meta.url).href, minThreads: 1, maxThreads: 2 })
  app.addHook('onClose', () => pool.close())

  // No await: the like is in shared memory when incr returns, and in Redis within a second.
  app.post('/posts/:id/likes', { schema: byId }, ({ params }, reply) => {
    likes.incr(params.id)
    reply.code(204).send()
  })

  app.get('/posts/:id', { schema: byId }, async ({ params: { id } }) => {
    const [liked, viewed] = await Promise.all([likes.get(id), views.get(id, { maxAge: '1s' })])
    return { id, likes: liked, views: viewed }
  })

  app.get('/trending', () => likes.top(10, { window: 'hour' }))

  app.get('/users/:id', { schema: byId }, ({ params: { id } }) => profiles.getOrSet(id, () => database.readProfile(id)))

  app.put('/users/:id', { schema: { ...byId, body: profile } }, async ({ params: { id }, body }, reply) => {
    const decision = await edits.take(id)
    reply.headers(rateLimitHeaders(edits, decision))
    if (!decision.allowed) return reply.code(429).send()
    await database.writeProfile(id, body)
    await profiles.delete(id)
    return reply.code(204).send()
  })

  app.get('/users/:id/feed', { schema: byId }, ({ params }) => pool.run(params.id))

  app.setErrorHandler((error, _request, reply) => {
    if (UNAVAILABLE.has(error.code)) reply.code(503).send({ code: error.code })
    else reply.send(error)
  })
  return app
}
