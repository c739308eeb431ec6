import fs from 'node:fs'
import { dirname } from 'node:path'

/** Something that is read in pieces. */
export interface Bytes {
  readonly size: number
  /** Shorter than `length` only at the end. The buffer shares its memory with no other. */
  read(at: number, length: number): Buffer
}

/** Runs a job on the first `limit` bytes of a file. If there is no such file, it does nothing. */
export function* reading<Step>(
  path: string,
  job: (file: Bytes) => Iterable<Step>,
  limit: number = Infinity,
): Generator<Step> {
  if (sizeOf(path) === undefined) return
  const file = fs.openSync(path, 'r')
  try {
    const size = Math.min(fs.fstatSync(file).size, limit)
    const read = (at: number, length: number): Buffer => {
      const bytes = Buffer.allocUnsafeSlow(Math.min(length, size - at))
      for (let filled = 0, got; filled < bytes.length; filled += got) {
        got = fs.readSync(file, bytes, filled, bytes.length - filled, at + filled)
        if (got === 0) throw new Error(`${path} shrank while it was read`)
      }
      return bytes
    }
    yield* job({ size, read })
  } finally {
    fs.closeSync(file)
  }
}

export function sizeOf(path: string): number | undefined {
  return fs.statSync(path, { throwIfNoEntry: false })?.size
}

/** For what need not outlive a power cut. It makes the file, and its folder, if need be. */
export function appendTo(path: string, bytes: Buffer | string): void {
  fs.mkdirSync(dirname(path), { recursive: true, mode: 0o700 })
  fs.appendFileSync(path, bytes, { mode: 0o600 })
}

/** Whether the operating system refused something, which is no bug. */
export function isDiskError(error: unknown): error is NodeJS.ErrnoException {
  return error instanceof Error && /^E[A-Z]+$/.test(String((error as NodeJS.ErrnoException).code))
}
