import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join, posix } from 'node:path'
import { listFiles, readJson, root } from '../../scripts/toolchain.js'
import { suite } from '../support/suite.js'

const test = suite('the layout of the source')

const ENTRY_POINTS = ['index', 'service', 'cli', 'adapters', 'testing']
const FEATURES = ['counter', 'cache', 'lock', 'limiter', 'hot']
/** A module imports from its own folder, and from those in later rows. */
const LAYERS = [
  ['adapters', 'testing'],
  ['cli', 'engine'],
  FEATURES,
  ['delivery'],
  ['runtime'],
  ['redis', 'sql'],
  ['base'],
]

const sourceOf = (name) => readFileSync(join(root, 'src', `${name}.ts`), 'utf8')
const modules = listFiles(join(root, 'src')).flatMap((file) => (/(?<!\.d)\.ts$/.test(file) ? [file.slice(0, -3)] : []))
/** Each module's imports, types too, by names such as 'base/clock' and 'ioredis'. */
const graph = new Map(
  modules.map((name) => {
    const found = sourceOf(name).matchAll(
      /(?:^(?:import|export|\})[^\n'"]* from |^import |\b(?:import|require|createRequire\(import\.meta\.url\))\()['"]([^'"]+)['"]/gm,
    )
    return [name, [...found].map(([, to]) => (to[0] === '.' ? posix.join(name, '..', to).replace(/\.js$/, '') : to))]
  }),
)
const edges = [...graph].flatMap(([from, imports]) => imports.map((to) => ({ from, to })))
const folderOf = (name) => (name.includes('/') ? name.split('/')[0] : undefined)
const layerOf = (name) => LAYERS.findIndex((folders) => folders.includes(folderOf(name)))

/** Who runs a module, as its path says. */
function sideOf(name) {
  if (/^(index$|adapters\b)/.test(name) || name.includes('/app/')) return 'app'
  if (/^redis\/(?!shared\/)|\/stores\/(store$|redis\/)/.test(name)) return 'either'
  if (name === 'counter/stores/keys') return 'either'
  return name.startsWith('base/') || name.includes('/shared/') ? 'shared' : 'service'
}

function assertNoImport(isWrong) {
  const wrong = edges.filter(({ from, to }) => graph.has(to) && isWrong(from, to))
  assert.deepEqual(
    wrong.map(({ from, to }) => `${from} > ${to}`),
    [],
  )
}

test('every module is an entry point or lies in a layer, and a feature keeps none loose', () => {
  const sorted = /^\w+\/(app|shared|service|stores)\//
  const needsSide = (name) => [...FEATURES, 'engine', 'runtime'].includes(folderOf(name))
  const isLost = (name) =>
    !ENTRY_POINTS.includes(name) && (layerOf(name) < 0 || (needsSide(name) && !sorted.test(name)))
  assert.deepEqual(modules.filter(isLost), [])
})

test('imports run down the layers, so features never import each other and delivery knows none', () => {
  assertNoImport((from, to) => (folderOf(to) ? folderOf(from) !== folderOf(to) && layerOf(from) >= layerOf(to) : true))
})

test('application threads and the service thread meet only in shared modules, and in the Redis stores that both run', () => {
  // A test engine runs both sides in one thread.
  const isOwn = (from, to) => sideOf(to) === sideOf(from).replace('either', 'service')
  assertNoImport((from, to) => !from.startsWith('testing') && !/shared|either/.test(sideOf(to)) && !isOwn(from, to))
})

test('only Redis stores, the runtime, the engine and the command line know Redis, and only src/redis knows ioredis', () => {
  assertNoImport(
    (from, to) => folderOf(to) === 'redis' && !/^index$|^(redis|runtime|engine|cli)\/|\/stores\//.test(from),
  )
  assertNoImport((from, to) => /\/stores\/redis\b/.test(to) && !/^(engine|cli)\/|\/(stores|app)\//.test(from))
  assertNoImport((from, to) => /\/stores\/memory\b/.test(to) && !/^(engine|cli)\/|\/stores\//.test(from))
  const loaders = edges.filter(({ to }) => to === 'ioredis').map(({ from }) => from)
  assert.ok(loaders.length > 0 && loaders.every((name) => folderOf(name) === 'redis'))
})

test('only stores, the engine and the command line reach a database, and only src/sql knows its drivers', () => {
  assertNoImport((from, to) => /^sql\/(?!shared\/)/.test(to) && !/^(sql|engine|cli)\/|\/stores\//.test(from))
  const loaders = edges.filter(({ to }) => to === 'pg' || to === 'mysql2').map(({ from }) => from)
  assert.deepEqual([...new Set(loaders)].sort(), ['sql/mysql', 'sql/postgres'])
})

test('delivery carries sums only, and knows nothing of awaited writes', () => {
  const knowing = modules.filter(
    (name) => folderOf(name) === 'delivery' && /\b(commands?|receipts?)\b/i.test(sourceOf(name)),
  )
  assert.deepEqual(knowing, [])
})

test('there is no cycle, not even of types', () => {
  const clear = new Set()
  const visit = (name, path) => {
    assert.ok(!path.includes(name), [...path.slice(path.indexOf(name)), name].join(' > '))
    if (!clear.has(name)) for (const to of graph.get(name) ?? []) visit(to, [...path, name])
    clear.add(name)
  }
  for (const name of modules) visit(name, [])
})

test('time, timers and randomness come from the clock alone', () => {
  const direct =
    /\b(set(Timeout|Interval|Immediate)\b|process\.(nextTick|hrtime)|(Date|performance)\.now|Math\.random|random(Bytes|Int|UUID)\b|node:timers)/
  assert.deepEqual(
    modules.filter((name) => direct.test(sourceOf(name).replaceAll(/\/\*[^]*?\*\/|^\s*\/\/.*/gm, ''))),
    ['base/clock', 'base/unfaked', 'testing/timeline'],
  )
})

test('every module is reached from an entry point', () => {
  const reached = new Set(ENTRY_POINTS)
  for (const name of reached) for (const to of graph.get(name) ?? []) reached.add(to)
  assert.deepEqual(
    modules.filter((name) => !reached.has(name)),
    [],
  )
})

test('the packages that are imported are exactly the dependencies, and only devalue is copied into a bundle', () => {
  const { dependencies, peerDependencies } = readJson(join(root, 'package.json'))
  const packages = edges.filter(({ to }) => !graph.has(to) && !to.startsWith('node:') && !/^\.|\.lua$/.test(to))
  const names = new Set(packages.map(({ to }) => /^(@[^/]+\/)?[^/]+/.exec(to)[0]))
  assert.deepEqual([...names].sort(), Object.keys({ ...dependencies, ...peerDependencies }).sort())
  const bundles = listFiles(join(root, 'dist/bundle')).filter((file) => /\.[cm]?js$/.test(file))
  const regions = bundles.flatMap(
    (file) => readFileSync(join(root, 'dist/bundle', file), 'utf8').match(/^\/\/ \S+\.js$/gm) ?? [],
  )
  const copied = regions.flatMap((region) => /.*node_modules\/([^/]+)/.exec(region)?.[1] ?? [])
  assert.deepEqual([...new Set(copied)], ['devalue'])
  assert.equal(dependencies.devalue, readJson(join(root, 'node_modules/devalue/package.json')).version)
})

test.run()
