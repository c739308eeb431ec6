import { isDeepStrictEqual } from 'node:util'
import { LockService } from '../../lock/service/service.js'
import type { DataKeys } from '../../lock/service/setup-checks.js'
import { MemoryLockStore } from '../../lock/stores/memory.js'
import { RedisLockStore } from '../../lock/stores/redis/store.js'
import type { ServiceContext } from '../../runtime/service/service.js'
import type { Settings } from '../shared/settings.js'

export function startLocks(
  context: ServiceContext,
  { locks, redis }: Settings,
  memory: SharedArrayBuffer,
  data: DataKeys,
): LockService {
  const nodes = locks.nodes ?? (redis && [redis])
  const store = nodes ? new RedisLockStore(context, nodes, locks) : new MemoryLockStore(context.clock)
  const settings = nodes ? locks : { ...locks, restartGuardMs: 0 }
  const sameStore = locks.nodes?.some((node) => isDeepStrictEqual(node, redis)) ?? true
  const service = new LockService(context, store, memory, settings, sameStore ? data : undefined)
  // An application that takes no locks gets no second connection to its Redis, and no warning about it.
  if (locks.nodes) service.open().catch(context.report)
  return service
}
