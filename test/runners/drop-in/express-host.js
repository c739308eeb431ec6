import { once } from 'node:events'
import { setImmediate as nextTurn } from 'node:timers/promises'
import express from 'express'
import { rateLimit } from 'express-rate-limit'
import { slowDown } from 'express-slow-down'
import { RedisStore } from 'rate-limit-redis'
import { expressRateLimitStore } from '../../../dist/adapters.js'
import { DEFAULTS, SETS, SHORT } from './express-options.js'
import { serve } from './serve.js'

/** Responses that are not closed, and hits that are being taken back. The host does that after it has answered. */
const unfinished = []

function storeOf(kind, name, { engine, redis }) {
  const store =
    kind === 'hotlane'
      ? expressRateLimitStore(engine, name)
      : new RedisStore({ prefix: `${name}:`, sendCommand: (...args) => redis.call(...args) })
  const decrement = store.decrement.bind(store)
  store.decrement = (key) => unfinished[unfinished.push(decrement(key)) - 1]
  return store
}

async function listen(kind, given) {
  const app = express().set('trust proxy', 'loopback')
  app.use((_, response, next) => {
    unfinished.push(once(response, 'close').then(() => nextTurn()))
    next()
  })
  for (const [name, { slow, shows: _, managed: __, ...options }] of Object.entries({ ...SETS, ...SHORT })) {
    const limiter = (slow ? slowDown : rateLimit)({ ...DEFAULTS, ...options, store: storeOf(kind, name, given) })
    app.get(`/${name}`, limiter, (request, response) => {
      const { used, remaining, delay } = request.slowDown ?? request.quota ?? request.rateLimit ?? {}
      response.status(request.headers.fail === 'true' ? 500 : 200).json({ used, remaining, delay })
    })
    app.get(`/${name}/getKey`, async ({ headers }, response) => {
      // rate-limit-redis says NaN of a key that it does not know.
      response.json((await limiter.getKey(headers.user)).totalHits || 0)
    })
    app.get(`/${name}/resetKey`, async ({ headers }, response) => {
      await limiter.resetKey(headers.user)
      response.end()
    })
  }
  const server = app.listen(0, '127.0.0.1')
  await once(server, 'listening')
  return `http://127.0.0.1:${server.address().port}`
}

await serve(listen, async () => {
  while (unfinished.length > 0) await unfinished.shift()
})
