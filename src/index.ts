export { attachEngine } from './engine/app/attach.js'
export { createEngine } from './engine/app/create.js'
export { HotlaneError } from './base/errors.js'

export type { Cache, Load, LoadMany, ReadOptions } from './cache/app/cache.js'
export type { CacheOptions, Freshness, LoadContext, WriteOptions } from './cache/app/options.js'
export type { CacheType } from './cache/app/types.js'
export type { CacheStats } from './cache/shared/protocol.js'
export type {
  Board,
  Counter,
  CounterOptions,
  CounterStats,
  Distinct,
  DistinctOptions,
  DistinctStats,
  FlushStats,
  Instant,
  JournalStats,
  SqlStats,
  OneCounterStats,
  Refused,
  RefusedAmount,
  Settled,
  SettledOptions,
} from './counter/shared/types.js'
export type { Meter, MeterKey, MeterOptions, MeterRow, MeterStats, MeterValues } from './counter/shared/meter-types.js'
export type { HotKey } from './hot/shared/protocol.js'
export type { Engine } from './engine/app/engine.js'
export type { EngineHandle } from './engine/shared/handle.js'
export type { EngineOptions, LockStoreOptions } from './engine/app/options.js'
export type { Stats } from './engine/shared/stats.js'
export type { CallMessage, FlushMessage, LoadMessage } from './base/diagnostics.js'
export type { Amount } from './base/amounts.js'
export type { ErrorCode } from './base/errors.js'
export type { Duration } from './base/duration.js'
export type { Id } from './base/id.js'
export type { TlsOptions } from './base/tls.js'
export type { RedisAuth, RedisClientOptions, RedisTarget } from './redis/shared/target.js'
export type { SqlTarget } from './sql/shared/target.js'
export type {
  Decision,
  Decisions,
  Limiter,
  LimiterOptions,
  LimiterStats,
  Take,
  TakeOptions,
} from './limiter/shared/types.js'
export type { Locks } from './lock/app/client.js'
export type { Lock } from './lock/app/lock.js'
export type { LockOptions } from './lock/app/options.js'
export type { LockStats } from './lock/shared/protocol.js'
