// The entry point 'hotlane/adapters'. Each adapter fits its host's interface by shape, and imports nothing from it.
export { expressRateLimitStore } from './adapters/express.js'
export { fastifyRateLimitStore } from './adapters/fastify.js'
export { rateLimitHeaders } from './adapters/headers.js'
export { ipKey } from './adapters/ip-key.js'
export { keyvStore } from './adapters/keyv.js'
export { nestThrottlerStorage } from './adapters/nest.js'

export type { ExpressHits, ExpressStore } from './adapters/express.js'
export type { FastifyCallback, FastifyStore } from './adapters/fastify.js'
export type { KeyvStore, KeyvStoreOptions } from './adapters/keyv.js'
export type { RateLimitStoreOptions } from './adapters/limiters.js'
export type { NestRecord, NestStorage } from './adapters/nest.js'
