import assert from 'node:assert/strict'
import { systemClock } from '../../dist/base/clock.js'
import { HotlaneError } from '../../dist/base/errors.js'
import { ErrorReporter } from '../../dist/runtime/service/error-reporter.js'
import { OWNER_SEAT } from '../../dist/runtime/shared/control.js'
import { suite } from '../support/suite.js'

const test = suite('events that are held back')

test('counts that were dropped are never listed with those that were set aside', () => {
  const events = []
  const owner = { seat: OWNER_SEAT, notify: (_, { error }) => events.push(error) }
  const reporter = new ErrorReporter(systemClock, () => [owner])
  for (let n = 0; n < 100; n++) {
    const fate = n % 2 ? 'dropped' : 'set aside'
    const counts = [{ kind: 'counter', name: fate, id: String(n), amount: 1 }]
    reporter.report(new HotlaneError('STORE_REJECTED', `${fate} the counts for id ${n}`, { counts }))
  }
  reporter.release()
  const listed = events.flatMap(({ message, counts }) => counts.map(({ name }) => message.startsWith(name)))
  assert.deepEqual(listed, Array(100).fill(true))
})

test.run()
