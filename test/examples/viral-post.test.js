import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { InputError } from '../../examples/viral-post/fields.js'
import { readRequests } from '../../examples/viral-post/request-log.js'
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

test('a log replayed into Redis is printed busiest first, and leaves only counts that expire', async () => {
  const redis = await startRedis()
  defer(() => redis.kill())
  const ranks = Array.from({ length: 5500 }, zipf(300))
  const pathOf = (rank) => (rank === 1 ? '/\u001b[2J' : `/page/${rank}`)
  writeFileSync(file, `path\tbytes\n${ranks.map((rank) => `${pathOf(rank)}\t1000000`).join('\n')}`)
  const { status, stdout } = await start([file], redis.url)
  const busiest = ranks.filter((rank) => rank === 0).length
  assert.match(stdout, new RegExp(`path\\n +${busiest} +${busiest},000,000  /page/0\\n.* /\\\\u\\{1b\\}\\[2J\\n`))
  assert.match(stdout, /requests in the store: 5,500, exact\nbytes in the store: 5,500,000,000, exact/)
  const [key] = await redis.client.keys('*:bytes:/page/0')
  assert.deepEqual([status, Number(await redis.client.get(key))], [0, busiest * 1e6])
  assert.ok((await redis.client.ttl(key)) > 0)

  await redis.client.flushall()
  const visits = ['a 17 /x', 'b 18 /x', 'a 18 /x', 'a 17 /y', 'c 99 /y'].map((visit) => visit.split(' '))
  const lines = visits.map(
    ([host, day, path]) => `${host}.test - - [${day}/May/2015:10:05:03 +0000] "GET ${path} HTTP/1.1" 200 5`,
  )
  writeFileSync(file, lines.join('\n'))
  const dated = await start([file], redis.url)
  assert.match(
    dated.stdout,
    /3 +2 +15  \/x\n +2 +2 +10  \/y\n[^]* 2 +1 +1  2015-05-17\n +2 +2 +2  2015-05-18\n\n.*about 3 unique/,
  )
  assert.match(dated.stderr, /in no day .*cannot be read.*: 1, the first on line 5/)
  assert.deepEqual(
    (await redis.client.keys('*')).filter((name) => /\/|:all/.test(name) && !name.includes(':bytes:')),
    [],
  )
})

test("a request's time, address and size are found in every format", async () => {
  const aws =
    '2015-05-17T10:05:03.945958Z lb 10.0.0.7:2817 10.9.9.9:80 0.000073 0.001048 0.000057 200 200 34 29 "GET /a HTTP/1.1" "curl" - -'
  const logs = [
    aws,
    `https ${aws.replace('10.9.9.9:80 0.000073 0.001048 0.000057 200 200', '- -1 -1 -1 503 -')}`,
    'shop.test:80 ::ffff:10.0.0.7 - ada [17/May/2015:06:35:03 -0330] "GET /a HTTP/1.1" 200 29 "-" "10.1.1.1"',
    '#Fields: date time c-ip cs-uri-stem sc-bytes\n2015-05-17 10:05:03 10.0.0.7 /a 29',
    '{"ts":1431857103.25,"request":{"remote_ip":"10.0.0.7","uri":"/a"},"size":29}',
    '{"time":1431857103000,"req":{"remoteAddress":"10.0.0.7","url":"/a"},"bytes":29}',
    'Date;Time;IP address;Path;Bytes\n17.05.2015;10:05:03;10.0.0.7;/a;29',
    'time,ip,path,bytes\n5/17/15 10:05:03 AM,10.0.0.7,/a,29',
    'time,ip,path,bytes\n"Sun, 17 May 2015 10:05:03 GMT",10.0.0.7,/a,29',
    'time,ip,path,bytes\n42141.4201736111,10.0.0.7,/a,29',
    '2015-05-17 12:05:03+02,10.0.0.7,/a,29',
  ]
  const requestsIn = async (content) => {
    writeFileSync(file, content)
    const requests = []
    for await (const request of readRequests(file, () => {})) requests.push(request)
    return requests
  }
  for (const log of logs) {
    assert.deepEqual(
      await requestsIn(log),
      [{ path: '/a', bytes: 29, at: 1_431_857_103_000, address: '10.0.0.7' }],
      log,
    )
  }
  const unsure = 'time,path\n05/06/2015,/a\n13/06/2015,/a\n05/06/2015,/a\n2999-01-01,/a\n0.25,/a'
  assert.deepEqual(
    (await requestsIn(unsure)).map(({ at }) => at),
    [undefined, Date.UTC(2015, 5, 13), Date.UTC(2015, 5, 5), undefined, undefined],
  )
  assert.match((await read(unsure)).notes, /could be swapped.*line 2\n.*future.*line 5\n.*cannot be read.*line 6/)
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
    gzipSync(tabs),
    't;/é,a;200;1.234\nt;/b;304;0,0\n',
    '\ufeff"Path ","Bytes"\r\n"/é,a","1,234"\r\n\r\n/b,-\r\n,\r\n',
    'sep=;\nRequests in "May\n\nSize;URL;\n1.234;/é,a;\n0,0;/b;\n1.234;Total;',
    '```\npath|bytes\n/é,a|1.234E+03\npath|bytes\n/b|0.0\n```\n',
  ]
  for (const content of savings) assert.deepEqual((await read(content)).rows, ['/é,a 1234', '/b 0'], String(content))
})

