// Clocks that a test can move, on the service thread of a process that has TEST_DISK set. See disk.js.
import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { isMainThread } from 'node:worker_threads'
import { systemClock } from '../../dist/base/clock.js'

/** Puts the clocks this far ahead of the true ones. Only the date can fall behind. */
export function skipAhead(disk, ms) {
  writeFileSync(join(disk, 'clock.next'), String(ms))
  renameSync(join(disk, 'clock.next'), join(disk, 'clock'))
}

if (process.env.TEST_DISK && !isMainThread) {
  const file = join(process.env.TEST_DISK, 'clock')
  const aheadMs = () => (existsSync(file) ? Number(readFileSync(file, 'utf8')) : 0)
  const [date, uptime] = [Date.now, systemClock.now.bind(systemClock)]
  Date.now = () => date() + aheadMs()
  systemClock.now = () => uptime() + Math.max(0, aheadMs())
}
