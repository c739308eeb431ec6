import { invalid, show } from './check.js'

export function checkSignal(signal: unknown): AbortSignal | undefined {
  if (signal === undefined || signal instanceof AbortSignal) return signal
  throw invalid('signal', `expected an AbortSignal, got ${show(signal)}`)
}

/** Who waits on each signal. It gets one listener, since Node warns of a leak from the eleventh. */
const waiters = new WeakMap<AbortSignal, Set<() => void>>()

/** Calls `action` when the signal aborts, which it must not have done yet. Returns a function that cancels this. */
export function onAbort(signal: AbortSignal, action: () => void): () => void {
  const waiting = waiters.get(signal) ?? new Set()
  if (!waiters.has(signal)) {
    waiters.set(signal, waiting)
    signal.addEventListener('abort', () => waiting.forEach((abort) => abort()), { once: true })
  }
  waiting.add(action)
  return () => void waiting.delete(action)
}

/** The signal must not have aborted yet. */
export function unlessAborted<V>(work: Promise<V>, signal: AbortSignal, aborted?: () => void): Promise<V> {
  return new Promise((resolve, reject) => {
    const stopListening = onAbort(signal, () => {
      aborted?.()
      reject(signal.reason as Error)
    })
    void work.then(resolve, reject).then(stopListening)
  })
}