test('a log reads the same whichever server wrote it, packed or not', async () => {
  const time = '[17/May/2015:10:05:03 +0000]'
  const json = (entry) => (url, bytes) => JSON.stringify(entry(url, bytes))
  const combined = (url, bytes) =>
    `::1 - ada ${time} "GET ${url} HTTP/1.1" 200 ${bytes || '-'} "http://x.test/" "a \\"b\\", c"`
  const formats = [
    [combined],
    [(url, bytes) => `shop.test:80 ::1 - - ${time} "GET ${url}" 200 ${bytes}`],
    [json((url, bytes) => ({ log: `${combined(url, bytes)}\n` }))],
    [json((url, bytes) => ({ request: `GET ${url} HTTP/2.0`, body_bytes_sent: `${bytes}` }))],
    [(path, bytes) => `${JSON.stringify({ path, bytes })},`],
    [json((uri, size) => ({ request: { uri }, size }))],
    [json((url, bytes) => ({ req: { url }, res: { headers: { 'content-length': bytes } } }))],
    [json((url, bytes) => ({ 'url.original': url, 'http.response.body.bytes': bytes }))],
    [
      (url, bytes) => `10:05 ${url.split('?')[0]} 200 ${bytes}`,
      '#Version: 1.0\n#Fields: time cs-uri-stem sc-status sc-bytes\n',
    ],
    [(url, bytes) => `::1,"GET ${url} HTTP/1.1",${bytes}`, 'ip,Request,bytes\n'],
    [(url, bytes) => `request,1431857103,http://x.test/,GET ${url} HTTP/1.1,200,${bytes}`],
    [(url, bytes) => `${url.split('?')[0]};${bytes}`],
  ]
  for (const [format, header = ''] of formats) {
    const text = `${header}${format('/é?q=1', 1234)}\n${format('/b', 0)}\n`
    for (const content of [text, `\ufeff${text.replaceAll('\n', '\r\n')}`, gzipSync(text.trimEnd())]) {
      const { rows, notes } = await read(content)
      assert.deepEqual([rows, /left out|0 bytes/.test(notes)], [['/é 1234', '/b 0'], false], text)
    }
  }
})

test('a long log keeps the lines and characters that its chunks cut', async () => {
  const paths = Array.from({ length: 9000 }, (_, index) => `/${'€'.repeat(index % 7)}${index}`)
  for (const format of [(path) => `{"path":"${path}","bytes":7}`, (path) => `${path},7`]) {
    const text = `${paths.map(format).join('\r\n')}\r\njunk`
    for (const content of [text, gzipSync(text)]) {
      const { rows, notes } = await read(content)
      assert.deepEqual(
        rows,
        paths.map((path) => `${path} 7`),
      )
      assert.match(notes, /no path: 1, the first on line 9001/)
    }
    await assert.rejects(read(gzipSync(text).subarray(0, -99)), /cannot read the request log: unexpected end/)
  }
})

