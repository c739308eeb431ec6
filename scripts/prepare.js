// npm runs this in a clone, and in an unpacked tarball that is installed from its folder. A tarball is built already.
import { existsSync } from 'node:fs'

if (existsSync(new URL('build.js', import.meta.url))) await import('./build.js')
