// A process that counts 7 on a key of its own, and then does what a test tells it to.
import { startSource } from '../support/child.js'

/** The last flush includes the service thread's start, which on a busy machine outlasts the default timeouts. */
export const PATIENT = { flushInterval: '1h', timeout: '2m', shutdown: { timeout: '2m' } }

let applications = 0

/** Only the shutdown hook can flush it. `stored()` reads its total from Redis. */
export function startApplication(redis, { before = '', after = '', options = {} }) {
  const name = `likes${++applications}`
  const settings = { redis: redis.url, ...PATIENT, ...options }
  const child = startSource(`
    import { createEngine } from 'hotlane'
    ${before}
    const engine = createEngine(${JSON.stringify(settings)})
    const likes = engine.counter('${name}')
    likes.incr(1, 7)
    ${after}`)
  return Object.assign(child, { stored: async () => Number(await redis.client.get(`${name}:1`)) })
}
