import { checkChoice, invalid, show } from '../base/check.js'
import { FORMAT, ownTables, schemaOf } from '../counter/stores/sql/schema.js'
import { type Dialect, DIALECTS } from '../sql/shared/target.js'
import { type Command, EXIT, type Given, valueOf } from './command.js'
import { databaseOf, MARKER_FLAG, markerTableOf } from './store-flags.js'
import { printable } from './text.js'

export const schema: Command = {
  summary: "Print the SQL that creates hotlane's own tables, for a migration. It connects to nothing",
  example: '--dialect postgres > migration.sql',
  flags: {
    dialect: { value: 'NAME', help: 'postgres, mysql or mariadb' },
    sql: { value: 'URL', help: 'take the dialect and the schema from this address (default: DATABASE_URL)' },
    ...MARKER_FLAG,
  },
  run(given) {
    const { dialect, ...where } = serverOf(given)
    const placement = { ...where, markerTable: markerTableOf(given) }
    const tables = Object.values(ownTables(dialect, placement))
    // In a statement it cannot be escaped, and a terminal would obey it.
    if (printable(tables[0]) !== tables[0]) throw invalid('table', `${show(tables[0])} holds a control character`)
    const statements = schemaOf(dialect, placement)
    const heading = `-- hotlane's tables, format ${FORMAT}. The application needs SELECT, INSERT, UPDATE and DELETE on each.`
    return {
      text: [heading, ...statements.map((statement) => `${statement};`)].join('\n\n'),
      json: { dialect, format: FORMAT, tables, statements },
      status: EXIT.ok,
    }
  },
}

function serverOf(given: Given): { dialect: Dialect; schema: string | undefined } {
  if (given.has('dialect')) {
    if (given.has('sql')) throw invalid('--dialect', 'cannot be combined with --sql, which has its own')
    return { dialect: valueOf(given, 'dialect', readDialect), schema: undefined }
  }
  const target = databaseOf(given)
  if (target?.kind !== 'server') throw invalid('--dialect', 'name one here, or a database in DATABASE_URL')
  return { dialect: target.dialect, schema: target.schema }
}

function readDialect(flag: string, text: string): Dialect {
  const name = text.trim().toLowerCase()
  // The text is not quoted: it may be an address with a password.
  if (!/^\w+$/.test(name)) throw invalid(flag, 'expected postgres, mysql or mariadb; an address goes in --sql')
  return checkChoice(flag, name.replace(/^postgresql$/, 'postgres').replace(/^mariadb$/, 'mysql'), DIALECTS)
}
