import type { DataKeys } from '../../lock/service/collisions.js'
import { LockService } from '../../lock/service/service.js'
import { RedisClient } from '../../redis/client.js'
import type { Target } from '../../redis/shared/target.js'
import type { ServiceContext } from '../../runtime/service/service.js'
import type { Settings } from '../shared/settings.js'

/** A `module` target may fail for a while, as when its token service is down. */
export async function openRedis(target: Target, { clock, timeoutMs, report }: ServiceContext): Promise<RedisClient> {
  for (let tries = 0; ; tries++) {
    const opened = await RedisClient.open(target, { timeoutMs, onError: report }).catch(report)
    if (opened) return opened
    await clock.sleep(clock.backoffMs(tries, 1000))
  }
}

export function startLocks(
  context: ServiceContext,
  settings: Settings,
  memory: SharedArrayBuffer,
  data: DataKeys,
): LockService {
  return new LockService({ ...context, settings }, memory, data)
}
