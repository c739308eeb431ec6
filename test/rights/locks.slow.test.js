import { assertAllExpire } from './features.js'
import { denyEachCommand } from './matrix.js'

denyEachCommand('locks', assertAllExpire)
