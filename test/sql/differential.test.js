// A few seeds of the differential test. `npm run differential` runs thousands.
import assert from 'node:assert/strict'
import { SQL_STORES } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { openLab } from './differential/lab.js'

const test = suite('counters, meters and plain statements on a twin table', { timeoutMs: 240_000 })

for (const kind of SQL_STORES) {
  test(`they agree on ${kind}`, async () => {
    const lab = await openLab(kind)
    defer(() => lab.close())
    const { failures, figures } = await lab.run({ first: 10, count: 30 })
    assert.deepEqual(
      failures.map(({ seed, error }) => `seed ${seed}: ${error.message}`),
      [],
    )
    for (const figure of ['refusedSchemas', 'equalRows', 'setAside', 'dropped', 'equalMeterRows', 'divergedMeterRows'])
      assert.ok(figures[figure] > 0, `no ${figure}`)
  })
}

test.run()
