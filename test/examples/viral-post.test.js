import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { InputError, readRequests } from '../../examples/viral-post/request-log.js'
import { runScript } from '../support/child.js'
import { tempDir } from '../support/leftovers.js'
import { freePort } from '../support/ports.js'
import { zipf } from '../support/random.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'

const test = suite('npm start')
const file = join(tempDir(), 'requests (1).csv')
const start = (args, REDIS_URL = '') => runScript('examples/viral-post/main.js', { args, env: { REDIS_URL } })

async function read(content) {
  writeFileSync(file, content)
  const [rows, notes] = [[], []]
  for await (const { path, bytes } of readRequests(file, (note) => notes.push(note))) rows.push(`${path} ${bytes}`)
  return { rows, notes: notes.join('\n') }
}

test('a viral post prints plain lines into a pipe, and ends with an exact total', async () => {
  const { status, stdout } = await start(['--seconds', '1.2'])
  assert.match(stdout, /embedded store[^]*[1-9][\d,]* counts\/s +\d+ store writes\/s/)
  assert.match(stdout, /([\d,]{9,}) likes took [1-9]\d? store writes?\nlikes in the store: \1, exact\n$/)
  assert.deepEqual([status, stdout.includes('\u001b')], [0, false])
})

test('a log replayed into Redis is there path by path, expires, and is printed busiest first', async () => {
  const redis = await startRedis()
  defer(() => redis.kill())
  const ranks = Array.from({ length: 5500 }, zipf(300))
  const pathOf = (rank) => (rank === 1 ? '/\u001b[2J' : `/page/${rank}`)
  writeFileSync(file, `path\tbytes\n${ranks.map((rank) => `${pathOf(rank)}\t1000000`).join('\n')}`)
  const { status, stdout } = await start([file], redis.url)
  const busiest = ranks.filter((rank) => rank === 0).length
  assert.match(stdout, new RegExp(`path\\n +${busiest} +${busiest},000,000  /page/0\\n.* /\\\\u\\{1b\\}\\[2J\\n`))
  assert.match(stdout, /requests in the store: 5,500, exact\nbytes in the store: 5,500,000,000, exact/)
  const [key] = await redis.client.keys('*:requests:/page/0')
  assert.deepEqual([status, Number(await redis.client.get(key))], [0, busiest])
  assert.ok((await redis.client.ttl(key)) > 0)
})

test('a missing file, a wrong flag and an absent Redis each end in one line', async () => {
  const absent = `redis://:s3cret@127.0.0.1:${await freePort()}`
  const ends = await Promise.all([start(['absent.tsv']), start(['--second', '1']), start([], absent)])
  assert.deepEqual(
    ends.map(({ status }) => status),
    [2, 2, 1],
  )
  assert.match(ends[0].stderr, /^cannot read the request log.*absent\.tsv.*\n$/)
  assert.match(ends[1].stderr, /^Unknown option.*\n$/)
  assert.match(ends[2].stderr, /STORE_UNAVAILABLE.*ECONNREFUSED/)
  assert.doesNotMatch(ends[2].stderr, /s3cret|\n +at /)
})

test('a log reads the same however a spreadsheet saved it', async () => {
  const tabs = 'time\tpath\tbytes\nt\t/é,a\t1234\nt\t/b\t0\n'
  const savings = [
    tabs,
    tabs.replaceAll('\n', '\r'),
    Buffer.from(`\ufeff${tabs}`, 'utf16le'),
    Buffer.from(tabs, 'latin1'),
    '\ufeff"Path ","Bytes"\r\n"/é,a","1,234"\r\n\r\n/b,-\r\n,\r\n',
    'sep=;\nRequests in "May\n\nSize;URL;\n1.234;/é,a;\n0,0;/b;\n1.234;Total;',
    '```\npath|bytes\n/é,a|1.234E+03\npath|bytes\n/b|0.0\n```\n',
  ]
  for (const content of savings) assert.deepEqual((await read(content)).rows, ['/é,a 1234', '/b 0'], String(content))
})

test('what is left out or assumed is said', async () => {
  assert.match((await read('path,bytes\n/a,\n,5\n')).notes, /no path: 1, the first on line 3\n.*no size: 1/)
  assert.match((await read('path\n/a\n')).notes, /no 'bytes' column/)
})

test('what cannot be read is refused with its line and the remedy', async () => {
  const refusals = {
    '': /is empty/,
    'path,bytes\n': /no requests/,
    '/a,5\n': /no 'path' column/,
    'PK\u0003\u0004': /save it as CSV/,
    'Title\npath,bytes\n/a,1\n/b,n/a': /line 4: cannot read 'n\/a'/,
    'path,bytes\n/a,1.5': /line 2: cannot read '1.5'/,
    'path,bytes\n/a,1.000': /line 2: cannot read '1.000'/,
    'path,bytes\n/a,1,234': /line 2: more cells.*quote/,
    'path,bytes\n"/a,1\n/b,2': /Quote Not Closed/,
    [`path\n/${'a'.repeat(1024)}`]: /line 2: the path is over 1024 bytes/,
  }
  for (const [content, message] of Object.entries(refusals)) {
    await assert.rejects(read(content), (error) => error instanceof InputError && message.test(error.message), content)
  }
})

test.run()
