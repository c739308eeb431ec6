// The differential test must notice when one of the writer's safeguards is taken out.
import assert from 'node:assert/strict'
import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { root } from '../../scripts/toolchain.js'
import { tempDir } from '../support/leftovers.js'
import { SQL_STORES } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { openLab } from './differential/lab.js'

/** Each edit is a built file of the SQL store, a piece of it, and what takes its place. */
const BUGS = [
  {
    without: "the catalog's proof that an id is unique",
    edits: [['inspect.js', 'usable || borrowsRows', 'true']],
    symptom: /accepted the schema/,
  },
  {
    without: 'the check that a write has met one row',
    only: 'postgres',
    edits: [
      ['table-rows.js', 'known.barred = DOUBLE', ''],
      ['table-writes.js', 'Math.max(before.length, after.length, effect.affected) > 1', 'false'],
    ],
    symptom: /another tenant's row|and not rejected/,
  },
  {
    without: 'the read-back',
    edits: [
      ['table-writes.js', 'const surprise = differing(change, effect)', 'const surprise = new Set()'],
      ['table-writes.js', 'const holds = ', 'const holds = true ? expected : '],
    ],
    symptom: /gave|aside or dropped/,
  },
]

/** The `createEngine` of a copy of the build that has these edits. */
async function mutate(edits) {
  const copy = tempDir()
  cpSync(join(root, 'dist'), join(copy, 'dist'), {
    recursive: true,
    filter: (path) => !/bundle$|\.ts$|\.map$/.test(path),
  })
  cpSync(join(root, 'package.json'), join(copy, 'package.json'))
  symlinkSync(join(root, 'node_modules'), join(copy, 'node_modules'))
  for (const [file, piece, replacement] of edits) {
    const path = join(copy, 'dist/counter/stores/sql', file)
    const parts = readFileSync(path, 'utf8').split(piece)
    assert.equal(parts.length, 2, `${file} should have '${piece}' once`)
    writeFileSync(path, parts.join(replacement))
  }
  const { createEngine } = await import(pathToFileURL(join(copy, 'dist/engine/app/create.js')).href)
  return (options) => createEngine({ ...options, core: 'ts' })
}

for (const kind of SQL_STORES) {
  const test = suite(`the differential test on ${kind}`, { timeoutMs: 300_000 })
  let lab
  test.before(async () => {
    lab = await openLab(kind)
    defer(() => lab.close())
  })
  for (const { without, only = kind, edits, symptom } of BUGS) {
    if (only !== kind) continue
    test(`it fails without ${without}`, async () => {
      const { failures } = await lab.run({ first: 10, count: 100, create: await mutate(edits), untilFailure: true })
      assert.match(failures.map(({ error }) => error.message).join('\n'), symptom)
    })
  }
  test.run()
}