test('a byte that is not UTF-8 never merges two paths, and does no harm elsewhere', async () => {
  const line = (path, agent) => `::1 - - [1/May/2015:10:05:03 +0000] "GET ${path} HTTP/1.1" 200 5 "-" "${agent}"\n`
  const { rows, notes } = await read(Buffer.from(line('/a', 'é') + line('/é', '-') + line('/è', '-'), 'latin1'))
  assert.deepEqual(
    [rows, notes],
    [['/a 5'], 'rows left out for having a path that is not UTF-8: 2, the first on line 2'],
  )
  assert.deepEqual((await read(Buffer.from('path,city\n/a,Köln', 'latin1'))).rows, ['/a 0'])
  await assert.rejects(read(Buffer.from('path\n/é\n/è', 'latin1')), /line 2: a path that is not UTF-8; save/)
  await assert.rejects(read(Buffer.from('\ufeffpath\n/a', 'utf16le')), /must be UTF-8[^]*UTF-16/)
})

test("junk in a server's log is left out and counted", async () => {
  const line = (request) => `::1 - - [1/May/2015:10:05:03 +0000] "${request}" 400 5`
  const junk = ['-', String.raw`\x16\x03`, `GET /${'a'.repeat(1024)} HTTP/1.1`].map(line)
  const { rows, notes } = await read([...junk, line(String.raw`GET /\" 200 9 a HTTP/1.1`), '{"path":"/cut'].join('\n'))
  assert.deepEqual(rows, [String.raw`/\" 200 9 a 5`])
  assert.match(notes, /no path: 3, the first on line 1\n.*over 1024 bytes: 1, the first on line 3$/)
  await assert.rejects(read(`${line('GET /')}\n${'a'.repeat(2 ** 21)}`), /a line of over/)
})

test('sizes are not guessed at', async () => {
  const unsure = [
    '/a,200\n/b,404',
    '/a,7,1234\n/b,9,0',
    '[2015-05-17T10:05:03Z] "GET /a HTTP/2" 200 - 0 9\nh2 1 "GET /b HTTP/2" 9',
  ]
  for (const content of unsure) {
    const { rows, notes } = await read(content)
    assert.deepEqual([rows, /only requests are counted/.test(notes)], [['/a 0', '/b 0'], true], content)
  }
  assert.match((await read('t,/a,200,1234')).notes, /column 2 is taken for paths, and column 4 for bytes/)
})

test('what is left out or assumed is said', async () => {
  assert.match((await read('path,bytes\n/b,1\n,5\n/a,\n')).notes, /no path: 1, the first on line 3\n.*no size: 1/)
  assert.match((await read('path\n/a\n')).notes, /no 'bytes' column/)
})

test('what cannot be read is refused with its line and the remedy', async () => {
  const refusals = {
    '': /is empty/,
    'path,bytes\n': /no requests/,
    'a,5\n': /no 'path' column/,
    'PK\u0003\u0004': /save it as CSV/,
    'Title\npath,bytes\n/a,1\n/b,n/a': /line 4: cannot read 'n\/a'/,
    'path,bytes\n/a,1.5': /line 2: cannot read '1.5'/,
    'path,bytes\n/a,1.000': /line 2: cannot read '1.000'/,
    'path,bytes\n/a,1,234': /line 2: more cells.*quote/,
    'path,bytes\n"/a,1\n/b,2': /Quote Not Closed/,
    [`path\n/${'a'.repeat(1024)}`]: /line 2: a path of over 1024 bytes/,
  }
  for (const [content, message] of Object.entries(refusals)) {
    await assert.rejects(read(content), (error) => error instanceof InputError && message.test(error.message), content)
  }
})

test.run()
