// The tasks of the piscina pool. Nothing here waits, flushes or closes: an add is a write to shared memory.
import { attachEngine } from 'hotlane'
import { countersOf } from './counters.js'

const { likes, requests, bytes } = countersOf(attachEngine())

export function like({ post, times }) {
  for (let i = 0; i < times; i++) likes.incr(post)
}

export function serve({ paths, sizes }) {
  requests.incrMany(paths)
  for (const [index, path] of paths.entries()) bytes.incr(path, sizes[index])
}

export default like
