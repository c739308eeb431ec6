import { threadId, Worker } from 'node:worker_threads'

/**
 * Whether the process has ever had a thread besides the main one and this service thread. Node has no list of
 * threads, but numbers them in order of birth, so a new one's id tells. That costs milliseconds.
 */
export function hadOtherThreads(): boolean {
  if (threadId !== 1) return true
  const probe = new Worker('', { eval: true })
  const others = probe.threadId !== 2
  void probe.terminate()
  return others
}
