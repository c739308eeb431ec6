// What hotlane writes for other tools, checked by those tools.
import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { createEngine } from '../../dist/index.js'
import { findProgram, installFromConda, root } from '../../scripts/toolchain.js'
import { tempDir } from '../support/leftovers.js'
import { suite } from '../support/suite.js'
import { succeed } from './project.js'

const test = suite('linters', { timeoutMs: 300_000 })

/** From PATH, or else unpacked from Debian's package: installing that would start a Prometheus. */
async function promtool() {
  const folder = join(root, '.cache/prometheus')
  const program = findProgram('promtool') ?? join(folder, 'usr/bin/promtool')
  if (existsSync(program)) return program
  assert.ok(findProgram('apt-get'), 'put promtool on PATH')
  const downloads = tempDir()
  if (process.getuid() === 0) await succeed(root, 'apt-get', ['update', '-qq'])
  await succeed(downloads, 'apt-get', ['download', 'prometheus'])
  mkdirSync(folder, { recursive: true })
  await succeed(downloads, 'dpkg', ['--extract', readdirSync(downloads)[0], folder])
  return program
}

function actionlint() {
  const program = findProgram('actionlint') ?? installFromConda('actionlint')?.concat('/actionlint')
  return program ?? assert.fail('put actionlint, or micromamba to install it with, on PATH')
}

test('promtool accepts the metrics, and refuses them with a fault put in', async () => {
  const program = await promtool()
  const engine = createEngine()
  engine.counter('likes').incr(1)
  await engine.cache('profiles').getOrSet(1, () => 1)
  await engine.limiter('a "name"\\\n', { limit: 1, per: '1s' }).take(1)
  const text = await engine.metrics()
  await engine.close()
  const check = (input) => spawnSync(program, ['check', 'metrics'], { input, encoding: 'utf8' })
  const { status, stdout, stderr } = check(text)
  assert.deepEqual([status, stdout + stderr], [0, ''])
  assert.notEqual(check(text.replaceAll('_total', '')).status, 0)
})

test('each alert fires for its trouble alone, and none for a sound engine', async () => {
  const engine = createEngine({ flushInterval: '1h' })
  const samples = [...(await engine.metrics()).matchAll(/^(hotlane_.*) (\S+)$/gm)]
  await engine.close()
  const RISING = '0+1x15'
  /** What differs from the sound engine through 15 minutes, by the start of a series. */
  const troubles = {
    none: { hotlane_flush_duration_seconds_bucket: RISING, hotlane_locks_voting_nodes: '0x15' },
    HotlaneCountsLost: { hotlane_lost_counts_total: RISING },
    HotlaneStoreAway: { hotlane_connected: '0x15' },
    HotlaneCountsStuck: { hotlane_oldest_pending_seconds: '0+60x15' },
    HotlaneNearlyFull: { hotlane_flush_pending_bytes: '0+16000000x15' },
    HotlaneJournalFailed: { 'hotlane_journal_mode{mode="failed"}': '1x15' },
    HotlaneFlushesSlow: { 'hotlane_flush_duration_seconds_bucket{le="+Inf"}': RISING },
    HotlaneCacheOffline: { hotlane_cache_offline_reads_total: RISING },
    HotlaneLimitsDegraded: { hotlane_limiter_degraded_total: RISING },
    HotlaneLockLost: { hotlane_locks_lost_total: RISING },
    HotlaneLockNodeAway: { hotlane_locks_voting_nodes: '0x15', hotlane_locks_acquired_total: RISING },
  }
  const rules = join(root, 'examples/prometheus/alerts.yml')
  assert.deepEqual(readFileSync(rules, 'utf8').match(/(?<=alert: )\w+/g), Object.keys(troubles).slice(1))
  const tests = Object.entries(troubles).map(([alert, changes]) => ({
    interval: '1m',
    input_series: samples.map(([, series, value]) => ({
      series,
      values: Object.entries(changes).find(([start]) => series.startsWith(start))?.[1] ?? `${value}x15`,
    })),
    promql_expr_test: [
      {
        expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
        eval_time: '15m',
        exp_samples: alert === 'none' ? [] : [{ labels: `{alertname="${alert}"}`, value: 1 }],
      },
    ],
  }))
  const file = join(tempDir(), 'alerts.test.yml')
  writeFileSync(file, JSON.stringify({ rule_files: [rules], tests }))
  await succeed(root, await promtool(), ['test', 'rules', file])
})

test('actionlint accepts the release workflow', async () => {
  await succeed(root, actionlint(), ['.github/workflows/release.yml'])
})

test.run()
