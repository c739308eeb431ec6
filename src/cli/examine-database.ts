// What the doctor asks of a database: the checks of `ready()`, and then the warnings. Nothing here writes.
import { show } from '../base/check.js'
import { systemClock } from '../base/clock.js'
import { hasCode, HotlaneError, messageOf } from '../base/errors.js'
import type { SqlTarget } from '../counter/shared/definition.js'
import { namesOf } from '../counter/stores/sql/fitness.js'
import { factsOf, inspectColumn, inspectOwnTables, type Shape, syntaxOf } from '../counter/stores/sql/inspect.js'
import { rangeWarningsOf, type Warning, warningsOf } from '../counter/stores/sql/warnings.js'
import { Link } from '../sql/link.js'
import type { Target } from '../sql/shared/target.js'
import type { Verdict } from './findings.js'

interface DatabaseExamination {
  /** Such as 'PostgreSQL 15.4'. Undefined if it could not be examined. */
  product: string | undefined
  verdicts: Verdict[]
}

const EVERY_COUNTER = 'every counter in SQL: counts wait in memory, and ready() rejects'
const MEND = 'correct the name, or mend the database; waiting counts then arrive'
const NO_COLUMN: Verdict = {
  severity: 'warning',
  check: 'column',
  finding: "no counter's column was named, so none was checked",
  risk: 'a wrong name, type or right shows only at ready()',
  remedy: 'give --table and --column, or --meter',
}

export async function examineDatabase(
  target: Target,
  columns: SqlTarget[],
  timeoutMs: number,
): Promise<DatabaseExamination> {
  let link: Link | undefined
  try {
    link = await Link.connect(target, { clock: systemClock, timeoutMs })
    const verdicts: Verdict[] = []
    for await (const verdict of verdictsOn(link, columns)) verdicts.push(verdict)
    return { product: productOf(link), verdicts }
  } catch (error) {
    if (!(error instanceof HotlaneError)) throw error
    const remedy = 'check the address, the credentials and TLS, and that the driver is installed'
    return { product: undefined, verdicts: [problem('connection', error, EVERY_COUNTER, remedy)] }
  } finally {
    link?.close()
  }
}

async function* verdictsOn(link: Link, columns: SqlTarget[]): AsyncIterable<Verdict> {
  try {
    syntaxOf(link)
  } catch (error) {
    return yield problem('version', error, EVERY_COUNTER, 'upgrade the server')
  }
  try {
    await requireOwnTables(link)
  } catch (error) {
    const refusal = refusalIn(error)
    // Only a server that takes no writes both answers and loses its link.
    if (!link.open) return yield problem('replication', refusal, EVERY_COUNTER, 'name the primary')
    const remedy = 'run what `hotlane schema` prints, and grant SELECT, INSERT, UPDATE and DELETE on each table'
    yield problem('own tables', refusal, EVERY_COUNTER, remedy)
  }
  if (columns.length === 0) yield NO_COLUMN
  const shapes: Shape[] = []
  for (const given of columns) {
    try {
      shapes.push(await inspectColumn(link, given))
    } catch (error) {
      const risk = `the counts for ${show(given.table)} wait in memory, and ready() rejects`
      yield problem('column', refusalIn(error), risk, MEND)
      if (!link.open) return
    }
  }
  // Ranges come last, since a scan that takes too long ends the link.
  const warnings = shapes.flatMap((shape) => [...warningsOf(shape)])
  for (const shape of shapes) warnings.push(...(await rangeWarningsOf(link, shape).catch(unread(shape))))
  for (const warning of warnings) yield { severity: 'warning', ...warning }
}

/** Tables that are absent will do if the engine could create them. */
async function requireOwnTables(link: Link): Promise<void> {
  const { markerTable } = link.target
  if ((await inspectOwnTables(link)) || (await factsOf(link).mayCreate(link, markerTable))) return
  const tables = `${show(markerTable)} or ${show(`${markerTable}_events`)}`
  throw new HotlaneError('STORE_REJECTED', `this user cannot see the table ${tables}, and cannot create it`)
}

function unread({ given }: Shape): (error: unknown) => Warning[] {
  return (error) => [
    {
      check: 'range',
      finding: `the greatest value in ${namesOf(given).values.map(show).join(', ')} of ${show(given.table)} is unknown: ${messageOf(error)}`,
      risk: 'the column may be near its end',
      remedy: 'try again, or raise --timeout, since this reads the whole column',
    },
  ]
}

/** Any other error says nothing about the database, and ends its examination. */
function refusalIn(error: unknown): unknown {
  if (hasCode(error, 'STORE_REJECTED')) return error
  throw error
}

function problem(check: Verdict['check'], error: unknown, risk: string, remedy: string): Verdict {
  return { severity: 'problem', check, finding: messageOf(error), risk, remedy }
}

function productOf({ dialect, version }: Link): string {
  const name = dialect === 'postgres' ? 'PostgreSQL' : version.includes('MariaDB') ? 'MariaDB' : 'MySQL'
  return `${name} ${version.split(/[ -]/)[0]}`
}
