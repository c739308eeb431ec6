// The distinct counts of a chaos run: which members a thread adds, and their audit.
import assert from 'node:assert/strict'
import { plainCount } from '../../distinct/oracle.js'

const STEPS_PER_MEMBER = 16

export function distinctsOf(engine) {
  return { visitors: engine.distinct('visitors', { rollup: true }), guests: engine.distinct('guests', {}) }
}

/**
 * The member that a thread adds just before its add number `n`, if any. All threads share one id, which is hot and gets
 * each member twice. Each also has an id of its own, with few enough members that a lost one changes the count.
 */
export function memberOf(thread, n) {
  if (n % STEPS_PER_MEMBER !== 0) return undefined
  const turn = n / STEPS_PER_MEMBER
  return turn % 2 === 0 ? ['visitors', 'all', `${thread}:é${turn >> 2}`] : ['guests', thread, turn]
}

/**
 * `threads` has each one's name, how many adds it had `done`, and how many of those are `certain` to be kept. The members
 * that a kill may have taken by right are added again here. Then every count must be that of all members in the ledger.
 */
export async function auditMembers(engine, client, threads, days) {
  const distincts = distinctsOf(engine)
  const ledger = new Map()
  let membersAtRisk = 0
  for (const { thread, done, certain } of threads) {
    for (let n = 0; n <= done; n += STEPS_PER_MEMBER) {
      const [name, id, member] = memberOf(thread, n)
      if (!ledger.has(id)) ledger.set(id, { name, members: new Set() })
      const { members } = ledger.get(id)
      if (n >= certain && !members.has(member)) {
        distincts[name].add(id, member)
        membersAtRisk++
      }
      members.add(member)
    }
  }
  let total = 0
  for (const [id, { name, members }] of ledger) {
    const expected = await plainCount(client, members)
    assert.equal(await distincts[name].count(id), expected, `the count of ${name}:${id} is not that of its members`)
    if (name === 'visitors') assert.equal(await distincts[name].count(id, days), expected, 'its history disagrees')
    total += members.size
  }
  assert.ok(total > membersAtRisk, 'no member was certain, so the audit proves nothing')
  return { members: total, membersAtRisk }
}
