// What the service thread is started from, which depends on how the application was installed and built.
import { existsSync } from 'node:fs'
import { createRequire } from 'node:module'
import { pathToFileURL } from 'node:url'
import { invalid } from '../../base/check.js'
import { serviceFile } from '../../base/files.js'

export interface Launch {
  file: string
  env: NodeJS.ProcessEnv
  execArgv: string[]
}

/** Throws if a bundler has moved hotlane's code away from its files. */
export function serviceLaunch(): Launch {
  const file = serviceFile()
  if (!existsSync(file)) {
    const remedies = "serverExternalPackages: ['hotlane'] in next.config, or --external:hotlane for esbuild"
    throw invalid(
      'createEngine',
      `cannot find hotlane's service thread; a bundler must leave it external (${remedies})`,
    )
  }
  // The application's preloads would run a second time in the service thread.
  const { NODE_OPTIONS: options = '', ...env } = process.env
  const words = options.match(/(?:"[^"]*"|[^ "])+/g)?.map((word) => word.replaceAll('"', '')) ?? []
  const execArgv = tlsDebugFlags([...words, ...process.execArgv])
  return { file, env, execArgv: process.versions.pnp ? [...execArgv, ...plugAndPlayFlags(file)] : execArgv }
}

/** Unlike the flags in network-defaults.ts, these leave no value that a program can read or set. */
function tlsDebugFlags(args: string[]): string[] {
  return args.filter((arg, at) => /^--(trace-tls$|tls-keylog(=|$))/.test(arg) || args[at - 1] === '--tls-keylog')
}

/** Under Yarn Plug'n'Play, a thread without these finds no SQL driver, and none of what a `module` target imports. */
function plugAndPlayFlags(file: string): string[] {
  const hooks = createRequire(file).resolve('pnpapi')
  const loader = hooks.replace(/\.c?js$/, '.loader.mjs')
  return ['--require', hooks, ...(existsSync(loader) ? ['--experimental-loader', pathToFileURL(loader).href] : [])]
}
