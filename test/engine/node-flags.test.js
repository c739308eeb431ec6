// Node keeps its TLS and DNS defaults for each thread, and the application sets them only for its own.
import assert from 'node:assert/strict'
import { mkdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { runScript, writeModule } from '../support/child.js'
import { tempDir } from '../support/leftovers.js'
import { started } from '../support/reach.js'
import { selfSign, startRedis } from '../support/redis.js'
import { suite } from '../support/suite.js'

const test = suite("Node's flags on the service thread")
const certificate = selfSign()

test.before(async (context) => {
  context.redis = await started(startRedis({ tls: certificate, args: ['--tls-protocols', 'TLSv1.2'] }))
})

/** Prints 'ready', or the engine's first complaint. */
async function connect(redis, { setUp = '', execArgv, NODE_OPTIONS = '' } = {}) {
  const program = writeModule(`
    import dns from 'node:dns'
    import net from 'node:net'
    import tls from 'node:tls'
    import { createEngine } from 'hotlane'
    ${setUp}
    const engine = createEngine({ redis: ${JSON.stringify(redis)}, timeout: '60s', shutdown: false })
    engine.on('error', (error) => (console.log(error.message), process.exit()))
    await engine.ready()
    console.log('ready')`)
  const env = { NODE_OPTIONS, NODE_EXTRA_CA_CERTS: certificate.cert }
  return (await runScript(program, { execArgv, env })).stdout
}

test('a server that has only TLS 1.2 is refused, however the application asked for 1.3', async ({ redis }) => {
  const ways = [
    { execArgv: ['--tls-min-v1.3'] },
    { NODE_OPTIONS: '--tls-min-v1.3' },
    { setUp: "tls.DEFAULT_MIN_VERSION = 'TLSv1.3'" },
  ]
  assert.equal(await connect(redis.url), 'ready\n')
  for (const way of ways) assert.match(await connect(redis.url, way), /protocol version/)
})

test('the other defaults of TLS, DNS and sockets hold too', async () => {
  // A module target runs on the service thread, and its failure is reported.
  const module = writeModule(`
    import dns from 'node:dns'
    import net from 'node:net'
    import tls from 'node:tls'
    export default () => {
      const sockets = [net.getDefaultAutoSelectFamily(), net.getDefaultAutoSelectFamilyAttemptTimeout()]
      const secure = [tls.DEFAULT_MAX_VERSION, tls.DEFAULT_CIPHERS, tls.DEFAULT_ECDH_CURVE]
      throw new Error([dns.getDefaultResultOrder(), dns.getServers(), sockets, secure].join())
    }`)
  const seen = await connect(
    { module },
    {
      execArgv: ['--dns-result-order=ipv4first', '--tls-cipher-list=AES256-SHA'],
      NODE_OPTIONS: '--tls-max-v1.2 --no-network-family-autoselection',
      setUp: `dns.setServers(['127.0.0.1:5353'])
        net.setDefaultAutoSelectFamilyAttemptTimeout(777)
        tls.DEFAULT_ECDH_CURVE = 'P-384'`,
    },
  )
  assert.match(seen, /ipv4first,127.0.0.1:5353,false,777,TLSv1.2,AES256-SHA,P-384/)
})

test('--tls-keylog has the keys of its connections', async ({ redis }) => {
  const folder = join(tempDir(), 'key logs')
  mkdirSync(folder)
  const [first, second] = [join(folder, '1'), join(folder, '2')]
  // Node appends to the file in the background.
  const until = (file) => `const { statSync } = await import('node:fs')
    const logged = () => statSync(${JSON.stringify(file)}, { throwIfNoEntry: false })?.size
    const timer = setInterval(() => logged() && clearInterval(timer), 10)
    setTimeout(() => process.exit(), 60_000).unref()`
  await connect(redis.url, { execArgv: ['--tls-keylog', first], setUp: until(first) })
  await connect(redis.url, { NODE_OPTIONS: `--no-warnings --tls-keylog="${second}"`, setUp: until(second) })
  for (const file of [first, second]) assert.match(readFileSync(file, 'utf8'), /^CLIENT_RANDOM /)
})

test.run()
