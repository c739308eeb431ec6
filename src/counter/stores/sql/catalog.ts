import type { Clock } from '../../../base/clock.js'
import { HotlaneError } from '../../../base/errors.js'
import { isRefusal, type Link, Refusal } from '../../../sql/link.js'
import type { SqlTarget } from '../../shared/definition.js'
import { inspectColumn, inspectOwnTables, type Shape } from './inspect.js'
import { hasRefusedTable } from './refused-table.js'
import { ownTables, schemaOf } from './schema.js'

/** A migration that fails no statement, such as a new index, is noticed this late at most. */
const SHAPE_LIFETIME_MS = 30_000
/** So is a migration that adds the table of refused amounts. */
const ABSENCE_MS = 5000

/** What is known of the database's tables. It is found out when first needed, and again after a failure. */
export class Catalog {
  readonly #clock: Clock
  readonly #inspect: typeof inspectColumn
  #shapes = new WeakMap<SqlTarget, { shape: Shape; at: number }>()
  #hasOwnTables = false
  #refused = { exists: false, at: -Infinity }

  constructor(clock: Clock, inspect: typeof inspectColumn = inspectColumn) {
    this.#inspect = inspect
    this.#clock = clock
  }

  /** One that was looked up at `since` or later. */
  async shapeOf(link: Link, given: SqlTarget, since: number = this.#clock.now() - SHAPE_LIFETIME_MS): Promise<Shape> {
    const known = this.#shapes.get(given)
    if (known && known.at >= since) return known.shape
    this.#shapes.delete(given)
    const at = this.#clock.now()
    const shape = await this.#inspect(link, given)
    this.#shapes.set(given, { shape, at })
    return shape
  }

  /** Creates hotlane's own tables if they are missing. */
  async requireOwnTables(link: Link): Promise<void> {
    if (this.#hasOwnTables) return
    if (!(await inspectOwnTables(link))) await create(link)
    this.#hasOwnTables = true
  }

  /** Creates the table of refused amounts if it is missing and this user may. */
  async hasRefusedTable(link: Link): Promise<boolean> {
    const at = this.#clock.now()
    if (!this.#refused.exists && at - this.#refused.at > ABSENCE_MS)
      this.#refused = { exists: await hasRefusedTable(link, true), at }
    return this.#refused.exists
  }

  forget(): void {
    this.#refused = { exists: false, at: -Infinity }
    this.#shapes = new WeakMap()
    this.#hasOwnTables = false
  }
}

async function create(link: Link): Promise<void> {
  try {
    await link.query(schemaOf(link.dialect, link.target).join(';\n'))
  } catch (error) {
    if (!(error instanceof Refusal) || isRefusal(error, 'read-only', 'locked', 'conflict')) throw error
    // Another process may have been quicker.
    if (await inspectOwnTables(link)) return
    const { markers, events } = ownTables(link.dialect, link.target)
    const remedy = 'let this user create tables, or add what `hotlane schema` prints to a migration'
    throw new HotlaneError('STORE_REJECTED', `cannot create ${markers} and ${events}: ${error.reply}; ${remedy}`)
  }
}
