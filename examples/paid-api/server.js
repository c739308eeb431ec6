// A paid API. POST /complete checks the customer's plan, does the work, and meters what it cost.
import closeWithGrace from 'close-with-grace'
import Fastify from 'fastify'
import { createEngine } from 'hotlane'
import { PLANS, PRICES } from './plans.js'

const { REDIS_URL, DATABASE_URL, JOURNAL_DIR } = process.env

const engine = createEngine({ redis: REDIS_URL, sql: DATABASE_URL, journalDir: JOURNAL_DIR, timeout: '30s' })
engine.on('error', (error) => console.error(error.code, error.message))

const requests = engine.limiter('requests', { limit: 100_000, per: '1m' })
const tokens = engine.limiter('tokens', { limit: Infinity, resets: 'month' })
const usage = engine.meter('usage', {
  table: 'usage_daily',
  key: ['org_id', 'model'],
  period: { column: 'day', unit: 'day' },
  sum: ['requests', 'tokens', 'cost'],
  decimals: { cost: 6 },
})
await engine.ready()

/** Stands in for a model, whose answer's length is known only afterwards. */
const generate = async (maxTokens) => 1 + Math.floor(Math.random() * maxTokens)

const app = Fastify()
const body = {
  type: 'object',
  required: ['org', 'model', 'maxTokens'],
  properties: {
    org: { enum: [...PLANS.keys()] },
    model: { enum: Object.keys(PRICES) },
    maxTokens: { type: 'integer', minimum: 1, maximum: 4000 },
  },
}
app.post('/complete', { schema: { body } }, async (request, reply) => {
  const { org, model, maxTokens } = request.body
  const { allowed, decisions } = await engine.takeAll([
    { limiter: requests, id: org },
    { limiter: tokens, id: org, cost: maxTokens, limit: PLANS.get(org).tokensPerMonth },
  ])
  if (!allowed) return reply.code(429).send({ error: 'the plan is used up' })

  const used = await generate(maxTokens)
  await tokens.settle(decisions[1], used).catch(console.error)
  usage.add({ org_id: org, model }, { requests: 1, tokens: used, cost: used * PRICES[model] })
  return { tokens: used }
})
app.get('/stats', () => engine.stats())

closeWithGrace({ delay: 30_000 }, async ({ err }) => {
  if (err) console.error(err)
  await app.close()
  await engine.close()
})
process.send(await app.listen({ host: '127.0.0.1', port: 0 }))
