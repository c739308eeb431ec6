import { denyEachCommand } from './matrix.js'

denyEachCommand('leaderboards', undefined, [])
