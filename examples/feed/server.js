// The feed in one process:  [REDIS_URL=...] [JOURNAL_DIR=...] [PORT=3000] node examples/feed/server.js
import { buildApp } from './app.js'
import { addMetrics, closeOnSignal, listen, startEngine } from './serve.js'

const engine = startEngine()
const app = addMetrics(buildApp(engine), engine)
closeOnSignal(engine, app)
console.log(`listening on ${await listen(app, Number(process.env.PORT ?? 3000))}`)
