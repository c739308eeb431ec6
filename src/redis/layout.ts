// What a Cluster node says of itself and of the others.
import { isPassing } from './client.js'
import { type Connection, Refusal } from './connection.js'
import { parseInfo, serverIdOf } from './product.js'

export interface Layout {
  primaries: { id: string; epoch: number; slots: string }[]
  /** Whether the node that answered has a slot that is half moved. */
  moving: boolean
}

/** Reads a reply to CLUSTER NODES. Primaries that have failed and have no slots are left out. */
function parseLayout(reply: string): Layout {
  const layout: Layout = { primaries: [], moving: false }
  for (const line of reply.trim().split(/\r?\n/)) {
    const [id, , flagList = '', , , , epoch, , ...ranges] = line.trim().split(' ')
    const flags = flagList.split(',')
    // A slot on the move is written '[slot->-node]' or '[slot-<-node]'.
    const owned = ranges.filter((range) => !range.startsWith('['))
    layout.moving ||= owned.length < ranges.length
    if (flags.includes('master') && (owned.length > 0 || !flags.includes('fail')))
      layout.primaries.push({ id, epoch: Number(epoch), slots: owned.join(' ') })
  }
  return layout
}

/** Undefined if this user may not ask. */
export async function layoutOf(node: Connection): Promise<Layout | undefined> {
  const reply = await ask(node, 'cluster', 'nodes')
  return reply ? parseLayout(reply) : undefined
}

/** The `serverId` that a new connection would have. Empty for a replica, and if this user may not ask. */
export async function identify(node: Connection): Promise<string> {
  const info = parseInfo(await ask(node, 'info', 'server', 'replication'))
  return info.role === 'slave' ? '' : serverIdOf(info, true)
}

function ask(node: Connection, ...args: string[]): Promise<string> {
  return (node.send({ args }) as Promise<string>).catch((error: unknown) => {
    if (error instanceof Refusal && !isPassing(error)) return ''
    throw node.unavailable()
  })
}
