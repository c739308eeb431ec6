import { countersOf } from './counters.js'
import { readRequests } from './request-log.js'
import { figure, printable, verdict } from './view.js'

const ROWS_PER_TASK = 1000
const IDS_PER_READ = 10_000
const SHOWN = 10

/** Counts each path's requests and bytes on the pool's threads. Resolves to whether the stored totals are exact. */
export async function replay(engine, pool, file) {
  const read = { requests: 0, bytes: 0, paths: new Set() }
  const running = []
  let task = { paths: [], sizes: [] }
  for await (const { path, bytes } of readRequests(file, console.error)) {
    read.requests++
    read.bytes += bytes
    read.paths.add(path)
    task.sizes.push(bytes)
    if (task.paths.push(path) < ROWS_PER_TASK) continue
    running.push(pool.run(task, { name: 'serve' }))
    running.at(-1).catch(() => {}) // awaited below, unless a bad row ends the replay first
    task = { paths: [], sizes: [] }
    if (running.length > pool.maxThreads * 2) await running.shift()
  }
  await Promise.all([...running, pool.run(task, { name: 'serve' })])
  await engine.flush()

  const stored = await readBack(countersOf(engine), [...read.paths])
  stored.sort((a, b) => b.requests - a.requests || (a.path < b.path ? -1 : 1))
  const row = (requests, bytes, path) => `${requests.padStart(11)}${bytes.padStart(17)}  ${path}`
  console.log(row('requests', 'bytes', 'path'))
  for (const { requests, bytes, path } of stored.slice(0, SHOWN)) {
    console.log(row(figure(requests), figure(bytes), printable(path)))
  }
  console.log(`\n${figure(read.requests)} requests to ${figure(read.paths.size)} paths, ${figure(read.bytes)} bytes`)
  const total = (name) => stored.reduce((sum, entry) => sum + entry[name], 0)
  return ['requests', 'bytes'].map((name) => verdict(name, read[name], total(name))).every(Boolean)
}

async function readBack(counters, paths) {
  const stored = []
  for (let start = 0; start < paths.length; start += IDS_PER_READ) {
    const some = paths.slice(start, start + IDS_PER_READ)
    const [requests, bytes] = await Promise.all([counters.requests.getMany(some), counters.bytes.getMany(some)])
    stored.push(...some.map((path, index) => ({ path, requests: requests[index], bytes: bytes[index] })))
  }
  return stored
}
