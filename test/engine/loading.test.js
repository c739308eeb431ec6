import assert from 'node:assert/strict'
import { runScript, runSource, writeModule } from '../support/child.js'
import { suite } from '../support/suite.js'

const test = suite('loading hotlane')

test('require() gives the same module as import', async () => {
  const source = `
    const hotlane = require('hotlane')
    import('hotlane').then(async ({ HotlaneError }) => {
      console.log(HotlaneError === hotlane.HotlaneError, await hotlane.createEngine().counter('likes').incrNow(1))
    })`
  const { status, stdout, stderr } = await runScript(writeModule(source, 'cjs'))
  assert.deepEqual([status, stdout, stderr], [0, 'true 1\n', ''])
})

test('a library is loaded only when it is first needed', async () => {
  const { stdout, stderr } = await runSource(`
    import { createRequire } from 'node:module'
    import { createEngine } from 'hotlane'
    const { cache } = createRequire(import.meta.url)
    const loaded = () => new Set(Object.keys(cache).flatMap((file) => /node_modules.(?!hotlane)([\\w-]+)/.exec(file)?.[1] ?? []))
    const engine = createEngine()
    await engine.counter('likes', { rollup: true, timeZone: 'Asia/Tokyo' }).sum(1, { from: '2025-01', to: '2025-02' })
    await engine.cache('posts').set(1, { title: 'plain' })
    console.log(...loaded())
    try { engine.cache('typo', { tll: 1 }) } catch {}
    console.log(...loaded())`)
  assert.equal(stdout, 'signal-exit\nsignal-exit fastest-levenshtein\n', stderr)
})

test("the application's preloads do not run again in the service thread", async () => {
  const preload = writeModule("require('node:fs').writeSync(1, 'preloaded\\n')", 'cjs')
  const source = "import { createEngine } from 'hotlane'; await createEngine().ready()"
  for (const options of [{ env: { NODE_OPTIONS: `--require ${preload}` } }, { execArgv: ['--require', preload] }]) {
    const { status, stdout } = await runSource(source, options)
    assert.deepEqual([status, stdout], [0, 'preloaded\n'])
  }
})

test.run()
