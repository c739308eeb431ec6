/**
 * Wraps `task` so that runs never overlap, and each call is answered by a run that began after it.
 * Calls that arrive meanwhile share the next run.
 */
export function coalesce<T>(task: () => Promise<T>): () => Promise<T> {
  let running: Promise<unknown> = Promise.resolve()
  let next: Promise<T> | undefined
  return () =>
    (next ??= running.then(() => {
      next = undefined
      const run = task()
      running = run.catch(() => {})
      return run
    }))
}
