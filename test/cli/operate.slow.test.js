import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { eventually } from '../support/expect.js'
import { onEachStore } from '../support/stores.js'
import { hotlane } from './hotlane.js'

const [, , , , ...VIEWER_RIGHTS] = /^ACL SETUSER viewer .*/m.exec(readFileSync('docs/rights.md', 'utf8'))[0].split(' ')
const FOR_EVER = { rollup: { hour: Infinity, day: Infinity }, timeZone: 'Asia/Tokyo' }

/** Runs a command as the documented user who only reads, or with `login` '' as one who may do all. */
async function run({ server, prefix }, words, login = 'viewer:PASSWORD@') {
  const nodes = server.nodes ?? [server]
  await Promise.all(nodes.map(({ client }) => client.acl('SETUSER', 'viewer', 'on', ...VIEWER_RIGHTS)))
  return hotlane(`${words} --redis redis://${login}${nodes[0].address} --prefix ${prefix}`)
}
const jsonOf = async (context, words, login) => JSON.parse((await run(context, `${words} --json`, login)).stdout)

onEachStore(
  "an operator's commands",
  (test, kind) => {
    test('list has every definition, and with --scan the limiters and caches', async (context) => {
      const engine = context.open()
      await engine.counter('likes', { keyPattern: 'post:*:likes', shards: 3 }).incrNow(1)
      engine.distinct('visitors', { rollup: true }).add('home', 'ada')
      await engine.limiter('log:ins\x1b', { limit: 5, per: '1h' }).take('ada')
      await engine.cache('100%', { ttl: '1h' }).set(1, 'tea')
      await eventually(async () => (await jsonOf(context, 'list')).entries.length === 2, { timeoutMs: 25_000 })
      assert.deepEqual((await run(context, 'list --scan')).stdout.replaceAll(/ {3,}/g, '|').split('\n'), [
        'kind|name|definition',
        'cache|100%',
        'counter|likes|keys post:*:likes; 3 shards',
        `distinct|visitors|keys ${context.prefix}visitors:*; keeps hours for 2 days, days for 90 days`,
        String.raw`limiter|log:ins\u{1b}`,
        '',
      ])
    })

    test('limiter reads and resets one id under every rule of the name, and no other id', async (context) => {
      const [window, longer, bucket] = [{ per: '1h' }, { per: '2h' }, { per: '1000d', burst: 5 }].map((rule) =>
        context.open({ timeout: '60s' }).limiter('log:ins', { limit: 5, ...rule }),
      )
      const { resetAt } = await window.take('a*', { cost: 5 })
      await longer.take('a*', { cost: 3 })
      await bucket.take('a*', { cost: 2 })
      for (const limiter of [window, longer]) await limiter.take('b:a*')
      const { accounts } = await jsonOf(context, 'limiter get log:ins a*')
      assert.deepEqual(
        accounts.map(({ kind, used }) => `${kind} ${used}`),
        ['window 5', 'bucket 2', 'window 3'],
      )
      assert.ok(Math.abs(Date.parse(accounts[0].resetAt) - resetAt) <= 1)

      assert.match((await run(context, 'limiter reset log:ins a*', '')).stdout, /^log:ins a\*: reset; 5 used\n/)
      const remaining = (id) =>
        Promise.all([window, longer, bucket].map(async (each) => (await each.get(id)).remaining))
      assert.deepEqual(
        [await remaining('a*'), await remaining('b:a*')],
        [
          [5, 5, 5],
          [4, 4, 5],
        ],
      )
      assert.match((await run(context, 'limiter get log:ins a*')).stdout, /nothing is used/)
    })

    test(
      'get charts the time from --from to --to, of a counter or a distinct count',
      async (context) => {
        const engine = context.open()
        const [views, visitors] = [engine.counter('views', FOR_EVER), engine.distinct('visitors', FOR_EVER)]
        const visits = {
          '2025-05-31T23:59': 'cy',
          '2025-06-01T00:00': 'ada',
          '2025-06-01T09:00': 'bob',
          '2025-06-02T09:00': 'ada',
          '2025-06-03T00:00': 'di',
        }
        for (const [at, member] of Object.entries(visits)) {
          views.incrAt(at, 'home')
          visitors.add('home', member, { at })
        }
        await engine.flush()
        await eventually(async () => (await jsonOf(context, 'list')).entries.length === 2, { timeoutMs: 25_000 })
        const days = '--from 2025-06-01 --to 2025-06-03'
        const [{ count, history }, { stdout }] = await Promise.all([
          jsonOf(context, `get views home ${days}`),
          run(context, `get visitors home ${days} --step day`),
        ])
        assert.deepEqual([count, history.count, history.step, history.buckets.length], [5, 3, 'hour', 48])
        assert.match(
          stdout,
          /^visitors home: about 4\n[^]*About 2 in 2 days from 2025-06-01\. A bar is 1 day, in Asia\/Tokyo/,
        )
        if (kind === 'cluster') return

        const open = (await jsonOf(context, 'get views home --from 2025-06-02')).history
        assert.deepEqual([open.count, open.step], [2, 'day'])
        const slips = {
          'get views home --to 2025-06-01': /--to: goes with --from/,
          'get views home --from 1/6/2025': /--from: cannot read '1\/6\/2025'/,
          'get views home --from 2025-06-02 --to 2025-06-01': /--from: must be before --to/,
          'get visitors home --from 2025-06-01T09:30': /not the start of any hour/,
          'export visitors': /is a distinct count/,
          'get zebra 1': /under that name; see hotlane list/,
          'top --from 1': /'--from': unknown flag\n/,
          frobnicate: /command: expected one of/,
        }
        for (const [words, message] of Object.entries(slips)) {
          const { status, stderr } = await run(context, words)
          assert.deepEqual([status, message.test(stderr)], [2, true], stderr)
        }
      },
      { timeoutMs: 120_000 },
    )
  },
  ['redis', 'cluster'],
)
