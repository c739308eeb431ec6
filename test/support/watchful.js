// An engine that stands still for 5 s cannot vouch for a Cluster's changes, and reports them. On a busy machine that can
// happen to any test, so those that expect a quiet move or failover use an engine that allows itself an hour.
import { createEngine } from '../../dist/engine/app/create.js'
import { writeModule } from './child.js'
import { openEngine } from './stores.js'

const LOOKOUT = new URL('../../dist/delivery/lookout.js', import.meta.url)

/** Like `openEngine`. A Cluster's target becomes a module, since only that runs on the service thread. */
export function openWatchful(options) {
  const { module, cluster, ...redisOptions } = options.redis
  if (!module && !cluster) return openEngine(options)
  const target = module
    ? `export { default } from ${JSON.stringify(module)}`
    : `export default () => (${JSON.stringify({ cluster, options: { redisOptions } })})`
  const patched = writeModule(`
    import { Lookout } from '${LOOKOUT}'
    const { start } = Lookout.prototype
    Lookout.prototype.start = function (node) {
      if (!(this.gapMs > 0)) throw new Error('a lookout no longer has gapMs')
      this.gapMs = 3_600_000
      return start.call(this, node)
    }
    ${target}`)
  return openEngine({ ...options, redis: { module: patched } }, createEngine)
}
