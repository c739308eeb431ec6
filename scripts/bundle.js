// Joins the modules that tsc has written to dist/ into the files that users run.
// Nothing is minified, so a stack names its functions, and each module's code begins with a comment that names it.
//
//   dist/bundle/{index,adapters,testing}.cjs   the entry points, which share their modules through chunks beside them
//   dist/{index,adapters,testing}.js           the same for `import`, so that a process has one copy of each class
//   dist/bundle/service.js                     the service thread
//   dist/bundle/cli.mjs, dist/cli.js           the command
//   dist/bundle/types/, dist/bundle/*.d.mts    the declarations, as CommonJS and for `import`
//
// This is rolldown and not esbuild, which turns each top-level `const` into a `var` that V8 cannot fold.
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { build } from 'rolldown'
import { readJson, root } from './toolchain.js'

const dist = (...parts) => join(root, 'dist', ...parts)
const { dependencies, peerDependencies } = readJson(join(root, 'package.json'))
/**
 * devalue is the one package that is joined with them. It is published only as an ES module, which Jest, tsx and Yarn's
 * Plug'n'Play cannot `require`. It is also a dependency, at the very same version, so that audits see it.
 */
const EXTERNAL = new Set(Object.keys({ ...dependencies, ...peerDependencies }).filter((name) => name !== 'devalue'))

/** In an application's own ES module bundle, the next line would fail without naming hotlane or the remedy. */
const REFUSE_ES_BUNDLES =
  "if (typeof __dirname !== 'string') throw new Error('hotlane: a bundler must leave it external (--external:hotlane)');"

/** The tools that trace a deployment's files find a package that is loaded late only in a plain `require`. */
const lazyRequires = {
  name: 'lazy-requires',
  transform: {
    filter: { code: 'createRequire(import.meta.url)' },
    handler: (code) => code.replaceAll(/(?<!\.)createRequire\(import\.meta\.url\)(?=\(')/g, 'require'),
  },
}

async function bundleInto(input, output) {
  const { output: chunks } = await build({
    cwd: root,
    input,
    platform: 'node',
    tsconfig: false,
    external: (id) => EXTERNAL.has(id.split('/', id.startsWith('@') ? 2 : 1).join('/')),
    plugins: [lazyRequires],
    preserveEntrySignatures: 'allow-extension',
    onLog: (level, log, report) => report(log.code === 'UNRESOLVED_IMPORT' ? 'error' : level, log),
    output: { format: 'cjs', strict: true, comments: false, ...output },
  })
  return chunks
}

/** Copies the declarations that the entry points reach. */
function writeTypes(entries) {
  const files = new Set(entries.map((name) => `${name}.d.ts`))
  for (const file of files) {
    cpSync(dist(file), dist('bundle/types', file))
    for (const [, path] of readFileSync(dist(file), 'utf8').matchAll(/(?:from |import\()['"](\.[^'"]*)\.js['"]/g)) {
      files.add(join(file, '..', `${path}.d.ts`))
    }
  }
  for (const name of entries) writeFileSync(dist(`bundle/${name}.d.mts`), `export * from './types/${name}.js'\n`)
}

export async function bundle() {
  const entries = ['index', 'adapters', 'testing'].filter((name) => existsSync(dist(`${name}.js`)))
  const [library] = await Promise.all([
    bundleInto(Object.fromEntries(entries.map((name) => [name, dist(`${name}.js`)])), {
      dir: dist('bundle'),
      entryFileNames: '[name].cjs',
      chunkFileNames: '[name].cjs',
      intro: REFUSE_ES_BUNDLES,
      // All that an engine needs stays in one file, where a call or a constant crosses no module's edge.
      codeSplitting: { groups: [{ name: 'engine', test: /dist[\\/]engine[\\/]app[\\/](create|attach)\.js$/ }] },
    }),
    // Not .cjs, which Vercel's tracer copies to a deployment without looking for what it requires.
    bundleInto(dist('service.js'), { file: dist('bundle/service.js'), codeSplitting: false }),
    bundleInto(dist('cli.js'), { file: dist('bundle/cli.mjs'), format: 'esm', codeSplitting: false }),
  ])
  for (const { name, exports } of library.filter(({ isEntry }) => isEntry)) {
    writeFileSync(dist(`${name}.js`), `export { ${exports.join(', ')} } from './bundle/${name}.cjs'\n`)
  }
  writeFileSync(dist('cli.js'), "#!/usr/bin/env node\nimport './bundle/cli.mjs'\n")
  writeFileSync(dist('bundle/package.json'), '{ "type": "commonjs" }\n')
  writeTypes(entries)
  cpSync(new URL('../LICENSE', import.meta.resolve('devalue')), dist('bundle/LICENSE.devalue'))
}
