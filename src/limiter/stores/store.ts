import type { Outcome, Step } from '../shared/step.js'

/** A step, and who waits for it. A promise for each would be a good part of its cost. */
export interface Job extends Step {
  /** Called once, and never before `apply` has returned. After an error, the step was applied once or not at all. */
  done(result: Outcome | Error): void
}

/** Owns every id's window, on its own clock. */
export interface LimiterStore {
  /** An id's steps are applied in the order given, unless one has to be sent again. None waits long for an outage. */
  apply(job: Job): void
}
