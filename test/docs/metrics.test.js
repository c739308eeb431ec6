import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { createEngine } from 'hotlane'
import { freePort } from '../support/ports.js'
import { defer, suite } from '../support/suite.js'

const test = suite('metrics')
const page = readFileSync('docs/metrics.md', 'utf8')

const pathsOf = (figures) =>
  Object.entries(figures).flatMap(([key, value]) =>
    typeof value === 'object' ? pathsOf(value).map((path) => `${key}.${path}`) : key,
  )

test('their page lists every figure and metric, and its alerts name no other', async () => {
  const engine = createEngine()
  defer(() => engine.close())
  const all = [...(await engine.metrics()).matchAll(/^# TYPE hotlane_(\w+)/gm)].map(([, name]) => name)
  const names = all.filter((name) => !name.startsWith('named_') && !name.endsWith('_duration_seconds'))
  const rows = [...page.matchAll(/^\| `([\w.]+)` +\| `(\w+)`/gm)]
  assert.deepEqual(rows.map(([, path]) => path).sort(), pathsOf(await engine.stats()).sort())
  assert.deepEqual(rows.map((row) => row[2]).sort(), names.sort())
  const alerts = readFileSync('examples/prometheus/alerts.yml', 'utf8').replaceAll('_bucket', '')
  for (const [, name] of (page + alerts).matchAll(/hotlane_(\w+[a-z])\b/g)) assert.ok(all.includes(name), name)
  const twins = names.filter((name) => /^(cache|limiter)_/.test(name)).map((name) => `named_${name}`)
  const listed = [...page.matchAll(/`(named_\w+)`/g)].map(([, name]) => name)
  const histograms = [...page.matchAll(/^\| `hotlane_(\w+)`/gm)].map(([, name]) => name)
  assert.deepEqual([...names, ...twins, ...listed, ...histograms].sort(), all.sort())
})

test('they answer while Redis is away, and hold no id', async () => {
  const engine = createEngine({ redis: `127.0.0.1:${await freePort()}`, timeout: 50, shutdown: false })
  engine.on('error', () => {})
  defer(() => engine.close().catch(() => {}))
  engine.counter('likes').incrMany(['secret-1', 'secret-2'])
  const text = await engine.metrics()
  assert.match(text, /^hotlane_connected 0$/m)
  assert.match(text, /^hotlane_pending_keys 2$/m)
  assert.match(text, /^hotlane_named_pending_keys\{counter="likes"\} 2$/m)
  assert.doesNotMatch(text, /secret/)
})

test.run()
