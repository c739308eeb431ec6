import { CacheService } from '../../cache/service/service.js'
import type { CacheMemory } from '../../cache/shared/protocol.js'
import type { HotService } from '../../hot/service/service.js'
import type { RedisClient } from '../../redis/client.js'
import type { ServiceContext } from '../../runtime/service/service.js'

export function startCache(
  context: ServiceContext,
  redis: RedisClient | undefined,
  memory: CacheMemory,
  hot: HotService,
): CacheService {
  return new CacheService({ ...context, redis }, memory.stamps, hot.caches)
}
