// What the doctor asks of a server. Nothing here writes.
import { messageOf } from '../errors.js'
import { placeOf, type Target } from '../input/target.js'
import { Connection, Refusal } from '../redis/connection.js'
import { type Endpoint, endpointOf, type Place } from '../redis/endpoint.js'
import { Script } from '../redis/script.js'
import { COMMANDS, type Part, sampleCall } from './rights.js'

export type Role = 'store' | 'lock node'

export interface Examination {
  role: Role
  /** Without credentials. */
  address: string
  /** Why it could not be examined, if so. */
  failure?: string
  /** The fields of INFO. Empty where the user may not run it. */
  info: Partial<Record<string, string>>
  /** Settings that INFO lacks. Empty where CONFIG is withheld, as managed services do. */
  config: Partial<Record<string, string>>
  /** What Redis answered to a script, if it refused. */
  scriptRefusal?: string
  /** The commands that each part of hotlane needs and this user may not run. */
  denied: Partial<Record<Part, string[]>>
  /** The server's clock less this machine's, as far as the round trip proves it. Undefined where TIME is withheld. */
  skewMs?: number
}

export interface Visit {
  role: Role
  prefix: string
  timeoutMs: number
}

const RIGHTS = new Script(new URL('lua/rights.lua', import.meta.url))
const CLOCK_SAMPLES = 3

/** Examines a target's one server, or each primary if it is a Cluster. */
export async function examine(target: Target, visit: Visit): Promise<Examination[]> {
  const endpoint = await endpointOf(target)
  const first = await examineServer(endpoint, endpoint.seeds?.[0], visit)
  if (first.primaries.length === 0 || visit.role !== 'store') return [first.examination]
  const cluster = target.kind === 'server' ? await endpointOf({ kind: 'cluster', seeds: [target.address] }) : endpoint
  const all = await Promise.all(first.primaries.map((place) => examineServer(cluster, place, visit)))
  return all.map(({ examination }) => examination)
}

async function examineServer(
  endpoint: Endpoint,
  place: Place | undefined,
  visit: Visit,
): Promise<{ examination: Examination; primaries: Place[] }> {
  const connection = await dial(endpoint, place, visit.timeoutMs)
  const examination: Examination = { role: visit.role, address: connection.name, info: {}, config: {}, denied: {} }
  try {
    examination.info = parseInfo((await ask<string>(connection, 'info')) ?? '')
    for (const name of ['appendfsync', 'save']) {
      examination.config[name] = (await ask<string[]>(connection, 'config', 'get', name))?.[1]
    }
    examination.skewMs = await measureSkew(connection)
    Object.assign(examination, await checkRights(connection, visit))
    return { examination, primaries: await primariesOf(connection, examination.info.cluster_enabled) }
  } catch (error) {
    return { examination: { ...examination, failure: messageOf(error) }, primaries: [] }
  } finally {
    connection.close()
  }
}

/** Resolves after the first attempt, whichever way it went. */
function dial(endpoint: Endpoint, place: Place | undefined, timeoutMs: number): Promise<Connection> {
  return new Promise((resolve) => {
    const options = (): ReturnType<Endpoint['options']> => endpoint.options(place)
    const connection: Connection = new Connection({
      options,
      cluster: true,
      timeoutMs,
      onChange: () => resolve(connection),
    })
  })
}

/** Undefined if the server refuses the command. */
async function ask<T>(connection: Connection, ...args: string[]): Promise<T | undefined> {
  try {
    return (await connection.send({ args })) as T
  } catch (error) {
    if (error instanceof Refusal) return undefined
    throw error
  }
}

function parseInfo(text: string): Record<string, string> {
  return Object.fromEntries([...text.matchAll(/^(\w+):(.*)$/gm)].map(([, name, value]) => [name, value]))
}

async function measureSkew(connection: Connection): Promise<number | undefined> {
  let [least, most] = [-Infinity, Infinity]
  for (let sample = 0; sample < CLOCK_SAMPLES; sample++) {
    const sentAt = Date.now()
    const time = await ask<[string, string]>(connection, 'time')
    if (!time) return undefined
    const serverMs = Number(time[0]) * 1000 + Math.floor(Number(time[1]) / 1000)
    least = Math.max(least, serverMs - Date.now())
    most = Math.min(most, serverMs - sentAt)
  }
  return least > 0 ? least : Math.min(most, 0)
}

async function checkRights(connection: Connection, { role, prefix }: Visit): Promise<Partial<Examination>> {
  const denied: Examination['denied'] = {}
  const parts: Part[] = role === 'store' ? ['engine', 'counters', 'cache', 'locks'] : ['engine', 'locks']
  for (const part of parts) {
    const calls = COMMANDS[part].map((command) => JSON.stringify(sampleCall(command, prefix)))
    const args = ['eval', RIGHTS.source, 0, ...calls]
    try {
      const verdicts = (await connection.send({ args })) as number[]
      denied[part] = COMMANDS[part].filter((_, index) => verdicts[index] === 0)
    } catch (error) {
      if (!(error instanceof Refusal)) throw error
      return { scriptRefusal: error.reply.split(', with args')[0] }
    }
  }
  return { denied }
}

async function primariesOf(connection: Connection, clusterEnabled: string | undefined): Promise<Place[]> {
  if (clusterEnabled !== '1') return []
  type Range = [first: number, last: number, primary: [host: string | null, port: number]]
  const ranges = (await connection.send({ args: ['cluster', 'slots'] })) as Range[]
  if (ranges.length === 0) throw new Error('it is a Cluster node, and no slot is assigned')
  // A node that announces no host means the one it was reached on.
  const ownHost = connection.name.replace(/:\d+$/, '')
  const places = ranges.map(([, , [host, port]]) => ({ host: host && host !== '?' ? host : ownHost, port }))
  return [...new Map(places.map((place) => [placeOf(place), place])).values()]
}
