// What differs between SQL servers: how to make a data folder, start and end the server, and talk to it.
// Their settings are the defaults, but for where they listen, how much room they take, and syncing to disk.
import { realpathSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import mysql from 'mysql2/promise'
import pg from 'pg'
import { findProgram } from '../../scripts/toolchain.js'

export const USER = 'admin'
export const PASSWORD = 'test-password'
export const DATABASE = 'app'

const beside = (program, name) => join(dirname(realpathSync(program)), name)

const postgres = {
  scheme: 'postgres',
  // SIGQUIT skips the checkpoint, so the next start recovers as from a crash. SIGKILL would leak shared memory.
  signals: { stop: 'SIGINT', crash: 'SIGQUIT' },
  ready: /ready to accept (read-only )?connections/,

  initialise({ program, dir, run }) {
    const data = join(dir, 'data')
    writeFileSync(join(dir, 'password'), PASSWORD)
    const access = ['--username', USER, '--pwfile', join(dir, 'password'), '--auth', 'scram-sha-256']
    const lean = ['--no-sync', '--wal-segsize', '1']
    run(beside(program, 'initdb'), ['--pgdata', data, ...access, ...lean, '--encoding', 'UTF8', '--locale', 'C'])
    run(program, ['--single', '-F', '-D', data, 'postgres'], `CREATE DATABASE ${DATABASE}\n`)
  },

  args({ dir, port, durable }) {
    const settings = ['listen_addresses=127.0.0.1', 'unix_socket_directories=', `fsync=${durable}`, 'max_wal_size=1GB']
    return ['-D', join(dir, 'data'), '-p', port, ...settings.flatMap((setting) => ['-c', setting])]
  },

  async connect(url) {
    const client = new pg.Client(url)
    client.on('error', () => {}) // queries still reject
    await client.connect()
    return {
      query: async (text, values) => [await client.query(text, values)].flat().at(-1).rows,
      end: () => client.end(),
    }
  },
}

const SUPERUSER = `CREATE DATABASE IF NOT EXISTS ${DATABASE} CHARACTER SET utf8mb4;
CREATE USER IF NOT EXISTS ${USER} IDENTIFIED BY '${PASSWORD}';
GRANT ALL ON *.* TO ${USER} WITH GRANT OPTION;
`

/** What MariaDB and MySQL share. `own` are the arguments that only one of them knows. */
const innodb = (own) => ({
  scheme: 'mysql',
  signals: { stop: 'SIGTERM', crash: 'SIGKILL' },
  // Without TLS, MySQL's way of logging in needs the server's key. On loopback nobody can swap it.
  inClear: '?ssl-mode=DISABLED&allowPublicKeyRetrieval=true',
  ready: /(?:mariadbd|mysqld): ready for connections/,

  args: ({ dir, port, durable }) => [
    '--no-defaults',
    `--datadir=${dir}/data`,
    `--socket=${dir}/socket`,
    `--tmpdir=${dir}`,
    `--port=${port}`,
    '--bind-address=127.0.0.1',
    // 2 writes each commit and does not sync it, so it outlives the process.
    ...(durable ? [] : ['--innodb-flush-log-at-trx-commit=2', '--innodb-flush-method=nosync', '--sync-binlog=0']),
    ...own,
  ],

  async connect(uri) {
    const options = { multipleStatements: true, supportBigNumbers: true, allowPublicKeyRetrieval: true }
    const connection = await mysql.createConnection({ uri, ...options })
    connection.on('error', () => {}) // queries still reject
    return {
      async query(text, values) {
        const [result] = await connection.query(text, values)
        return Array.isArray(result) ? result : []
      },
      end: () => connection.end().catch(() => connection.destroy()),
    }
  },
})

const SMALL_LOG = '--innodb-log-file-size=16M'
const mariadb = {
  ...innodb([SMALL_LOG]),
  initialise({ program, dir, run }) {
    const script = findProgram('mariadb-install-db', [dirname(realpathSync(program))])
    // One that was unpacked has its files below the folder of its launcher.
    const base = dirname(script).endsWith('launch') ? [`--basedir=${join(script, '../../usr')}`] : []
    const args = ['--no-defaults', `--datadir=${dir}/data`, SMALL_LOG]
    run(script, [...args, ...base, '--skip-test-db', '--force'])
    run(program, [...args, '--bootstrap'], `FLUSH PRIVILEGES;\n${SUPERUSER}`)
  },
}

const LEAN_MYSQL = ['--innodb-redo-log-capacity=32M', '--performance-schema=OFF', '--mysqlx=OFF']
const mysqlItself = {
  ...innodb(LEAN_MYSQL),
  initialise({ program, dir, run }) {
    writeFileSync(join(dir, 'init.sql'), SUPERUSER)
    const args = [`--datadir=${dir}/data`, `--init-file=${dir}/init.sql`, LEAN_MYSQL[0]]
    run(program, ['--no-defaults', '--initialize-insecure', ...args])
  },
}

export const KINDS = { postgres, mariadb, mysql: mysqlItself }
