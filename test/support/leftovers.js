// Processes and folders that must not outlive this process.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

const children = new Set()
const folders = []

export function killAtExit(child) {
  children.add(child)
  child.once('exit', () => children.delete(child))
  return child
}

/** A new, empty folder that is removed when this process ends. */
export function tempDir() {
  const folder = mkdtempSync(join(tmpdir(), 'hotlane-'))
  folders.push(folder)
  return folder
}

process.on('exit', () => {
  for (const child of children) child.kill('SIGKILL')
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 3 })
})
