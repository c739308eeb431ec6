// What the samples in the docs assume that an application has. `declare` is enough for a sample that is only
// type-checked; one that is run needs a body for what it uses.
import type { Engine } from 'hotlane'

export declare const engine: Engine
