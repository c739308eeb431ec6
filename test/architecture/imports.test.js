import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join, posix } from 'node:path'
import { listFiles, readJson, root } from '../../scripts/toolchain.js'
import { suite } from '../support/suite.js'

const test = suite('import rules')

const FEATURE = /^(counter|cache|lock)\//
const SERVICE_SIDE =
  /^(ioredis$|redis\/|service$|engine\/(host|switchboard)$|(counter|cache|lock)\/(service|redis|memory)$)/

/** Each module's imports, by names such as 'engine/link' and 'ioredis'. src/ has type imports too; dist/ has none. */
function graphOf(folder, extension) {
  const files = listFiles(join(root, folder)).filter((file) => file.endsWith(extension))
  const importsOf = (file) => {
    const source = readFileSync(join(root, folder, file), 'utf8')
    const found = source.matchAll(
      /(?:^(?:import|export|\})[^\n'"]* from |^import |\b(?:import|require|createRequire\(import\.meta\.url\))\()['"]([^'"]+)['"]/gm,
    )
    return [...found].map(([, to]) => (to.startsWith('.') ? posix.join(file, '..', to).replace(/\.js$/, '') : to))
  }
  return new Map(files.map((file) => [file.slice(0, -extension.length), importsOf(file)]))
}

/** Every module that `entry` loads, with the chain of imports that leads to it. */
function reachedFrom(graph, entry) {
  const chains = new Map([[entry, entry]])
  for (const [from, chain] of chains) {
    for (const to of graph.get(from) ?? []) if (!chains.has(to)) chains.set(to, `${chain} > ${to}`)
  }
  return chains
}

const written = graphOf('src', '.ts')
const loaded = graphOf('dist', '.js')
const edges = [...written].flatMap(([from, imports]) => imports.map((to) => ({ from, to })))
const chainsTo = (pattern, entry) =>
  [...reachedFrom(loaded, entry)].filter(([name]) => pattern.test(name)).map(([, chain]) => chain)

test('application threads load nothing of the service side, and so never ioredis', () => {
  assert.deepEqual(chainsTo(SERVICE_SIDE, 'index'), [])
  assert.equal(chainsTo(/^ioredis$/, 'service').length, 1, 'the same walk finds ioredis where it belongs')
})

test('the three features never import each other, not even for types', () => {
  const featureOf = (name) => FEATURE.exec(name)?.[1]
  assert.deepEqual(
    edges.filter(({ from, to }) => featureOf(from) && featureOf(to) && featureOf(from) !== featureOf(to)),
    [],
  )
})

test('the Redis layer knows no feature, and is the only one to import ioredis', () => {
  assert.deepEqual(
    edges.filter(({ from, to }) => (from.startsWith('redis/') ? FEATURE.test(to) : to === 'ioredis')),
    [],
  )
})

test('nothing imports an entry point, and only the command imports its parts', () => {
  const isWrong = ({ from, to }) => /^(index|service|cli)$/.test(to) || (to.startsWith('cli/') && !/^cli\b/.test(from))
  assert.deepEqual(edges.filter(isWrong), [])
})

test('every module is reached from an entry point', () => {
  const reached = new Set(['index', 'service', 'cli'].flatMap((entry) => [...reachedFrom(written, entry).keys()]))
  assert.deepEqual(
    [...written.keys()].filter((name) => !reached.has(name)),
    [],
  )
})

test('the packages that are imported are exactly the dependencies', () => {
  const packages = edges.filter(({ to }) => !written.has(to) && !to.startsWith('node:') && !to.startsWith('.'))
  const names = new Set(packages.map(({ to }) => /^(@[^/]+\/)?[^/]+/.exec(to)[0]))
  assert.deepEqual([...names].sort(), Object.keys(readJson(join(root, 'package.json')).dependencies).sort())
})

test.run()
