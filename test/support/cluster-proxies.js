import { writeModule } from './child.js'
import { startProxy } from './proxy.js'
import { defer } from './suite.js'

/** A target that reaches every node through a proxy of its own, with these `redisOptions` of ioredis. */
export async function behindProxies(cluster, redisOptions) {
  const proxies = await Promise.all(cluster.nodes.map(startProxy))
  defer(() => Promise.all(proxies.map((proxy) => proxy.stop())))
  const natMap = Object.fromEntries(
    cluster.nodes.map(({ address }, i) => [address, { host: '127.0.0.1', port: proxies[i].port }]),
  )
  const settings = { cluster: cluster.addresses, options: { natMap, redisOptions } }
  return { target: { module: writeModule(`export default () => (${JSON.stringify(settings)})`) }, proxies }
}
