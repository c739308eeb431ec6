// Stats as Prometheus text. Nothing that a user names becomes a label, so the number of series is fixed.
import type { Stats } from '../shared/stats.js'

/** Writes one figure as a metric family. */
type Family<Value> = (value: Value) => string
/** The shape of the stats, so that a figure without a metric does not compile. */
type Families<Group> = { [Key in keyof Group]-?: Group[Key] extends object ? Families<Group[Key]> : Family<Group[Key]> }

function header(name: string, type: 'counter' | 'gauge', help: string): string {
  return `# HELP hotlane_${name} ${help}\n# TYPE hotlane_${name} ${type}\n`
}

function counter(name: string, help: string): Family<number> {
  return (value) => `${header(`${name}_total`, 'counter', help)}hotlane_${name}_total ${value}\n`
}

function gauge(name: string, help: string, divisor: number = 1): Family<number | boolean> {
  return (value) => `${header(name, 'gauge', help)}hotlane_${name} ${Number(value) / divisor}\n`
}

/** One series for each state, of which the current one is 1. */
function states<const State extends string>(name: string, help: string, label: string, all: State[]): Family<State> {
  return (current) =>
    header(name, 'gauge', help) +
    all.map((state) => `hotlane_${name}{${label}="${state}"} ${Number(state === current)}\n`).join('')
}

const FAMILIES: Families<Stats> = {
  connected: gauge('connected', 'Whether every primary of the store is connected.'),
  threads: gauge('threads', 'Threads that use the engine.'),
  pendingKeys: gauge('pending_keys', 'Keys with counts that the store does not have yet.'),
  oldestPendingMs: gauge('oldest_pending_seconds', 'How long the oldest pending count has waited.', 1000),
  lostCounts: counter('lost_counts', 'Counts that the store refused, or forgot for good.'),
  flush: {
    batches: counter('flush_batches', 'Batches that the store has taken.'),
    writes: counter('flush_writes', 'Updates in those batches, one per id and batch.'),
    retries: counter('flush_retries', 'Sends that failed and were tried again.'),
    replays: counter('flush_replays', 'Batches sent again because the store had forgotten them.'),
    pendingBytes: gauge('flush_pending_bytes', 'Memory charged against maxPendingBytes.'),
    pages: gauge('flush_pages', 'Pages of shared memory that threads hold.'),
  },
  journal: {
    mode: states('journal_mode', 'How counts are kept for a crash.', 'mode', ['off', 'log', 'mapped', 'failed']),
    bytes: gauge('journal_bytes', "The size of this engine's log."),
    adopted: counter('journal_adopted', "Dead processes' journals brought into the store."),
  },
  cache: {
    localHits: counter('cache_local_hits', "Reads answered from a thread's own layer."),
    storeHits: counter('cache_store_hits', 'Reads answered from the store without waiting for a load.'),
    misses: counter('cache_misses', 'Reads that found nothing to return at once.'),
    coalesced: counter('cache_coalesced', 'Reads that shared a request or a load already under way.'),
    staleHits: counter('cache_stale_hits', 'Stale values handed from the store to a thread.'),
    loads: counter('cache_loads', 'Loads begun.'),
    backgroundLoads: counter('cache_background_loads', 'Loads that nobody waited for.'),
    loadFailures: counter('cache_load_failures', 'Loads that threw or timed out.'),
    loading: gauge('cache_loading', 'Loads under way.'),
    offlineReads: counter('cache_offline_reads', 'Reads that went on without the store.'),
  },
  locks: {
    held: gauge('locks_held', 'Locks held now.'),
    waiting: gauge('locks_waiting', 'Calls waiting for a lock.'),
    acquired: counter('locks_acquired', 'Locks granted.'),
    busy: counter('locks_busy', 'Calls that gave up because another held the lock.'),
    noQuorum: counter('locks_no_quorum', 'Calls that reached too few lock nodes.'),
    lost: counter('locks_lost', 'Locks that were lost or ran out before their release.'),
    extended: counter('locks_extended', 'Renewals and extensions that succeeded.'),
    writeBacks: counter('locks_write_backs', 'Grants whose fencing token took a second round trip.'),
    nodes: gauge('locks_nodes', 'Lock nodes.'),
    votingNodes: gauge('locks_voting_nodes', 'Lock nodes that can vote now.'),
  },
  limiters: {
    allowed: counter('limiter_allowed', 'Takes that were allowed.'),
    denied: counter('limiter_denied', 'Takes that were denied.'),
    degraded: counter('limiter_degraded', 'Takes that the fallback decided.'),
    local: counter('limiter_local', 'Takes that their thread decided from shared memory.'),
    leases: gauge('limiter_leases', 'Ids that have a lease or a remembered denial.'),
  },
}

export function toPrometheus(stats: Stats): string {
  return write(FAMILIES, stats)
}

function write(families: object, figures: object): string {
  return Object.entries(families)
    .map(([key, family]: [string, Family<unknown> | object]) => {
      const figure: unknown = Reflect.get(figures, key)
      return typeof family === 'function' ? (family as Family<unknown>)(figure) : write(family, figure as object)
    })
    .join('')
}
