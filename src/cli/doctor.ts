import { invalid } from '../base/check.js'
import type { SqlTarget as SqlTotals } from '../counter/shared/definition.js'
import { type AnyMeterOptions, checkMeter } from '../counter/shared/meter-definition.js'
import { productOf } from '../redis/product.js'
import type { Target } from '../redis/shared/target.js'
import { checkName, checkTableName, type Target as SqlTarget } from '../sql/shared/target.js'
import { type Command, EXIT, type Flag, type Given, valueOf } from './command.js'
import { examineDatabase } from './examine-database.js'
import { type Examination, examine, type Role } from './examine.js'
import { diagnose, type Finding } from './findings.js'
import {
  databaseOf,
  MARKER_FLAG,
  markerTableOf,
  prefixOf,
  REDIS_FLAGS,
  serverOf,
  SQL_FLAGS,
  storeOf,
  timeoutOf,
} from './store-flags.js'
import { counted, printable, table } from './text.js'

interface Server {
  role: Role | 'database'
  address: string
  reachable: boolean
  version: string | null
  skewMs: number | null
}

interface Report {
  servers: Server[]
  findings: Finding[]
  /** What was not checked, and why. */
  skipped: string[]
}

const DATABASE_FLAGS: Record<string, Flag> = {
  ...SQL_FLAGS,
  table: { value: 'NAME', help: "a counter's sql.table" },
  column: { value: 'NAME', help: 'its sql.column, once for each counter in that table', repeatable: true },
  'id-column': { value: 'NAME', help: 'its sql.id (default id)' },
  insert: { help: "its sql.missing is 'insert'" },
  meter: { value: 'JSON', help: "a meter's options, once for each meter", repeatable: true },
  ...MARKER_FLAG,
}

export const doctor: Command = {
  summary: 'Check that Redis, lock nodes and a database can keep what hotlane promises, without changing their data',
  example: '--redis redis://localhost:6379 --prefix shop: --table posts --column likes',
  flags: {
    ...REDIS_FLAGS,
    'lock-node': { value: 'URL', help: 'a Redlock node, once for each', repeatable: true },
    ...DATABASE_FLAGS,
    strict: { help: 'exit with 1 for warnings too' },
  },
  async run(given) {
    const [prefix, timeoutMs] = [prefixOf(given), timeoutOf(given)]
    const targets = [...targetsOf(given)]
    const [database, columns] = [databaseFor(given, targets.length > 0), [...columnsOf(given), ...metersOf(given)]]
    const reports = await Promise.all([
      reportOnRedis(targets, prefix, timeoutMs),
      ...(database ? [reportOnDatabase(database, columns, timeoutMs)] : []),
    ])
    const servers = reports.flatMap((report) => report.servers)
    const findings = reports.flatMap((report) => report.findings)
    findings.sort((a, b) => Number(b.severity === 'problem') - Number(a.severity === 'problem'))
    const skipped = reports.flatMap((report) => report.skipped)
    if (!targets.some(([role]) => role === 'store'))
      skipped.push('Redis as a store, since neither --redis nor REDIS_URL names one')
    if (!database) skipped.push('the database; if you count into SQL, give --sql, or --table with DATABASE_URL')
    const failed = findings.some(({ severity }) => severity === 'problem' || given.has('strict'))
    return {
      text: describe({ servers, findings, skipped }),
      json: { servers, findings, skipped },
      status: servers.some(({ reachable }) => !reachable) ? EXIT.unreachable : failed ? EXIT.findings : EXIT.ok,
    }
  },
}

/** The store, if there is one, and then the lock nodes. */
function* targetsOf(given: Given): Iterable<[Role, Target]> {
  const store = storeOf(given)
  if (store) yield ['store', store]
  for (const url of given.get('lock-node') ?? []) yield ['lock node', serverOf(given, '--lock-node', url)]
}

