// Stats as Prometheus text. The figures of one counter, cache or limiter have families of their own, which begin with
// `named_`, so that a sum over a family never counts anything twice. No id becomes a label, and the names are bounded.
import { BOUNDS_MS, CALLERS, type Histogram, type Latencies } from '../../base/latencies.js'
import type { Stats } from '../shared/stats.js'

/** A series' labels as text, and its figure. */
type Sample<Value> = [labels: string, value: Value]
/** Writes one metric family. `prefix` goes before its name. */
type Family<Value> = (samples: Sample<Value>[], prefix: string) => string
/** The shape of the stats, so that a figure without a metric does not compile. */
type Families<Group> = {
  [Key in keyof Group]-?: Group[Key] extends object
    ? string extends keyof Group[Key]
      ? Family<Group[Key]>
      : Families<Group[Key]>
    : Family<Group[Key]>
}

function family(name: string, type: 'counter' | 'gauge', help: string, divisor: number = 1): Family<number | boolean> {
  return (samples, prefix) =>
    `# HELP ${prefix}${name} ${help}\n# TYPE ${prefix}${name} ${type}\n` +
    samples.map(([labels, value]) => `${prefix}${name}${labels} ${Number(value) / divisor}\n`).join('')
}

function counter(name: string, help: string): Family<number> {
  return family(`${name}_total`, 'counter', help)
}

function gauge(name: string, help: string, divisor?: number): Family<number | boolean> {
  return family(name, 'gauge', help, divisor)
}

/** One series for each state, of which the current one is 1. */
function states<const State extends string>(name: string, help: string, label: string, all: State[]): Family<State> {
  return ([[, current]], prefix) =>
    gauge(name, help)(
      all.map((state) => [labelled(label, state), state === current]),
      prefix,
    )
}

/** Each of `families`, with one series for each name. */
function byName<Figures extends object>(label: string, families: Families<Figures>): Family<Record<string, Figures>> {
  return ([[, named]], prefix) =>
    write(
      families,
      Object.entries(named).map(([name, figures]) => [labelled(label, name), figures]),
      `${prefix}named_`,
    )
}

function labelled(label: string, text: string): string {
  return `{${label}="${text.replaceAll(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"}`
}

const CACHE: Families<Stats['cache']> = {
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
}

const LIMITER: Families<Stats['limiters']> = {
  allowed: counter('limiter_allowed', 'Takes that were allowed.'),
  denied: counter('limiter_denied', 'Takes that were denied.'),
  degraded: counter('limiter_degraded', 'Takes that the fallback decided.'),
  local: counter('limiter_local', 'Takes that their thread decided from shared memory.'),
  leases: gauge('limiter_leases', 'Ids that have a lease or a remembered denial.'),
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
  sql: {
    connected: gauge('sql_connected', 'Whether the database is connected.'),
    transactions: counter('sql_transactions', 'Batches that the database has answered.'),
    rollbacks: counter('sql_rollbacks', 'Tries that were undone, as for a lock or a refused row.'),
    handedBack: counter('sql_handed_back', 'Updates that were put off for a locked row or a table in trouble.'),
  },
  cache: CACHE,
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
  limiters: LIMITER,
  byCounter: byName('counter', {
    pendingKeys: gauge('pending_keys', 'Keys with counts that the store does not have yet.'),
    writes: counter('flush_writes', 'Updates that the store has taken, one per id and batch.'),
    refused: counter('refused_counts', 'The size of the counts that SQL rows refused, and that were set aside.'),
  }),
  byDistinct: byName('distinct', {
    pendingMembers: gauge('pending_members', 'Members that the store does not have yet.'),
    sentMembers: counter('sent_members', 'Members that the store has taken.'),
  }),
  byMeter: byName('meter', {
    pendingRows: gauge('meter_pending_rows', 'Rows with adds that the database does not have yet.'),
    writes: counter('meter_writes', 'Updates that the database has taken, one per row and batch.'),
    refused: counter('meter_refused_adds', 'Adds that SQL rows refused, and that were set aside.'),
  }),
  byCache: byName('cache', CACHE),
  byLimiter: byName('limiter', LIMITER),
}

export function toPrometheus(stats: Stats, latencies: Latencies): string {
  const calls = CALLERS.map((feature): Sample<Histogram> => [`feature="${feature}"`, latencies.read(feature)])
  return (
    write(FAMILIES, [['', stats]], 'hotlane_') +
    histogram('hotlane_flush_duration_seconds', 'How long a send of a batch of counts took.', [
      ['', latencies.read('flush')],
    ]) +
    histogram('hotlane_call_duration_seconds', 'How long a call took that memory could not answer.', calls)
  )
}

/** Here a sample's labels come without their braces, since each bucket adds one. */
function histogram(name: string, help: string, samples: Sample<Histogram>[]): string {
  let text = `# HELP ${name} ${help}\n# TYPE ${name} histogram\n`
  for (const [label, { counts, sumMs }] of samples) {
    let count = 0
    for (const [bucket, bound] of [...BOUNDS_MS.map((ms) => ms / 1000), '+Inf'].entries()) {
      text += `${name}_bucket{${label && `${label},`}le="${bound}"} ${(count += counts[bucket])}\n`
    }
    const labels = label && `{${label}}`
    text += `${name}_sum${labels} ${sumMs / 1000}\n${name}_count${labels} ${count}\n`
  }
  return text
}

function write(families: object, groups: Sample<object>[], prefix: string): string {
  return Object.entries(families)
    .map(([key, member]: [string, Family<object> | object]) => {
      const samples = groups.map(([labels, group]): Sample<object> => [labels, Reflect.get(group, key) as object])
      return typeof member === 'function' ? (member as Family<object>)(samples, prefix) : write(member, samples, prefix)
    })
    .join('')
}
