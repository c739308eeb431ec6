import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { publicTypes } from '../../scripts/public-types.js'
import { suite } from '../support/suite.js'

const test = suite('the reference')
const declarations = publicTypes().split('\n\n')
const found = (kind, pattern) =>
  declarations.filter((text) => kind.test(text)).flatMap((text) => [...text.matchAll(pattern)].map(([, name]) => name))

/** Those of `names` that no table row of these pages has in its first cell. */
function withoutRow(names, ...pages) {
  assert.ok(names.length > 0)
  const cells = pages.flatMap((page) => readFileSync(`docs/${page}.md`, 'utf8').match(/^\|[^|]*/gm))
  const listed = new Set(cells.join().match(/\w+/g))
  return names.filter((name) => !listed.has(name))
}

test('every error code has a row', () => {
  assert.deepEqual(withoutRow(found(/^type ErrorCode/, /'(\w+)'/g), 'reference'), [])
})

test('every option has a row', () => {
  const options = found(/^interface (\w+Options|Freshness)\b/, /^ {4}(\w+)\?:/gm)
  assert.deepEqual(withoutRow(options, 'reference', 'cache', 'locks', 'limits', 'meters'), [])
})

test.run()
