import { type Command, EXIT, valueOf } from './command.js'
import { readCount, readDuration, readRate } from './quantity.js'
import { counted, duration, figure, table } from './text.js'

interface Load {
  readsPerSecond: number
  recomputeMs: number
  servers: number
}

interface Way {
  loadsPerExpiry: number
  waitingReads: number
}

interface Comparison extends Load {
  /** The reads that arrive while the value is being recomputed. */
  concurrentMisses: number
  unprotected: Way
  perProcess: Way
  fleetWide: Way
  staleMeanwhile: Way
  recommendation: { protect: boolean; reason: string }
}

export const planCache: Command = {
  summary: 'Size the stampede when one hot key expires, and what each protection leaves of it',
  example: '--reads 5,000 --recompute 2s --servers 20',
  flags: {
    reads: { value: 'N', help: 'reads of the key per second, all servers together (required)' },
    recompute: { value: 'TIME', help: 'how long the value takes to load (required)' },
    servers: { value: 'N', help: 'processes that read (default 1)' },
  },
  run(given) {
    const result = compare({
      readsPerSecond: valueOf(given, 'reads', readRate),
      recomputeMs: valueOf(given, 'recompute', readDuration),
      servers: valueOf(given, 'servers', readCount, '1'),
    })
    return { text: describe(result), json: result, status: EXIT.ok }
  },
}

function compare(load: Load): Comparison {
  const concurrentMisses = (load.readsPerSecond * load.recomputeMs) / 1000
  const waitingReads = Math.max(1, concurrentMisses)
  const protect = concurrentMisses > 1
  const reason = protect
    ? `Use getOrSet(), which loads once for the fleet, with staleWhileRevalidate above ${duration(load.recomputeMs)}.`
    : 'No protection is needed: a load usually ends before the next read arrives.'
  return {
    ...load,
    concurrentMisses,
    unprotected: { loadsPerExpiry: waitingReads, waitingReads },
    perProcess: { loadsPerExpiry: Math.min(load.servers, waitingReads), waitingReads },
    fleetWide: { loadsPerExpiry: 1, waitingReads },
    staleMeanwhile: { loadsPerExpiry: 1, waitingReads: 0 },
    recommendation: { protect, reason },
  }
}

function describe(result: Comparison): string {
  const row = (name: string, way: Way, price: string): string[] => [
    name,
    figure(way.loadsPerExpiry),
    figure(way.waitingReads),
    price,
  ]
  const given = `${figure(result.readsPerSecond)} reads/s and a ${duration(result.recomputeMs)} recompute`
  const misses = `${figure(result.concurrentMisses)} concurrent ${result.concurrentMisses === 1 ? 'miss' : 'misses'}`
  const ways = table([
    ['Protection', 'Loads per expiry', 'Reads that wait', 'Price'],
    row('none', result.unprotected, 'the origin takes them all'),
    row('one load per process', result.perProcess, `grows with the fleet (${counted(result.servers, 'server')})`),
    row('one load per fleet', result.fleetWide, 'a lease in Redis for each miss'),
    row(
      'and a stale value meanwhile',
      result.staleMeanwhile,
      `values up to ${duration(result.recomputeMs)} past their ttl`,
    ),
  ])
  const { protect, reason } = result.recommendation
  return [`${given} give ${misses} at each expiry.`, ...(protect ? [ways] : []), reason].join('\n\n')
}
