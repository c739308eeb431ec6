// What a plain Redis makes of some members, which is what every distinct count must equal.

let keys = 0

/** PFCOUNT after a PFADD of every member. */
export async function plainCount(client, members) {
  const key = `oracle:${process.pid}:${++keys}`
  const all = Array.from(members, String)
  for (let first = 0; first < all.length; first += 5000) await client.pfadd(key, all.slice(first, first + 5000))
  const count = await client.pfcount(key)
  await client.del(key)
  return count
}

export const people = (count, first = 0) => Array.from({ length: count }, (_, i) => `person-${first + i}`)

export function addAll(distinct, id, members, options) {
  for (const member of members) distinct.add(id, member, options)
}
