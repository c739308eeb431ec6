import { onExit, signals } from 'signal-exit'
import { Exit } from '../shared/control.js'

function ignore(): void {}

/**
 * Runs `hook` as the process ends, after the application's own exit handlers. Returns a way to undo this.
 *
 * signal-exit acts on a signal only when no other listener is there to, and then raises it again, so the
 * application keeps its say in how and when it ends.
 */
export function onShutdown(hook: (exit: Exit) => void): () => void {
  // Node ignores SIGXFSZ, so that a write past the file size limit merely fails; signal-exit would make it
  // fatal. The listener stays for good, since removing the last one restores the system's default, not Node's.
  if (signals.includes('SIGXFSZ') && !process.listeners('SIGXFSZ').includes(ignore)) process.on('SIGXFSZ', ignore)
  const before = new Map(signals.map((signal) => [signal, process.listeners(signal)]))
  const atExit = (): void => hook(Exit.FINAL)
  const remove = onExit(
    (_, signal) => {
      if (signal === null || process.pid !== 1) return atExit()
      // Process 1 outlives the signal that is raised again, and signal-exit fires only once.
      hook(Exit.MAY_SURVIVE)
      process.on('exit', atExit)
    },
    { alwaysLast: true },
  )
  // A `once` listener is gone by the time those behind it run. signal-exit would find itself alone, and
  // kill an application that has just begun its own shutdown, so it moves to the front.
  for (const [signal, earlier] of before) {
    for (const listener of process.listeners(signal)) {
      if (earlier.length > 0 && !earlier.includes(listener))
        process.off(signal, listener).prependListener(signal, listener)
    }
  }
  return () => {
    remove()
    process.off('exit', atExit)
  }
}
