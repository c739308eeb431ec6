import plugin from '@fastify/rate-limit'
import Fastify from 'fastify'
import { fastifyRateLimitStore } from '../../../dist/adapters.js'
import { DEFAULTS, setsOf } from './fastify-options.js'
import { serve } from './serve.js'

await serve(async (kind, { engine, redis, deadline }) => {
  const app = Fastify({ trustProxy: 'loopback' })
  app.addHook('onRequest', async (request) => void (request.seen = []))
  app.addHook('onSend', async (request, reply) => void reply.header('x-seen', request.seen.join()))

  function scope(name, options, addRoutes) {
    const store = kind === 'hotlane' ? { store: fastifyRateLimitStore(engine, name) } : { redis, nameSpace: `${name}:` }
    app.register(async (inner) => {
      await inner.register(plugin, { ...DEFAULTS, ...options, ...store })
      addRoutes((path, rateLimit, more) => inner.get(path, { config: { rateLimit }, ...more }, () => 'ok'), inner)
    })
  }

  for (const [name, options] of Object.entries(setsOf(deadline))) {
    scope(name, options, (route) => ['', '/other'].forEach((path) => route(`/${name}${path}`)))
    // A route has no way to ask for the default key once its plugin has another.
    const { keyGenerator: _, ...own } = options
    const shared = 'keyGenerator' in options ? { keyGenerator: undefined } : {}
    scope(`route-${name}`, { global: false, ...shared }, (route) => {
      route(`/route-${name}`, own)
      route(`/route-${name}/other`, { max: 1 })
    })
  }

  scope('more', {}, (route, inner) => {
    const manual = inner.createRateLimit({ max: 2 })
    inner.get('/createRateLimit', { config: { rateLimit: false } }, async (request, reply) => {
      const { isExceeded, remaining } = await manual(request, { increment: request.headers.plan !== '4' })
      const refunds = request.headers.fail === 'true' && request.headers.plan !== '4'
      const after = refunds ? await manual(request, { refund: true }) : undefined
      return reply.code(isExceeded ? 429 : 200).send({ remaining, after: after?.remaining })
    })
    for (const path of ['/rateLimit', '/rateLimit/other']) route(path, false, { preHandler: inner.rateLimit() })
    for (const max of [1, 9]) route(`/hook-${max}`, false, { preHandler: inner.rateLimit({ max }) })
    for (const index of [0, 1, 2]) route(`/group-${index}`, { max: 4, groupId: 'otp' })
    route('/plan', { max: ({ headers }) => Number(headers.plan) })
    route('/window', { max: 1, timeWindow: ({ headers }) => Number(headers.ms) })
    route('/short', { max: 1, timeWindow: 400 })
  })
  return app.listen({ host: '127.0.0.1', port: 0 })
})
