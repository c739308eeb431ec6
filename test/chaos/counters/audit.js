// Compares the store with the ledger.
import assert from 'node:assert/strict'
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { createEngine } from 'hotlane'
import { eventually } from '../../support/expect.js'
import { auditMembers } from './members.js'
import { auditMeter } from './meters.js'
import { addOf, Page, SHARED_IDS } from './script.js'

const DAY_MS = 86_400_000

/** Throws if anything was counted twice, or is missing though the loss table says it is kept. Returns figures. */
export async function audit(store, fleet, startedAt) {
  const engine = createEngine({ ...store.targets, journalDir: fleet.journalDir, timeout: '30s' })
  const errors = []
  engine.on('error', (error) => errors.push(error))
  await engine.ready()
  await engine.flush()

  const figures = { adds: 0, events: 0, keys: 0, addsAtRisk: 0 }
  const shared = new Map(SHARED_IDS.map((id) => [id, { least: 0, most: 0 }]))
  /** What processes with true clocks counted, which no other's clock may take out of the history by minute. */
  const punctual = new Map(SHARED_IDS.map((id) => [id, 0]))
  const threads = []
  for (const thread of readdirSync(fleet.ledger)) {
    const { done, kept, recorded, called, answered, stopped } = Page.read(join(fleet.ledger, thread))
    const [owner] = thread.split('.')
    const certain = fleet.mapped.get(owner) ? done : kept
    threads.push({ thread, done, certain })
    const underWay = stopped ? 0 : 1
    const own = new Map([[`${thread}:events`, { least: recorded, most: recorded + underWay }]])
    for (let n = 0; n < done + underWay; n++) {
      const [counter, id, by] = addOf(thread, n)
      const ranges = counter === 'own' ? own : shared
      if (!ranges.has(id)) ranges.set(id, { least: 0, most: 0 })
      ranges.get(id).most += by
      if (n < certain) ranges.get(id).least += by
      if (n < certain && counter === 'shared' && !fleet.skewed.has(owner)) punctual.set(id, punctual.get(id) + by)
    }
    const totals = await store.totals('own', [...own.keys()])
    ;[...own].forEach(([id, range], i) => assertWithin(id, totals[i], range))
    assertWithin(`awaited:${thread}`, await engine.counter('awaited', {}).get(thread), {
      least: answered,
      most: called,
    })
    figures.adds += done
    figures.events += recorded
    figures.keys += own.size
    figures.addsAtRisk += done - certain
  }

  const counter = engine.counter('shared', store.counters.shared)
  const minutes = { from: startedAt - (startedAt % 60_000), to: (Math.floor(Date.now() / 60_000) + 1) * 60_000 }
  const today = startedAt - (startedAt % DAY_MS)
  const days = { from: today - 10 * DAY_MS, to: today + 10 * DAY_MS }
  for (const [id, range] of shared) {
    const total = await counter.get(id)
    assertWithin(`shared:${id}`, total, range)
    assert.equal(await counter.sum(id, days), total, 'history and total disagree')
    const byMinute = (await counter.series(id, { ...minutes, step: 'minute' })).reduce(
      (sum, { count }) => sum + count,
      0,
    )
    assertWithin(`the minutes of shared:${id}`, byMinute, { least: punctual.get(id), most: total })
    const ranked = async () => (await counter.top(SHARED_IDS.length)).find((entry) => entry.id === String(id))?.count
    // Where the board is apart from the totals, the store takes 15 s to give up on a writer that was killed.
    const patience = { timeoutMs: store.targets.sql ? 60_000 : 0, intervalMs: 200 }
    await eventually(async () => assert.equal(await ranked(), total, 'leaderboard and total disagree'), patience)
  }
  Object.assign(figures, await auditMembers(engine, store.primary.client, threads, days))
  if (store.targets.sql) Object.assign(figures, await auditMeter(engine, await store.metered(), threads))
  await engine.close()
  assert.deepEqual(errors, [])
  assert.deepEqual(
    readdirSync(fleet.journalDir).filter((name) => !name.endsWith('.sock')),
    [],
  )
  return figures
}

function assertWithin(id, total, { least, most }) {
  assert.ok(total <= most, `${id} is doubled: it is ${total}, and at most ${most} was counted`)
  assert.ok(total >= least, `${id} has lost counts: it is ${total}, and at least ${least} should be kept`)
}
