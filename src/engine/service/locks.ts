import type { DataKeys } from '../../lock/service/collisions.js'
import { LockService } from '../../lock/service/service.js'
import type { ServiceContext } from '../../runtime/service/service.js'
import type { Settings } from '../shared/settings.js'

export function startLocks(
  context: ServiceContext,
  settings: Settings,
  memory: SharedArrayBuffer,
  data: DataKeys,
): LockService {
  return new LockService({ ...context, settings }, memory, data)
}
