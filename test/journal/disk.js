// A disk that can fail and lose power. Imported by a `module` target, it wraps node:fs on the service thread
// of a process that has TEST_DISK set to a folder of its own.
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { basename, join } from 'node:path'
import { isMainThread } from 'node:worker_threads'

/** Long enough that whatever does not wait for a sync overtakes it. */
const SYNC_MS = 30
const real = { ...fs }

/** From now on these functions of node:fs fail with `code`. A write that fails leaves half of its bytes. */
export function breakDisk(disk, code, functions) {
  real.writeFileSync(join(disk, 'fault.next'), JSON.stringify({ code, functions }))
  real.renameSync(join(disk, 'fault.next'), join(disk, 'fault'))
}

/** From now on, no sync ends. */
export function hangSyncs(disk) {
  breakDisk(disk, 'HANG', ['fdatasync'])
}

export function mendDisk(disk) {
  real.rmSync(join(disk, 'fault'))
}

/** The sizes at which logs were synced, and which of them the folder named when it was synced. */
export function syncsOf(disk) {
  const lines = real.existsSync(join(disk, 'syncs')) ? real.readFileSync(join(disk, 'syncs'), 'utf8').split('\n') : []
  return lines.slice(0, -1).map((line) => JSON.parse(line))
}

/** Leaves in a dead process's journal only the log that it synced, as far as it synced it. */
export function discardUnsynced(disk, journal) {
  const syncs = syncsOf(disk)
  const inode = syncs.findLast(({ named }) => named)?.named
  const size = syncs.findLast((sync) => sync.inode === inode)?.size ?? 0
  const log = inode && real.readFileSync(join(disk, String(inode))).subarray(0, size)
  for (const file of ['log', 'log.next']) real.rmSync(join(journal, file), { force: true })
  if (log) real.writeFileSync(join(journal, 'log'), log)
}

function install(disk) {
  const notes = real.openSync(join(disk, 'syncs'), 'a')
  const note = (sync) => real.writeSync(notes, `${JSON.stringify(sync)}\n`)
  const faultOf = (name) => {
    if (!real.existsSync(join(disk, 'fault'))) return undefined
    const { code, functions } = JSON.parse(real.readFileSync(join(disk, 'fault'), 'utf8'))
    return functions.includes(name) ? Object.assign(new Error(`${code}: the test's disk fails`), { code }) : undefined
  }

  for (const name of ['writeFileSync', 'renameSync', 'rmSync']) {
    fs[name] = (...args) => {
      const fault = faultOf(name)
      if (fault && name === 'writeFileSync') real.writeFileSync(args[0], args[1].slice(0, args[1].length >> 1))
      if (fault) throw fault
      return real[name](...args)
    }
  }

  // A second link keeps a log that has been replaced, as a folder that was not synced would.
  fs.openSync = (path, ...rest) => {
    const file = real.openSync(path, ...rest)
    const link = join(disk, String(real.fstatSync(file).ino))
    if (basename(String(path)) === 'log.next' && !real.existsSync(link)) real.linkSync(path, link)
    return file
  }

  fs.fdatasync = (file, done) => {
    const { ino: inode, size } = real.fstatSync(file)
    setTimeout(() => {
      const fault = faultOf('fdatasync')
      if (!fault) note({ inode, size })
      if (fault?.code !== 'HANG') done(fault)
    }, SYNC_MS)
  }

  const { open } = fs.promises
  fs.promises.open = async (path, ...rest) => {
    const handle = await open(path, ...rest)
    const named = (await fs.promises.stat(join(path, 'log')).catch(() => undefined))?.ino
    return Object.assign(handle, { sync: async () => note({ named }) })
  }
  syncBuiltinESMExports()
}

if (process.env.TEST_DISK && !isMainThread) install(process.env.TEST_DISK)
