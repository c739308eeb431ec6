import type { Clock } from '../base/clock.js'
import { type Connection, Refusal } from './connection.js'
import type { Info } from './product.js'
import type { Request } from './script.js'

/** WAIT holds up every request behind it on its connection, so it gets only the time that a near replica needs. */
const BLOCK_MS = 25
const POLL_MS = 20
/** The least time that a question gets, however little is left. */
const ANSWER_MS = 200

/**
 * Whether a primary's connected replicas get all that it has now, within `timeoutMs`. Undefined if it has none, or
 * refuses to say. One that cannot be reached is judged by whether it had replicas. It never rejects.
 *
 * `write` is any harmless write, since WAIT covers only those of its own connection.
 */
export async function confirmReplicas(
  node: Connection,
  write: Request,
  clock: Clock,
  timeoutMs: number,
): Promise<boolean | undefined> {
  const [{ session }, deadline] = [node, clock.now() + timeoutMs]
  let replicas = offsetsOf(node.info).length
  const inTime = async <T>(reply: Promise<T>): Promise<T> => {
    const answer = await clock.within(reply, Math.max(deadline - clock.now(), ANSWER_MS), () => node.unavailable())
    // A new connection may lead to a server that never had the writes.
    if (node.session !== session) throw node.unavailable()
    return answer
  }
  try {
    if (!node.responsive) throw node.unavailable()
    const info = await inTime(node.readInfo())
    replicas = offsetsOf(info).length
    if (replicas === 0) return undefined
    const wrote = node.send(write).then(
      () => true,
      () => false,
    )
    const waited = (await inTime(node.send({ args: ['wait', replicas, BLOCK_MS] }))) as number
    let confirmed = (await wrote) ? waited : 0
    // WAIT has asked the replicas to acknowledge, and INFO shows when they do.
    while (confirmed < replicas && clock.now() < deadline) {
      await clock.sleep(POLL_MS)
      const offsets = offsetsOf(await inTime(node.readInfo()))
      confirmed = offsets.filter((offset) => offset >= Number(info.master_repl_offset)).length
    }
    return confirmed >= replicas
  } catch (error) {
    const withheld = error instanceof Refusal && /^(NOPERM|ERR)$/.test(error.reason)
    return withheld || replicas === 0 ? undefined : false
  }
}

/** How far each replica has acknowledged. One that is still loading its first copy cannot take over, and is left out. */
function offsetsOf(info: Info): number[] {
  return Object.entries(info).flatMap(([name, value]) => {
    const offset = /^slave\d+$/.test(name) && /state=online,offset=(\d+)/.exec(value!)
    return offset ? Number(offset[1]) : []
  })
}
