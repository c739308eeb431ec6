// The feed under node:cluster:  REDIS_URL=... [PROCESSES=2] [PORT=3000] [METRICS_PORT=9400] node examples/feed/cluster.js
// Processes share no memory, so each has an engine of its own, and they meet in Redis.
import cluster from 'node:cluster'
import { availableParallelism } from 'node:os'
import Fastify from 'fastify'
import { buildApp } from './app.js'
import { addMetrics, closeOnSignal, listen, startEngine } from './serve.js'

const { REDIS_URL, PROCESSES = availableParallelism(), PORT = 3000, METRICS_PORT = 9400, SEAT } = process.env

if (!REDIS_URL) {
  console.error('set REDIS_URL: with the embedded store, each process would have totals of its own')
  process.exitCode = 2
} else if (cluster.isPrimary) {
  supervise()
} else {
  const engine = startEngine()
  const app = buildApp(engine)
  // A scrape of the shared port would reach another process each time, so each has a port of its own.
  const metrics = addMetrics(Fastify(), engine)
  closeOnSignal(engine, app, metrics)
  const metricsPort = Number(METRICS_PORT) === 0 ? 0 : Number(METRICS_PORT) + Number(SEAT)
  const metricsAddress = await listen(metrics, metricsPort, { exclusive: true })
  console.log(`process ${process.pid} listening on ${await listen(app, Number(PORT))}, metrics on ${metricsAddress}`)
  process.send('serving')
}

function supervise() {
  let stopping = false
  function fork(seat) {
    let served = false
    const worker = cluster.fork({ SEAT: seat })
    worker.on('message', (message) => (served ||= message === 'serving'))
    worker.on('exit', (status) => {
      // A process that could not even start would only fail again.
      if (served && !stopping) fork(seat)
      else if (status !== 0) process.exitCode = 1
    })
  }
  for (let seat = 0; seat < Number(PROCESSES); seat++) fork(seat)

  // The primary must outlive its workers: they exit at once when it is gone, in the middle of their requests.
  process.on('SIGTERM', () => {
    stopping = true
    for (const worker of Object.values(cluster.workers)) worker.process.kill('SIGTERM')
  })
  // Ctrl-C reaches the workers by itself, and a second signal would cut their shutdown short.
  process.on('SIGINT', () => (stopping = true))
}
