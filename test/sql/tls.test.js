// URLs as they are written for Prisma, libpq, pg and the MySQL clients, against servers with and without TLS.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { chownSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { systemClock as clock } from '../../dist/base/clock.js'
import { Link } from '../../dist/sql/link.js'
import { checkTarget } from '../../dist/sql/shared/target.js'
import { rejects } from '../support/expect.js'
import { selfSign } from '../support/redis.js'
import { onEachDatabase } from './tables.js'

const [ours, local] = [selfSign('DNS:db.test,IP:127.0.0.1'), selfSign('DNS:localhost')]
const identity = `${ours.cert}.p12`
execFileSync('openssl', [
  'pkcs12',
  '-export',
  '-in',
  ours.cert,
  '-inkey',
  ours.key,
  '-passout',
  'pass:s3cret',
  '-out',
  identity,
])

const UNTRUSTED = /self.signed certificate; .*(sslrootcert|ssl-ca)=FILE/
const WRONG_NAME = /altnames/
const NO_TLS = /does not support .*(sslmode=disable|ssl-mode=DISABLED)/

onEachDatabase('TLS', (test, isPostgres) => {
  const ca = `${isPostgres ? 'sslrootcert' : 'ssl-ca'}=${ours.cert}`

  let serving

  /** Restarts the server with this certificate, unless it has it. It trusts clients that have `ours`. */
  async function serve({ server }, signed) {
    if (serving === signed) return
    serving = signed
    const { uid, gid } = statSync(server.dir)
    const [cert, key, clients] = [signed.cert, signed.key, ours.cert].map((from, at) => {
      const to = join(server.dir, `${at}.pem`)
      writeFileSync(to, readFileSync(from), { mode: 0o600 })
      chownSync(to, uid, gid)
      return to
    })
    const settings = ['ssl=on', `ssl_cert_file=${cert}`, `ssl_key_file=${key}`, `ssl_ca_file=${clients}`]
    const mysql = [`--ssl-cert=${cert}`, `--ssl-key=${key}`, `--ssl-ca=${clients}`]
    await server.restart({ args: isPostgres ? settings.flatMap((each) => ['-c', each]) : mysql })
  }

  /** Resolves to 'tls' or 'clear', as the server sees the connection. */
  async function connect(target) {
    const link = await Link.connect(checkTarget('sql', target), { clock, timeoutMs: 20_000 })
    const question = isPostgres
      ? 'SELECT cipher FROM pg_stat_ssl WHERE pid = pg_backend_pid()'
      : `SHOW SESSION STATUS LIKE 'Ssl_cipher'`
    const [row] = await link.rows(question).finally(() => link.close())
    return row.at(-1) ? 'tls' : 'clear'
  }

  /** Each case is a query or a whole target, and how it connects or why it does not. */
  async function expectAll(url, cases) {
    for (const [given, expected] of cases) {
      const target = typeof given === 'string' ? `${url}?${given}` : { url, ...given }
      const outcome = await connect(target).catch(({ code, message }) => `${code} ${message}`)
      const what = `${JSON.stringify(given).slice(0, 200)} gave ${outcome}`
      assert.ok(expected instanceof RegExp ? expected.test(outcome) : outcome === expected, what)
      assert.doesNotMatch(outcome, /STORE_UNAVAILABLE|test-password|s3cret/)
    }
  }

  test("a plain URL makes a user's first login", async (db) => {
    await db.query(`CREATE USER newcomer ${isPostgres ? 'PASSWORD' : 'IDENTIFIED BY'} 'x'`)
    if (!isPostgres) await db.query('GRANT SELECT ON app.* TO newcomer')
    const outcome = await connect(db.server.url.replace(/\/\/.*@/, '//newcomer:x@'))
    assert.match(outcome, db.server.kind === 'mysql' ? /^tls$/ : /^(tls|clear)$/)
  })

  test('a server without TLS will do only for a URL that allows that', async (db) => {
    if (!isPostgres && (await connect(db.server.url)) === 'tls') {
      await db.server.restart({ args: [db.server.kind === 'mysql' ? '--tls-version=' : '--skip-ssl'] })
    }
    // MySQL remembers a password after its first login, and needs no TLS for the next.
    const aborted = async () => (isPostgres ? [] : db.query(`SHOW GLOBAL STATUS LIKE 'Aborted_connects'`))
    const before = await aborted()
    await expectAll(db.server.url, [
      ['', 'clear'],
      [isPostgres ? 'sslmode=prefer' : 'ssl-mode=PREFERRED', 'clear'],
    ])
    assert.deepEqual(await aborted(), before)
    const insisting = [
      'sslmode=require',
      'sslaccept=strict',
      'ssl=true',
      ca,
      `sslidentity=${identity}&sslpassword=s3cret`,
    ]
    await expectAll(db.server.url, [...insisting.map((query) => [query, NO_TLS]), [{ tls: true }, /does not support/]])
  })

  test('each client gets at least the protection that it would give itself', async (db) => {
    await serve(db, ours)
    const { url } = db.server
    // A first login, as above.
    await db.query('SELECT 1')
    await expectAll(url, [
      ['', 'tls'],
      ['schema=public&connection_limit=1', 'tls'],
      ['sslmode=prefer', 'tls'],
      ['sslmode=disable', 'clear'],
      [{ tls: false }, 'clear'],
      ['sslaccept=accept_invalid_certs', 'tls'],
      ['sslaccept=strict', UNTRUSTED],
      [`sslaccept=strict&sslcert=${ours.cert}`, 'tls'],
      [`sslaccept=strict&sslcert=${local.cert}`, UNTRUSTED],
      ['ssl=true', UNTRUSTED],
      [{ tls: true }, /self.signed.*tls.ca/],
      [{ tls: { rejectUnauthorized: false } }, 'tls'],
      [`${ca}.gone`, /INVALID_ARGUMENT .*cannot read/],
      [`${ca}&sslidentity=${identity}&sslpassword=wrong`, /INVALID_ARGUMENT .*password/],
    ])
    const postgres = [
      ['sslmode=require', UNTRUSTED],
      ['sslmode=require&uselibpqcompat=true', 'tls'],
      ['sslmode=require&sslaccept=accept_invalid_certs', 'tls'],
      ['sslmode=no-verify', 'tls'],
      ['sslrootcert=system', UNTRUSTED],
      [`sslmode=require&channel_binding=require&${ca}`, 'tls'],
    ]
    const mysql = [
      ['ssl-mode=PREFERRED', 'tls'],
      ['ssl-mode=REQUIRED', 'tls'],
      [`ssl_mode=required&ssl-ca=${local.cert}`, UNTRUSTED],
      ['sslMode=VERIFY_IDENTITY', UNTRUSTED],
      ['ssl={"rejectUnauthorized":true}', UNTRUSTED],
      ['ssl={"rejectUnauthorized":false}', 'tls'],
    ]
    await expectAll(url, isPostgres ? postgres : mysql)
  })

  test("a client's certificate is presented, as Prisma or as the server's own client names it", async (db) => {
    await serve(db, ours)
    const own = isPostgres ? `sslcert=${ours.cert}&sslkey=${ours.key}` : `ssl-cert=${ours.cert}&ssl-key=${ours.key}`
    const queries = [`${ca}&${own}`, `sslcert=${ours.cert}&sslidentity=${identity}&sslpassword=s3cret`]
    if (!isPostgres) {
      await db.query(`CREATE USER signed IDENTIFIED BY 'x' REQUIRE X509; GRANT SELECT ON app.* TO signed`)
      const url = db.server.url.replace(/\/\/.*@/, '//signed:x@')
      await rejects(connect(`${url}?${ca}`), 'STORE_REJECTED', 'denied')
      return expectAll(
        url,
        queries.map((query) => [query, 'tls']),
      )
    }
    for (const query of queries) {
      const link = await Link.connect(checkTarget('sql', `${db.server.url}?${query}`), { clock, timeoutMs: 20_000 })
      const rows = await link.rows('SELECT client_dn FROM pg_stat_ssl WHERE pid = pg_backend_pid()')
      link.close()
      assert.deepEqual(rows, [['/CN=localhost']])
    }
  })

  test('the name that is checked is the address, the host or the given servername', async (db) => {
    const [byAddress, byName] = [db.server.url, db.server.url.replace('127.0.0.1', 'localhost')]
    const named = (servername) => ({ tls: { ca: readFileSync(ours.cert), servername } })
    const [chain, full] = isPostgres
      ? ['sslmode=verify-ca&uselibpqcompat=true', 'sslmode=verify-full']
      : ['ssl-mode=VERIFY_CA', 'ssl-mode=VERIFY_IDENTITY']
    await serve(db, ours)
    await expectAll(byAddress, [
      [`${full}&${ca}`, 'tls'],
      [named('db.test'), 'tls'],
      [named('other.test'), WRONG_NAME],
    ])
    await expectAll(byName, [
      [`${full}&${ca}`, WRONG_NAME],
      [`${chain}&${ca}`, 'tls'],
      [named('db.test'), 'tls'],
    ])
    await serve(db, local)
    const trusting = { tls: { ca: readFileSync(local.cert) } }
    await expectAll(byAddress, [[trusting, WRONG_NAME]])
    await expectAll(byName, [[trusting, 'tls']])
  })
})
