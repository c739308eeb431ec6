// Real SQL servers on loopback. Whatever is still running when this process ends is killed.
import { execFileSync, spawn } from 'node:child_process'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { chownSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { isRoot, makeOnce } from '../../scripts/find-server.js'
import { MYSQL_KIND, SQL_CACHE, sqlServer, sqlVersion } from '../../scripts/sql-servers.js'
import { killAtExit, tempDir } from './leftovers.js'
import { freePort } from './ports.js'
import { DATABASE, KINDS, PASSWORD, USER } from './sql-kinds.js'

const NOBODY = 65_534
const OWNER = isRoot ? { uid: NOBODY, gid: NOBODY } : {}

/**
 * Starts 'postgres', 'mariadb' or 'mysql' with an empty database, and resolves once it accepts connections. `url` is
 * a superuser's. Every user needs a password. With HOTLANE_MYSQL=1, MySQL stands in for 'mariadb', and `kind` says so.
 *
 * - `durable`: sync commits to disk. Without it they outlive a crash of the server, though not of the machine
 * - `args`: more arguments, such as `['-c', 'statement_timeout=1s']`
 * - `port`: one from `freePort()`, for a server that appears after its clients
 */
export async function startSql(kind, { port, ...options } = {}) {
  const server = new SqlServer(kind === 'mariadb' ? MYSQL_KIND : kind, port ?? (await freePort()), options)
  await server.start()
  return server
}

/** PgBouncer in transaction mode. It has few server connections, and hands them out in turn, so clients share them. */
export async function startPgBouncer(server) {
  const [dir, port] = [own(tempDir()), await freePort()]
  writeFileSync(join(dir, 'users'), `"${USER}" "${PASSWORD}"\n`)
  writeFileSync(
    join(dir, 'pgbouncer.ini'),
    `[databases]
* = host=127.0.0.1 port=${server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = ${join(dir, 'users')}
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
server_login_retry = 1
`,
  )
  const child = await launch(sqlServer('pgbouncer'), ['pgbouncer.ini'], { dir, ready: /process up/ })
  return {
    url: urlOf('postgres', port),
    host: server.host,
    port,
    address: `${server.host}:${port}`,
    stop: () => end(child, 'SIGKILL'),
  }
}

class SqlServer {
  host = '127.0.0.1'
  dir = own(tempDir())
  #args
  #process
  #session
  #sessions = []

  constructor(kind, port, { durable = false, args = [] }) {
    this.kind = kind
    this.port = port
    this.address = `${this.host}:${port}`
    this.url = urlOf(KINDS[kind].scheme, port)
    /** For a proxy that reads the statements. */
    this.clearUrl = this.url + (KINDS[kind].inClear ?? '')
    this.#args = [...KINDS[kind].args({ dir: this.dir, port, durable }), ...args]
    execFileSync('cp', ['-Rp', join(template(kind), 'data'), this.dir])
  }

  /** Resolves to the rows, as the driver gives them. Placeholders are the dialect's own: `$1` or `?`. */
  async query(text, values) {
    this.#session ??= this.connect()
    const session = await this.#session.catch((error) => {
      this.#session = undefined
      throw error
    })
    return session.query(text, values)
  }

  /** One more session, `{ query, end }`. It ends when the server stops. */
  async connect(url = this.url) {
    const session = await KINDS[this.kind].connect(url)
    this.#sessions.push(session)
    return session
  }

  /** Starts it again after `stop`, on the same port and data. */
  async start(moreArgs = []) {
    const { ready, signals } = KINDS[this.kind]
    const options = { dir: this.dir, ready, exitSignal: signals.crash }
    this.#process = await launch(sqlServer(this.kind), [...this.#args, ...moreArgs], options)
  }

  /** Shuts it down in order, or with `crash` at once. Harmless when repeated. */
  async stop({ crash = false } = {}) {
    const { signals } = KINDS[this.kind]
    this.#session = undefined
    await end(this.#process, crash ? signals.crash : signals.stop)
    await Promise.all(this.#sessions.splice(0).map((session) => session.end()))
  }

  /** `args` hold until it next stops. */
  async restart({ crash, args } = {}) {
    await this.stop({ crash })
    await this.start(args)
  }

  /** Copies its data, as a replica that then falls behind. Resolves to a function that crashes it and starts the copy. */
  async replicate() {
    const [data, copy] = ['data', 'replica'].map((name) => join(this.dir, name))
    await this.stop()
    execFileSync('cp', ['-Rp', data, copy])
    await this.start()
    return async () => {
      await this.stop({ crash: true })
      rmSync(data, { recursive: true })
      renameSync(copy, data)
      await this.start()
    }
  }
}

const urlOf = (scheme, port) => `${scheme}://${USER}:${PASSWORD}@127.0.0.1:${port}/${DATABASE}`

function own(folder) {
  if (isRoot) chownSync(folder, NOBODY, NOBODY)
  return folder
}

/** A data folder takes seconds to initialise, so that is done once for each version of the server and of the recipe. */
function template(kind) {
  const program = sqlServer(kind)
  const recipe = createHash('sha256').update(readFileSync(new URL('sql-kinds.js', import.meta.url)))
  const folder = join(SQL_CACHE, 'data', `${kind}-${sqlVersion(kind)}-${recipe.digest('hex').slice(0, 8)}`)
  makeOnce(folder, (dir) => {
    const run = (command, args, input) => execFileSync(command, args, { ...OWNER, cwd: dir, input, stdio: 'pipe' })
    KINDS[kind].initialise({ program, dir: own(dir), run })
    return true
  })
  return folder
}

function launch(program, args, { dir, ready, exitSignal }) {
  // Its log is read, so it must be in English.
  const options = { ...OWNER, cwd: dir, env: { ...process.env, LC_ALL: 'C' }, stdio: ['ignore', 'pipe', 'pipe'] }
  const child = killAtExit(spawn(program, args.map(String), options), exitSignal)
  return new Promise((resolve, reject) => {
    let log = ''
    const read = (text) => {
      log = (log + text).slice(-10_000)
      if (ready.test(log)) resolve(child)
    }
    child.stdout.setEncoding('utf8').on('data', read)
    child.stderr.setEncoding('utf8').on('data', read)
    child.once('error', reject)
    child.once('close', () => reject(new Error(`${program} did not start:\n${log}`)))
  })
}

async function end(child, signal) {
  if (child.exitCode !== null || child.signalCode !== null) return
  child.kill(signal)
  await once(child, 'exit')
}
