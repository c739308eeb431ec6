import closeWithGrace from 'close-with-grace'
import { createEngine } from 'hotlane'

export function startEngine() {
  const { REDIS_URL, JOURNAL_DIR } = process.env
  const engine = createEngine({ redis: REDIS_URL || 'memory', prefix: 'feed:', journalDir: JOURNAL_DIR })
  return engine.on('error', (error) => console.error(`hotlane: ${error.code}: ${error.message}`))
}

export function addMetrics(app, engine) {
  return app.get('/metrics', async (_request, reply) =>
    reply.type('text/plain; version=0.0.4').send(await engine.metrics()),
  )
}

/** On SIGTERM or SIGINT: take no more requests, finish the running ones, and only then flush what they counted. */
export function closeOnSignal(engine, ...apps) {
  closeWithGrace({ delay: 10_000 }, async ({ err }) => {
    if (err) console.error(err)
    await Promise.all(apps.map((app) => app.close()))
    await engine.close()
  })
}

export function listen(app, port, options) {
  return app.listen({ host: process.env.HOST ?? '127.0.0.1', port, ...options })
}