/** Most applications have a DATABASE_URL that hotlane never uses, so beside Redis it takes a flag to have it read. */
function databaseFor(given: Given, hasRedis: boolean): SqlTarget | undefined {
  const asked = Object.keys(DATABASE_FLAGS).some((flag) => given.has(flag))
  if (hasRedis && !asked) return undefined
  const target = databaseOf(given)
  if (target) return { ...target, markerTable: markerTableOf(given) }
  if (asked) throw invalid('--sql', 'name the database here, or in DATABASE_URL')
  throw invalid('--redis', 'name a server here, or in REDIS_URL; or a database in --sql or DATABASE_URL')
}

function columnsOf(given: Given): SqlTotals[] {
  if (!given.has('table')) {
    const stray = ['column', 'id-column', 'insert'].find((flag) => given.has(flag))
    if (stray) throw invalid(`--${stray}`, 'goes with --table')
    return []
  }
  if (!given.has('column')) throw invalid('--column', 'is required with --table')
  return given.get('column')!.map((column) => ({
    table: valueOf(given, 'table', checkTableName),
    column: checkName('--column', column),
    id: valueOf(given, 'id-column', checkName, 'id'),
    missing: given.has('insert') ? 'insert' : undefined,
  }))
}

function metersOf(given: Given): SqlTotals[] {
  return (given.get('meter') ?? []).map((text) => {
    let options: unknown
    try {
      options = JSON.parse(text)
    } catch {
      throw invalid(
        '--meter',
        `expected a meter's options as JSON, as in '{"table":"usage","key":["org_id"],"sum":["calls"]}'`,
      )
    }
    return checkMeter('meter', options as AnyMeterOptions).sql!
  })
}

async function reportOnRedis(targets: [Role, Target][], prefix: string, timeoutMs: number): Promise<Report> {
  const visits = targets.map(([role, target]) => examine(target, { role, prefix, timeoutMs }))
  const servers = (await Promise.all(visits)).flat()
  return { servers: servers.map(summarize), findings: diagnose(servers), skipped: servers.flatMap(withheldBy) }
}

function withheldBy({ address, failure, config, skewMs }: Examination): string[] {
  if (failure) return [`every check of ${address}, which was not reached`]
  return [
    ...(config.save === undefined ? [`the settings for persistence of ${address}, which refuses CONFIG GET`] : []),
    ...(skewMs === undefined ? [`the clock of ${address}, which refuses TIME`] : []),
  ]
}

function summarize(server: Examination): Server {
  const { role, address, failure, skewMs } = server
  return { role, address, reachable: !failure, version: productOf(server.info) ?? null, skewMs: skewMs ?? null }
}

async function reportOnDatabase(target: SqlTarget, columns: SqlTotals[], timeoutMs: number): Promise<Report> {
  const { product = null, verdicts } = await examineDatabase(target, columns, timeoutMs)
  // Two columns of one table can share a finding.
  const distinct = new Map(verdicts.map((verdict) => [verdict.finding, verdict]))
  return {
    servers: [{ role: 'database', address: target.place, reachable: product !== null, version: product, skewMs: null }],
    findings: Array.from(distinct.values(), (verdict) => ({ ...verdict, addresses: [target.place] })),
    skipped: product === null ? [`every check of ${target.place}, which was not reached`] : [],
  }
}

function describe({ servers, findings, skipped }: Report): string {
  const state = ({ reachable, version }: Server): string => (reachable ? (version ?? 'reached') : 'not reached')
  const paragraphs = findings.map(({ severity, check, addresses, finding, risk, remedy }) =>
    [
      `${severity.toUpperCase()} ${check}: ${addresses.join(', ')}`,
      `  Found    ${finding}`,
      `  At risk  ${risk}`,
      `  Remedy   ${remedy}`,
    ]
      .map(printable)
      .join('\n'),
  )
  const problems = findings.filter(({ severity }) => severity === 'problem').length
  const summary = `${counted(problems, 'problem')}, ${counted(findings.length - problems, 'warning')}.`
  return [
    table(servers.map((server) => [server.role, server.address, state(server)].map(printable))),
    ...paragraphs,
    [summary, ...skipped.map((what) => `Skipped ${printable(what)}.`)].join('\n'),
  ].join('\n\n')
}
