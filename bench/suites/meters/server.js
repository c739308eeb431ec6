// POST /orgs/7/calls meters one call, in the way that the first argument names.
import closeWithGrace from 'close-with-grace'
import Fastify from 'fastify'
import pg from 'pg'
import { createEngine } from '../../../dist/index.js'
import { MODELS, upsertOf, USAGE } from './ways.js'

const { DATABASE_URL } = process.env

const ways = {
  upsert() {
    const pool = new pg.Pool({ connectionString: DATABASE_URL, max: 16 })
    const text = upsertOf('VALUES ($1, $2, current_date, 1, $3, $4)')
    const meter = (org, model) => pool.query({ name: 'meter', text, values: [org, model, 812, 0.00421] })
    return { meter, close: () => pool.end() }
  },

  async hotlane() {
    const engine = createEngine({ sql: DATABASE_URL })
    const usage = engine.meter('usage', USAGE)
    await engine.ready()
    const meter = (org_id, model) => usage.add({ org_id, model }, { requests: 1, tokens: 812, cost: 0.00421 })
    return { meter, close: () => engine.close() }
  },
}

const { meter, close } = await ways[process.argv[2]]()
const app = Fastify()
const schema = { params: { type: 'object', properties: { org: { type: 'integer' } } } }
for (const [route, work] of Object.entries({ calls: meter, empty() {} })) {
  app.post(`/orgs/:org/${route}`, { schema }, async ({ params: { org } }, reply) => {
    await work(org, MODELS[org % MODELS.length])
    return reply.code(204).send()
  })
}

closeWithGrace({ delay: 30_000 }, async () => {
  await app.close()
  await close()
})
process.send(await app.listen({ host: '127.0.0.1', port: 0 }))
