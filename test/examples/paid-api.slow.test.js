import assert from 'node:assert/strict'
import { runScript } from '../support/child.js'
import { suite } from '../support/suite.js'

const test = suite('the paid API example', { timeoutMs: 300_000 })

test('it waits for the process that was killed, holds a plan, and bills what the customers were told', async () => {
  const { status, stdout, stderr } = await runScript('examples/paid-api/main.js')
  assert.deepEqual([status, stderr], [0, ''], stdout + stderr)
  const [, killed] = /^Killed process (\d+)/m.exec(stdout)
  assert.match(stdout, new RegExp(`^Settled: false\\. It waits for .*\\b${killed}\\b[^]*^Settled: true`, 'm'))
  const rows = [...stdout.matchAll(/^(\w+) +(\d+) +(\d+) +(\d+\.\d{6}) +(\S+)$/gm)]
  assert.deepEqual(
    rows.map(([, name, requests, denied, invoice, receipts]) => [
      name,
      +requests + +denied,
      denied > 0,
      invoice === receipts,
    ]),
    [
      ['acme', 180, false, true],
      ['globex', 180, false, true],
      ['trial', 180, true, true],
    ],
  )
})

test.run()
