// What the doctor asks of a server. Nothing here writes.
import { systemClock } from '../base/clock.js'
import { messageOf } from '../base/errors.js'
import { Connection, Refusal } from '../redis/connection.js'
import { areDenied } from '../redis/denial.js'
import { type Endpoint, endpointOf, type Place } from '../redis/endpoint.js'
import { type Info, parseInfo, UPGRADE } from '../redis/product.js'
import { commandsOf, type Part, sampleCall } from '../redis/rights.js'
import type { Ignored } from '../redis/shared/foreign.js'
import { placeOf, type Target } from '../redis/shared/target.js'

export type Role = 'store' | 'lock node'

export interface Examination {
  role: Role
  /** Without credentials. */
  address: string
  /** Why it could not be examined, if so. */
  failure?: string
  /** The settings of its target that have no effect. */
  ignored?: Ignored[]
  /** The fields of INFO. Empty where the user may not run it. */
  info: Info
  /** What keeps it from running hotlane's scripts. It is examined no further then. */
  shortfall?: string
  /** Settings that INFO lacks. Empty where CONFIG is withheld, as managed services do. */
  config: Partial<Record<string, string>>
  /** What Redis answered to a script, if it refused. */
  scriptRefusal?: string
  /** The commands that each part of hotlane uses and this user may not run. */
  denied: Partial<Record<Part, string[]>>
  /** The server's clock less this machine's, as far as the round trip proves it. Undefined where TIME is withheld. */
  skewMs?: number
}

interface ExamineOptions {
  role: Role
  prefix: string
  timeoutMs: number
}

const CLOCK_SAMPLES = 3

/** Examines a target's one server, or each primary if it is a Cluster. */
export async function examine(target: Target, asked: ExamineOptions): Promise<Examination[]> {
  const endpoint = await endpointOf(target)
  const first = await examineServer(endpoint, endpoint.seeds?.[0], asked)
  if (first.primaries.length === 0 || asked.role !== 'store') return [first.examination]
  const cluster = target.kind === 'server' ? await endpointOf({ kind: 'cluster', seeds: [target.address] }) : endpoint
  const all = await Promise.all(first.primaries.map((place) => examineServer(cluster, place, asked)))
  return all.map(({ examination }) => examination)
}

async function examineServer(
  endpoint: Endpoint,
  place: Place | undefined,
  asked: ExamineOptions,
): Promise<{ examination: Examination; primaries: Place[] }> {
  const connection = await dial(endpoint, place, asked.timeoutMs)
  const examination: Examination = {
    role: asked.role,
    address: connection.name,
    ignored: endpoint.ignored,
    info: {},
    config: {},
    denied: {},
  }
  try {
    examination.info = parseInfo((await ask<string>(connection, 'info')) ?? '')
    for (const name of ['appendfsync', 'save']) {
      examination.config[name] = (await ask<string[]>(connection, 'config', 'get', name))?.[1]
    }
    examination.skewMs = await measureSkew(connection)
    const { cluster_enabled: enabled = endpoint.seeds && '1' } = examination.info
    const primaries = enabled === '0' ? [] : await primariesOf(connection)
    const parts: Part[] =
      asked.role === 'store'
        ? ['connection', 'counters', 'leaderboards', 'distinct counts', 'cache', 'locks', 'limiters']
        : ['connection', 'locks']
    if (enabled === '1' || primaries.length > 0) parts.push('cluster')
    Object.assign(examination, await checkRights(connection, parts, `${asked.prefix}hl:doctor`))
    return { examination, primaries }
  } catch (error) {
    const failure = messageOf(error)
    const [shortfall, rest] = failure.split(`; ${UPGRADE}`)
    return { examination: { ...examination, ...(rest === undefined ? { failure } : { shortfall }) }, primaries: [] }
  } finally {
    connection.close()
  }
}

/** Resolves after the first attempt, whichever way it went. */
export function dial(endpoint: Endpoint, place: Place | undefined, timeoutMs: number): Promise<Connection> {
  return new Promise((resolve) => {
    const options = (): ReturnType<Endpoint['options']> => endpoint.options(place)
    const connection: Connection = new Connection({
      clock: systemClock,
      options,
      cluster: true,
      timeoutMs,
      onChange: () => resolve(connection),
    })
  })
}

/** Undefined if the server refuses the command. */
export async function ask<T>(connection: Connection, ...args: string[]): Promise<T | undefined> {
  try {
    return (await connection.send({ args })) as T
  } catch (error) {
    if (error instanceof Refusal) return undefined
    throw error
  }
}

async function measureSkew(connection: Connection): Promise<number | undefined> {
  let [least, most] = [-Infinity, Infinity]
  for (let sample = 0; sample < CLOCK_SAMPLES; sample++) {
    const sentAt = systemClock.date()
    const time = await ask<[string, string]>(connection, 'time')
    if (!time) return undefined
    const serverMs = Number(time[0]) * 1000 + Math.floor(Number(time[1]) / 1000)
    least = Math.max(least, serverMs - systemClock.date())
    most = Math.min(most, serverMs - sentAt)
  }
  return least > 0 ? least : Math.min(most, 0)
}

async function checkRights(connection: Connection, parts: Part[], key: string): Promise<Partial<Examination>> {
  // SELECT is needed only outside database 0, and then the connection has proved it.
  const commands = [...new Set(parts.flatMap(commandsOf))].filter((command) => command !== 'select')
  const calls = commands.map((command) => sampleCall(command, key))
  const check = (keys: string[]): Promise<boolean[]> => areDenied((request) => connection.send(request), calls, keys)
  try {
    // With a key, as the engine sends scripts. But this one may be another node's, or outside the user's patterns.
    const verdicts = await check([key]).catch((error: unknown) => {
      if (error instanceof Refusal) return check([])
      throw error
    })
    const isDenied = (command: string): boolean => verdicts[commands.indexOf(command)]
    return { denied: Object.fromEntries(parts.map((part) => [part, commandsOf(part).filter(isDenied)])) }
  } catch (error) {
    if (!(error instanceof Refusal)) throw error
    return { scriptRefusal: error.reply.split(', with args')[0] }
  }
}

/** Empty if it is no Cluster node, or will not say. */
async function primariesOf(connection: Connection): Promise<Place[]> {
  type Range = [first: number, last: number, primary: [host: string | null, port: number]]
  const ranges = await ask<Range[]>(connection, 'cluster', 'slots')
  if (!ranges) return []
  if (ranges.length === 0) throw new Error('it is a Cluster node, and no slot is assigned')
  // A node that announces no host means the one it was reached on.
  const ownHost = connection.name.replace(/:\d+$/, '')
  const places = ranges.map(([, , [host, port]]) => ({ host: host && host !== '?' ? host : ownHost, port }))
  return [...new Map(places.map((place) => [placeOf(place), place])).values()]
}
