// Runs one call of Keyv or cache-manager for each message, and sends back its result.
import KeyvRedis, { createClient } from '@keyv/redis'
import { createCache } from 'cache-manager'
import Keyv from 'keyv'
import { keyvStore } from '../../../dist/adapters.js'
import { createEngine } from '../../../dist/index.js'
import { APART, HOUR_MS, SETS } from './keyv-options.js'

const [url] = process.argv.slice(2)
const engine = createEngine({ redis: url, timeout: '10m' })
await engine.ready()
const client = (await createClient({ url }).connect()).setMaxListeners(0)

const hosts = {}
for (const [name, options] of Object.entries({ ...SETS, ...APART })) {
  const stores = {
    hotlane: keyvStore(engine, options.store ? name : 'shared', options.store),
    usual: new KeyvRedis(client),
  }
  for (const [kind, store] of Object.entries(stores)) {
    const keyv = new Keyv({ store, namespace: name, ...options.keyv }).on('error', (error) => console.error(error))
    hosts[`${kind} ${name}`] = { keyv, manager: createCache({ stores: [keyv], ...options.manager }) }
  }
}

const hoursLeft = (date) => (typeof date === 'number' ? Math.round((date - Date.now()) / HOUR_MS) : date)
const described = (raw) => raw && { value: raw.value, hours: hoursLeft(raw.expires) }

const CALLS = {
  set: ({ keyv }, { key, value, ttl }) => keyv.set(key, value, ttl),
  setMany: async ({ keyv }, { keys, value, ttl }) =>
    void (await keyv.setMany(keys.map((key) => ({ key, value, ttl })))),
  get: ({ keyv }, { key }) => keyv.get(key),
  getMany: ({ keyv }, { keys }) => keyv.getMany(keys),
  getManyRaw: async ({ keyv }, { keys }) => (await keyv.getManyRaw(keys)).map(described),
  has: ({ keyv }, { key }) => keyv.has(key),
  hasMany: ({ keyv }, { keys }) => keyv.hasMany(keys),
  delete: ({ keyv }, { key }) => keyv.delete(key),
  deleteMany: ({ keyv }, { keys }) => keyv.deleteMany(keys),
  clear: ({ keyv }) => keyv.clear(),
  wrap: ({ manager }, { key, value, ttl }) => manager.wrap(key, () => value, ttl),
  wrapWithFunctions: ({ manager }, { key, value, ttl, threshold = 1 }) =>
    manager.wrap(key, () => value, { ttl: () => ttl, refreshThreshold: () => threshold }),
  managerSet: ({ manager }, { key, value, ttl }) => manager.set(key, value, ttl),
  mset: async ({ manager }, { keys, value, ttl }) =>
    (await manager.mset(keys.map((key) => ({ key, value, ttl })))).length,
  mget: ({ manager }, { keys }) => manager.mget(keys),
  ttl: async ({ manager }, { key }) => hoursLeft(await manager.ttl(key)),
  del: ({ manager }, { key }) => manager.del(key),
  mdel: ({ manager }, { keys }) => manager.mdel(keys),
}

process.on('message', ({ store, name, call, ...args }) => {
  void CALLS[call](hosts[`${store} ${name}`], args).then((result) => process.send({ result }))
})
process.send(Object.keys(CALLS))
