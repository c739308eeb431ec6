import { loadNative } from '../../dist/counter/shared/native.js'

const hasNative = !(loadNative() instanceof Error)
if (!hasNative && process.env.CI === 'true') throw loadNative()
if (!hasNative) console.log('the native core does not load, so only the TypeScript core is tested')

export const CORES = hasNative ? ['ts', 'native'] : ['ts']
/** Whether this core keeps its stripes in a file here. */
export const maps = (core) => core === 'native' && process.platform === 'linux'
