// Ranks a user's feed off the main thread, and counts a view for each post in it.
import { attachEngine } from 'hotlane'

const CANDIDATES = Array.from({ length: 200 }, (_, index) => index + 1)
const SHOWN = 10

const engine = attachEngine()
const likes = engine.counter('likes')
const views = engine.counter('views')

export default async function rankFeed(user) {
  const counts = await likes.getMany(CANDIDATES, { maxAge: '1s' })
  const affinity = (post) => Math.abs(Math.sin(user * post))
  const posts = CANDIDATES.map((id, index) => ({ id, score: Math.log2(1 + counts[index]) + affinity(id) }))
    .sort((a, b) => b.score - a.score)
    .slice(0, SHOWN)
    .map(({ id }) => id)
  views.incrMany(posts)
  return posts
}
