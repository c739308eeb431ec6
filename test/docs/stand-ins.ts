// What the samples in the docs assume that an application has. `declare` is enough for a sample that is only
// type-checked; the README's samples are run, so what they use needs a body.
import type { Engine } from 'hotlane'

export declare const engine: Engine
