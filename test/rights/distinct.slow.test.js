import { denyEachCommand } from './matrix.js'

denyEachCommand('distinct counts', undefined, ['get', 'persist', 'pexpireat', 'pttl', 'unlink'])
