// The table as an application without hotlane would keep it: one statement for each click.

/** The classes of SQLSTATE in which a row refuses a value. MySQL has only numbers for a missing value and a failed CHECK. */
export const REFUSAL = /^(22|23|44|45|P0|42501|1364$|3819$)/

export class Twin {
  #session
  #schema

  constructor(session, schema) {
    this.#session = session
    this.#schema = schema
  }

  /** The values of the rows that have this id, as far as the application may see them. */
  async read(id, column) {
    const { counted, key } = this.#schema
    const rows = await this.#session.query(`SELECT ${column} AS value FROM ${counted} WHERE id = ${key.write(id)}`)
    return rows.map(({ value }) => (value === null ? null : Number(value)))
  }

  /**
   * Gives a row the value that `next` makes of what `read` has `found`. The outcome is 'taken', 'altered' by a trigger or passed over, or
   * 'refused'. An id of several rows is refused too, since its UPDATE would be the application's bug.
   */
  async write(id, column, found, next) {
    const { counted, key, inserts } = this.#schema
    const was = found[0] ?? 0
    const refused = { outcome: 'refused', was, value: was }
    if (found.length > 1 || (found.length === 0 && !inserts[column])) return refused
    const statement =
      found.length === 0
        ? `INSERT INTO ${counted} (id, ${column}) VALUES (${key.write(id)}, ${next(0)})`
        : `UPDATE ${counted} SET ${column} = ${next(was)} WHERE id = ${key.write(id)}`
    try {
      await this.#session.query(statement)
    } catch (error) {
      if ([error.code, error.sqlState, error.errno].some((code) => REFUSAL.test(code))) return refused
      throw error
    }
    const value = (await this.read(id, column))[0] ?? 0
    return { outcome: value === next(was) ? 'taken' : 'altered', was, value }
  }
}
