import { setImmediate as nextTurn } from 'node:timers/promises'

/** Cache reads and lock renewals share the service thread. */
const SLICE_MS = 0.25

/** Runs a long job to its end, letting other work in between its steps every so often. */
export async function inSlices(steps: Iterator<void>): Promise<void> {
  for (let sliceEnd = performance.now() + SLICE_MS; !steps.next().done;) {
    if (performance.now() < sliceEnd) continue
    await nextTurn()
    sliceEnd = performance.now() + SLICE_MS
  }
}
