import { countersOf, SITE } from './counters.js'
import { InputError } from './fields.js'
import { readRequests } from './request-log.js'
import { figure, printable, verdict } from './view.js'

const ROWS_PER_TASK = 1000
const IDS_PER_READ = 10_000
const SHOWN = 10
const DAY_MS = 86_400_000

/** Counts each path's requests, bytes and visitors on the pool's threads. Resolves to whether the stored totals are exact. */
export async function replay(engine, pool, file) {
  const counters = countersOf(engine)
  const read = { requests: 0, bytes: 0, paths: new Set(), days: new Map(), hasVisitors: false }
  const interruption = new AbortController()
  const interrupt = () => interruption.abort(new InputError('interrupted'))
  process.once('SIGINT', interrupt)
  try {
    await count(pool, file, read, interruption.signal)
    await engine.flush()
    return await report(counters, read)
  } finally {
    await forget(counters, [...read.paths])
    process.off('SIGINT', interrupt)
  }
}

/** Notes in `read` what the store must have in the end. */
async function count(pool, file, read, signal) {
  const running = []
  let task = []
  try {
    for await (const request of readRequests(file, console.error)) {
      signal.throwIfAborted()
      const { path, bytes, at, address } = request
      read.requests++
      read.bytes += bytes
      read.paths.add(path)
      read.hasVisitors ||= address !== undefined
      if (at !== undefined) read.days.set(at - (at % DAY_MS), (read.days.get(at - (at % DAY_MS)) ?? 0) + 1)
      if (task.push(request) < ROWS_PER_TASK) continue
      running.push(pool.run(task, { name: 'serve' }))
      running.at(-1).catch(() => {}) // awaited below
      task = []
      if (running.length > pool.maxThreads * 2) await running.shift()
    }
    await Promise.all([...running, pool.run(task, { name: 'serve' })])
  } finally {
    await Promise.allSettled(running)
  }
}

async function report(counters, read) {
  const paths = await readBack(counters, [...read.paths])
  paths.sort((a, b) => b.requests - a.requests || (a.path < b.path ? -1 : 1))
  const row = (requests, visitors, third, last) =>
    console.log(
      `${requests.padStart(11)}${read.hasVisitors ? visitors.padStart(11) : ''}${third.padStart(17)}  ${last}`,
    )
  row('requests', 'visitors', 'bytes', 'path')
  for (const { requests, bytes, path } of paths.slice(0, SHOWN)) {
    row(figure(requests), figure(await counters.visitors.count(path)), figure(bytes), printable(path))
  }

  const days = [...read.days.keys()].sort((a, b) => a - b)
  const rangeOf = (day) => ({ from: day, to: day + DAY_MS })
  const byDay = await Promise.all(days.map((day) => counters.siteRequests.sum(SITE, rangeOf(day))))
  if (days.length > 0) {
    console.log()
    row('requests', 'visitors', 'of the top path', days.length > SHOWN ? `day in UTC, the last ${SHOWN}` : 'day in UTC')
  }
  for (const [index, day] of [...days.entries()].slice(-SHOWN)) {
    const visitors = await counters.siteVisitors.count(SITE, rangeOf(day))
    const ofTop = await counters.requests.sum(paths[0].path, rangeOf(day))
    row(figure(byDay[index]), figure(visitors), figure(ofTop), new Date(day).toISOString().slice(0, 10))
  }

  const visitors = read.hasVisitors ? `, about ${figure(await counters.siteVisitors.count(SITE))} unique visitors` : ''
  console.log(
    `\n${figure(read.requests)} requests to ${figure(read.paths.size)} paths, ${figure(read.bytes)} bytes${visitors}`,
  )
  const total = (name) => paths.reduce((sum, entry) => sum + entry[name], 0)
  const verdicts = ['requests', 'bytes'].map((name) => verdict(name, read[name], total(name)))
  const wrongDay = days.findIndex((day, index) => byDay[index] !== read.days.get(day))
  if (wrongDay >= 0) verdicts.push(verdict("a day's requests", read.days.get(days[wrongDay]), byDay[wrongDay]))
  return verdicts.every(Boolean)
}

async function readBack(counters, paths) {
  const stored = []
  for (const some of inRounds(paths)) {
    const [requests, bytes] = await Promise.all([counters.requests.getMany(some), counters.bytes.getMany(some)])
    stored.push(...some.map((path, index) => ({ path, requests: requests[index], bytes: bytes[index] })))
  }
  return stored
}

async function forget({ requests, siteRequests, visitors, siteVisitors }, paths) {
  await Promise.all([requests.deleteMany(paths), siteRequests.delete(SITE), siteVisitors.delete(SITE)])
  for (const some of inRounds(paths)) await Promise.all(some.map((path) => visitors.delete(path)))
}

function* inRounds(paths) {
  for (let start = 0; start < paths.length; start += IDS_PER_READ) yield paths.slice(start, start + IDS_PER_READ)
}
