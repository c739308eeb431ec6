// For suites whose cases do their own timing.
import { medians } from '../../report.js'

/** The median figures of `rounds` calls. The first only warms up, unless it is the only one. */
export async function medianOf(rounds, measure) {
  const all = []
  for (let round = 0; round < rounds; round++) all.push(await measure(round))
  return medians(all.slice(rounds > 1 ? 1 : 0))
}

export async function redisCpuUs(servers) {
  const infos = await Promise.all(servers.map(({ client }) => client.info('cpu')))
  const seconds = [...infos.join('\n').matchAll(/^used_cpu_(?:sys|user):([\d.]+)/gm)].map(([, value]) => Number(value))
  return seconds.reduce((sum, value) => sum + value) * 1e6
}

const SUM_SOME = `#!lua flags=no-writes,allow-cross-slot-keys
local found, sum = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 20000), 0
for _, key in ipairs(found[2]) do sum = sum + redis.call('GET', key) end
return { found[1], sum }`

export async function sumOfKeys(servers, pattern) {
  let total = 0
  for (const { client } of servers) {
    let cursor = '0'
    do {
      const [next, sum] = await client.eval(SUM_SOME, 0, cursor, pattern)
      cursor = next
      total += sum
    } while (cursor !== '0')
  }
  return total
}
