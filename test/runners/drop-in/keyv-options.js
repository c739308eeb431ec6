// Every option of Keyv 5 and of cache-manager. `store` is for hotlane's store alone.
import { deflateSync, inflateSync } from 'node:zlib'

export const HOUR_MS = 3_600_000

const compression = {
  compress: async (value) => deflateSync(JSON.stringify(value)).toString('base64'),
  decompress: async (text) => JSON.parse(inflateSync(Buffer.from(text, 'base64'))),
}
const backwards = (text) => text.split('').reverse().join('')

export const SETS = {
  defaults: {},
  direct: { store: { local: false } },
  ttl: { keyv: { ttl: HOUR_MS, stats: true, throwOnErrors: true } },
  'ttl-text': { keyv: { ttl: String(HOUR_MS), emitErrors: false } },
  'ttl-unset': { keyv: { ttl: NaN }, manager: { ttl: NaN } },
  useKeyPrefix: { keyv: { useKeyPrefix: false } },
  compression: { keyv: { compression } },
  serialize: {
    keyv: { serialize: (data) => backwards(JSON.stringify(data)), deserialize: (text) => JSON.parse(backwards(text)) },
  },
  'manager-ttl': { manager: { ttl: 2 * HOUR_MS, refreshThreshold: 1, refreshAllStores: true, cacheId: 'one' } },
  'manager-ttl-text': { manager: { ttl: String(HOUR_MS) } },
}

export const APART = { nonBlocking: { manager: { nonBlocking: true } } }
