import { runProgram } from '../support/child.js'

/** Runs the command, with no server named in its environment unless the test names one. */
export function hotlane(args, { env, execArgv = [] } = {}) {
  const words = typeof args === 'string' ? args.split(' ').filter(Boolean) : args
  return runProgram(process.execPath, [...execArgv, 'dist/cli.js', ...words], { env: { REDIS_URL: '', ...env } })
}
