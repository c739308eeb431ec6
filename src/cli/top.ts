import { checkChoice, invalid, show } from '../base/check.js'
import type { Clock, Timer } from '../base/clock.js'
import { deferred } from '../base/deferred.js'
import { HotlaneError } from '../base/errors.js'
import { type HotKey, inTurns, KINDS, MAX_HOT_KEYS } from '../hot/shared/protocol.js'
import { RedisHotStore } from '../hot/stores/redis/store.js'
import { MAX_KEYS } from '../hot/stores/store.js'
import { bar } from './chart.js'
import { type Command, EXIT, valueOf } from './command.js'
import { contextOf, openRedis } from './connect.js'
import { readNumber } from './quantity.js'
import { REDIS_FLAGS } from './store-flags.js'
import { isScreen, paint, Screen } from './terminal.js'
import { counted, figure, printable, shortened, visible } from './text.js'

const REFRESH_MS = 1000
const DEFAULT_LIMIT = 20
const BAR_WIDTH = 20
const MAX_NAME_WIDTH = 24
/** With less room than this for ids, the bars give way. */
const MIN_ID_WIDTH = 16

interface Ranking {
  engines: number
  keys: HotKey[]
}

export const top: Command = {
  summary: "Show the fleet's busiest keys, live in a terminal and once elsewhere",
  example: '--redis redis://localhost:6379 --prefix shop:',
  flags: {
    limit: { value: 'N', help: `how many keys (default: what fits the screen, or ${DEFAULT_LIMIT})` },
    kind: { value: 'KIND', help: `only one kind of key: ${KINDS.join(', ')}` },
    once: { help: 'print the ranking and end, also in a terminal' },
    ...REDIS_FLAGS,
  },
  async run(given) {
    const limit = given.has('limit') ? valueOf(given, 'limit', readLimit) : undefined
    const kind =
      given.has('kind') && valueOf(given, 'kind', (flag, text) => checkChoice(flag, text.toLowerCase(), KINDS))
    const context = contextOf(given)
    const redis = await openRedis(given, context)
    const store = new RedisHotStore(context.prefix, redis)
    const read = async (fitting: number): Promise<Ranking> => {
      const [engines, keys] = await Promise.all([store.engines(), store.top(MAX_KEYS)])
      return { engines, keys: inTurns(keys.filter((key) => !kind || key.kind === kind)).slice(0, limit ?? fitting) }
    }
    try {
      const first = await read(DEFAULT_LIMIT)
      if (given.has('once') || given.has('json') || !isScreen(process.stdout)) {
        return { text: describe(first, redis.name, Infinity).join('\n'), json: first, status: EXIT.ok }
      }
      await watch(context.clock, redis.name, first, read)
      return EXIT.ok
    } finally {
      redis.close()
    }
  },
}

/** Until the user quits. While the store is away it says so, in place of figures that are no longer true. */
async function watch(
  clock: Clock,
  place: string,
  first: Ranking,
  read: (rows: number) => Promise<Ranking>,
): Promise<void> {
  let shown: Ranking | HotlaneError = first
  let timer: Timer | undefined
  let open = true
  const ended = deferred()
  const render = (columns: number, rows: number): string[] => {
    const lines =
      shown instanceof HotlaneError
        ? [paint('yellow', 'No ranking; trying again.'), '', ...wrapped(printable(shown.message), columns)]
        : describe(shown, place, columns)
    return [...Array.from({ length: rows - 1 }, (_, row) => lines[row] ?? ''), paint('dim', 'q quits')]
  }
  const screen = new Screen(render, ended.resolve)
  const refresh = async (): Promise<void> => {
    shown = await read(screen.rows).catch((error: unknown) =>
      error instanceof HotlaneError ? error : Promise.reject(error),
    )
    if (!open) return
    screen.draw()
    timer = clock.after(REFRESH_MS, () => void refresh().catch(ended.reject))
  }
  try {
    screen.draw()
    refresh().catch(ended.reject)
    await ended.promise
  } finally {
    open = false
    timer?.cancel()
    screen.close()
  }
}

function describe({ engines, keys }: Ranking, place: string, columns: number): string[] {
  const heading = paint('bold', shortened(`Hot keys of ${counted(engines, 'engine')} at ${printable(place)}`, columns))
  if (keys.length > 0) return [heading, '', ...tabulate(keys, columns)]
  const reason =
    engines > 0
      ? 'No such key is in use.'
      : 'No engine is sharing. Give engines shareHotKeys: true, and check --prefix.'
  return [heading, '', ...wrapped(reason, columns)]
}

/** A bar compares a key with the busiest of its name. The id comes last, where its width cannot disturb a column. */
function tabulate(keys: HotKey[], columns: number): string[] {
  const live = columns < Infinity
  const rows = [
    ['per second', 'kind', 'name', 'id'],
    ...keys.map(({ perSecond, kind, name, id }) => [
      figure(perSecond),
      kind,
      shortened(visible(name), live ? MAX_NAME_WIDTH : Infinity),
      visible(id),
    ]),
  ]
  const widths = [0, 1, 2].map((column) => Math.max(...rows.map((row) => row[column].length)))
  const room = columns - widths.reduce((sum, width) => sum + width + 2, 0)
  const barWidth = Math.max(0, Math.min(room - MIN_ID_WIDTH - 2, BAR_WIDTH))
  const shareOf = ({ kind, name, perSecond }: HotKey): number =>
    perSecond / keys.find((key) => key.kind === kind && key.name === name)!.perSecond
  return rows.map(([rate, kind, name, id], row) => {
    const share = row === 0 ? 0 : shareOf(keys[row - 1])
    const gauge = barWidth > 0 ? `${bar(share, barWidth)}  ` : ''
    const start = `${rate.padStart(widths[0])}  `
    const rest = shortened(
      `${kind.padEnd(widths[1])}  ${name.padEnd(widths[2])}  ${id}`,
      columns - start.length - gauge.length,
    )
    return row === 0 ? paint('dim', start + gauge + rest) : start + paint('cyan', gauge) + rest
  })
}

function wrapped(text: string, columns: number): string[] {
  return text.length <= columns ? [text] : text.match(new RegExp(`\\S.{0,${columns - 1}}(?= |$)|\\S{${columns}}`, 'g'))!
}

function readLimit(flag: string, typed: string): number {
  const limit = readNumber(flag, typed)
  if (Number.isInteger(limit) && limit >= 1 && limit <= MAX_HOT_KEYS) return limit
  throw invalid(flag, `expected a whole number from 1 to ${MAX_HOT_KEYS}, got ${show(typed)}`)
}
