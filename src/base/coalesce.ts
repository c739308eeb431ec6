/**
 * Wraps `task` so that runs never overlap, and each call is answered by a run that began after it.
 * Calls that arrive meanwhile share the next run.
 */
export function coalesce(task: () => Promise<void>): () => Promise<void> {
  let running: Promise<unknown> = Promise.resolve()
  let next: Promise<void> | undefined
  return () =>
    (next ??= running.then(() => {
      next = undefined
      const run = task()
      running = run.catch(() => {})
      return run
    }))
}
