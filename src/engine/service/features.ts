// Gives each feature its store. Only here do features meet each other, or learn which store they have.
import { isDeepStrictEqual } from 'node:util'
import type { Clock } from '../../base/clock.js'
import { Latencies } from '../../base/latencies.js'
import { CacheService } from '../../cache/service/service.js'
import { MemoryCacheStore } from '../../cache/stores/memory.js'
import { RedisCacheStore } from '../../cache/stores/redis/store.js'
import type { CacheStore } from '../../cache/stores/store.js'
import { CounterService } from '../../counter/service/service.js'
import { MemoryCounterStore } from '../../counter/stores/memory/store.js'
import { RedisCounterStore } from '../../counter/stores/redis/store.js'
import { SplitCounterStore } from '../../counter/stores/split.js'
import { SqlCounterStore } from '../../counter/stores/sql/store.js'
import type { CounterStore } from '../../counter/stores/store.js'
import { HotService } from '../../hot/service/service.js'
import { RedisHotStore } from '../../hot/stores/redis/store.js'
import { LimiterService } from '../../limiter/service/service.js'
import { MemoryLimiterStore } from '../../limiter/stores/memory.js'
import { rulesIn } from '../../limiter/shared/protocol.js'
import { RedisLimiterStore } from '../../limiter/stores/redis/store.js'
import type { LimiterStore } from '../../limiter/stores/store.js'
import { LockService } from '../../lock/service/service.js'
import type { DataKeys } from '../../lock/service/setup-checks.js'
import { MemoryLockStore } from '../../lock/stores/memory.js'
import { RedisLockStore } from '../../lock/stores/redis/store.js'
import type { LockStore } from '../../lock/stores/store.js'
import { RedisClient } from '../../redis/client.js'
import { EvictionWatch } from '../../redis/eviction.js'
import { checkClusterPrefix } from '../../redis/shared/target.js'
import type { Features } from '../../runtime/service/host.js'
import type { ServiceContext } from '../../runtime/service/service.js'
import { Database } from '../../sql/database.js'
import type { FeatureMemory } from '../shared/handle.js'
import type { Settings } from '../shared/settings.js'
import type { Stats } from '../shared/stats.js'

/** What a test engine brings: a clock for the counters, and a way to cut each store off. */
export interface TestRig {
  counterClock: Clock
  counter(store: CounterStore): CounterStore
  cache(store: CacheStore): CacheStore
  limiter(store: LimiterStore): LimiterStore
  locks(store: LockStore): LockStore
}

export async function startFeatures(
  context: ServiceContext,
  settings: Settings,
  memory: FeatureMemory,
  rig?: TestRig,
): Promise<Features<Omit<Stats, 'threads'>>> {
  // Counts wait in their stripes for as long as this takes.
  const redis = settings.redis && (await RedisClient.open(settings.redis, context))
  if (redis?.cluster) checkClusterPrefix(context.prefix)
  const catchUp = (): Promise<void> => {
    limiter.reportDemand()
    return counter.drain()
  }
  const fleet = { context, store: redis && new RedisHotStore(context.prefix, redis), shares: settings.shareHotKeys }
  const hot = new HotService(context.clock, catchUp, fleet)
  const counterClock = rig?.counterClock ?? context.clock
  const counting = { ...context, clock: counterClock }
  const keyStore = redis ? new RedisCounterStore(counting, redis) : new MemoryCounterStore(counting)
  const database = settings.sql && new Database(settings.sql, context)
  const sqlStore = database && new SqlCounterStore(context, database)
  const counterStore = sqlStore ? new SplitCounterStore(keyStore, sqlStore) : keyStore
  const counter = new CounterService(
    counting,
    rig?.counter(counterStore) ?? counterStore,
    memory.counter,
    settings.flushIntervalMs,
    hot.observeCounter,
    new Latencies(memory.latencies, 0, counterClock),
  )
  const cacheStore = redis ? new RedisCacheStore(context, redis) : new MemoryCacheStore(context.clock)
  const cache = new CacheService(context, rig?.cache(cacheStore) ?? cacheStore, memory.cache.stamps, hot.caches)
  const limiterStore = redis
    ? new RedisLimiterStore(context, redis)
    : new MemoryLimiterStore(context, settings.heapBytes)
  const limiter = new LimiterService(context, rig?.limiter(limiterStore) ?? limiterStore, memory.limiter, hot.limiters)
  const eviction = new EvictionWatch(context, settings.evictable)
  const locks = startLocks(context, rig, settings, memory.locks, counter.totalKeys, eviction)
  const rules = rulesIn(memory.limiter)
  if (redis) {
    eviction.watch(redis, () => {
      const { lasting, expiring } = counter.kept()
      if (rules.all().length > 0) expiring.push('rate limits')
      return { lasting, expiring: settings.locks.nodes ? expiring : expiring.concat(keptByLocks(locks)) }
    })
  }
  return {
    services: { cache, counter, hot, limiter, locks },
    ready: async () => redis?.ready().then(() => eviction.check(redis)),
    stats: async () => ({
      ...(await counter.stats()),
      connected: (redis?.connected ?? true) && (sqlStore?.stats.connected ?? true),
      sql: sqlStore?.stats ?? { connected: false, transactions: 0, rollbacks: 0, handedBack: 0 },
      cache: cache.stats.total(),
      byCache: cache.stats.byName(),
      locks: locks.stats(),
      ...limiter.stats(),
    }),
    close() {
      eviction.close()
      redis?.close()
      database?.close()
    },
  }
}

function startLocks(
  context: ServiceContext,
  rig: TestRig | undefined,
  { locks, redis }: Settings,
  memory: SharedArrayBuffer,
  data: DataKeys,
  eviction: EvictionWatch,
): LockService {
  const nodes = locks.nodes ?? (redis && [redis])
  const store = nodes ? new RedisLockStore(context, nodes, locks) : new MemoryLockStore(context.clock)
  const settings = nodes ? locks : { ...locks, restartGuardMs: 0 }
  const sameStore = locks.nodes?.some((node) => isDeepStrictEqual(node, redis)) ?? true
  const service = new LockService(context, rig?.locks(store) ?? store, memory, settings, sameStore ? data : undefined)
  if (locks.nodes && store instanceof RedisLockStore)
    store.onOpen = (client) => eviction.watch(client, () => ({ lasting: [], expiring: keptByLocks(service) }))
  // An application that takes no locks gets no second connection to its Redis, and no warning about it.
  if (locks.nodes) service.open().catch(context.report)
  return service
}

function keptByLocks(service: LockService): string[] {
  return service.stats().acquired > 0 ? ['locks and the memory of `once`'] : []
}
