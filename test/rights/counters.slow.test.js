import { denyEachCommand } from './matrix.js'

denyEachCommand('counters')
