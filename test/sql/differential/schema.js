// Draws a table as applications have them: a key, a layout, two totals, and rules that refuse or alter what is written.

export const COLUMNS = ['a', 'b']
/** Rules allow the totals from 0 to this. Rows start within that range. */
const MOST = 25
/** A batch of this many rows takes another path through the writer. */
const MANY_ROWS = 110

const uuidOf = (n) => `abcdef00-0000-4000-8000-${String(n).padStart(12, '0')}`
const text = (type, more) => ({ type, idOf: (n) => `k${n}`, ...more })
const CASELESS = { respell: (id) => id.toUpperCase() }
/** Rows 2n and 2n + 1 differ only in case. */
const CASED = { idOf: (n) => `${n % 2 ? 'K' : 'k'}${n >> 1}` }
const INTEGER = { idOf: String, respell: (id) => `00${id}` }
const UUID = { idOf: uuidOf, ...CASELESS }

/** `respell` gives another id of the same row. `write` and `read` convert between an id and its column. */
const KEYS = {
  postgres: [
    { type: 'integer', ...INTEGER },
    { type: 'bigint', ...INTEGER },
    { type: 'uuid', ...UUID },
    text('text', CASED),
    text('varchar(20)'),
    text('text COLLATE ops.caseless', CASELESS),
  ],
  mysql: [
    { type: 'integer', ...INTEGER },
    { type: 'bigint unsigned', ...INTEGER },
    { type: 'char(36)', ...UUID },
    {
      type: 'binary(16)',
      ...UUID,
      write: (id) => `x'${id.replaceAll('-', '')}'`,
      read: `concat('${uuidOf(0).slice(0, -12)}', right(hex(id), 12))`,
    },
    text('varchar(20) COLLATE utf8mb4_bin', CASED),
    text('varchar(20) COLLATE utf8mb4_general_ci', CASELESS),
    text('varchar(20) CHARACTER SET latin1', CASELESS),
  ],
}

const TYPES = {
  postgres: ['bigint', 'integer', 'smallint', 'numeric(2, 0)', 'numeric'],
  mysql: ['bigint', 'smallint', 'tinyint', 'integer unsigned', 'bigint unsigned', 'decimal(2, 0)'],
}
const DEFAULTS = ['', 'NOT NULL DEFAULT 0', 'NOT NULL DEFAULT 7', 'DEFAULT 3']

const plain = (keys, more) => (t, columns) => ({ ddl: [`CREATE TABLE ${t} (${columns}${keys})`], ...more })
/** The other tenant has a row for some of the same ids. */
const SHARED = { others: true }
const AMBIGUOUS = { ...SHARED, unusable: true }
const view = (condition, more) => (t, columns) => ({
  ddl: [
    `CREATE TABLE ${t} (${columns}, PRIMARY KEY (tenant, id))`,
    `CREATE VIEW ${t}_view AS SELECT id, a, b FROM ${t} WHERE ${condition}`,
  ],
  counted: `${t}_view`,
  noInserts: true,
  ...SHARED,
  ...more,
})

const BOTH_LAYOUTS = {
  'primary key': plain(', PRIMARY KEY (id)', { simple: true }),
  'unique index': plain(', UNIQUE (id)', { simple: true }),
  'unique and composite indexes': plain(', PRIMARY KEY (tenant, id), UNIQUE (id)', { simple: true }),
  'key of tenant and id': plain(', PRIMARY KEY (tenant, id)', AMBIGUOUS),
  'key of id and tenant': plain(', UNIQUE (id, tenant)', AMBIGUOUS),
}

/** hotlane must refuse a layout that is `unusable`, and `missing: 'insert'` for one that has `noInserts`. */
const LAYOUTS = {
  postgres: {
    ...BOTH_LAYOUTS,
    'deferred unique index': plain(', UNIQUE (id) INCLUDE (note) DEFERRABLE INITIALLY DEFERRED'),
    'partial index': (t, columns) => ({
      ddl: [`CREATE TABLE ${t} (${columns})`, `CREATE UNIQUE INDEX ON ${t} (id) WHERE tenant = 1`],
      ...AMBIGUOUS,
    }),
    'view of one tenant': view('tenant = 1'),
    'view of all tenants': view('true'),
    inheritance: (t, columns) => ({
      ddl: [`CREATE TABLE ${t} (${columns}, PRIMARY KEY (id))`, `CREATE TABLE ${t}_child () INHERITS (${t})`],
      child: `${t}_child`,
      ...SHARED,
    }),
    partitions: (t, columns) => ({
      ddl: [
        `CREATE TABLE ${t} (${columns}, PRIMARY KEY (id)) PARTITION BY HASH (id)`,
        ...[0, 1].map((n) => `CREATE TABLE ${t}_${n} PARTITION OF ${t} FOR VALUES WITH (MODULUS 2, REMAINDER ${n})`),
      ],
    }),
  },
  mysql: {
    ...BOTH_LAYOUTS,
    'plain index': plain(', INDEX (id)', AMBIGUOUS),
    view: view('tenant = 1', { unusable: true }),
    partitions: (t, columns) => ({
      ddl: [`CREATE TABLE ${t} (${columns}, PRIMARY KEY (id)) PARTITION BY KEY (id) PARTITIONS 2`],
    }),
  },
}

const check = (condition) => (on) => [`ALTER TABLE ${on.t} ADD CHECK (${condition(on.column)})`]
const changeOf = (column) => `COALESCE(NEW.${column}, 0) - COALESCE(OLD.${column}, 0)`

/** Each returns its statements, or nothing if it does not suit the table. */
const BOTH_RULES = {
  'CHECK of a floor': check((column) => `${column} >= 0`),
  'CHECK of a ceiling': check((column) => `${column} <= ${MOST}`),
  'foreign key from the total': ({ t, column, layout, types, isPostgres }) =>
    layout.simple && [
      `CREATE TABLE ${t}_levels (level ${types[column]} PRIMARY KEY)`,
      `INSERT INTO ${t}_levels VALUES ${Array.from({ length: MOST + 1 }, (_, n) => `(${n})`).join()}`,
      `ALTER TABLE ${t} ADD FOREIGN KEY (${column}) REFERENCES ${t}_levels (level)${isPostgres ? ' INITIALLY DEFERRED' : ''}`,
    ],
  // Only one of the ids that have no row may get one.
  'foreign key from the id': ({ t, layout, key, absent }) =>
    layout.simple && [
      `CREATE TABLE ${t}_owners (id ${key.type} PRIMARY KEY)`,
      `INSERT INTO ${t}_owners SELECT id FROM ${t}`,
      `INSERT INTO ${t}_owners VALUES (${key.write(absent[0])})`,
      `ALTER TABLE ${t} ADD FOREIGN KEY (id) REFERENCES ${t}_owners (id)`,
    ],
  'trigger that clamps': ({ column, trigger, set }) =>
    ['INSERT', 'UPDATE'].flatMap((event) => trigger(`BEFORE ${event}`, `NEW.${column} < 0`, set(column, 0))),
  'trigger that skips': ({ column, trigger, set, isPostgres }) =>
    trigger('BEFORE UPDATE', `NEW.${column} > ${MOST}`, isPostgres ? 'RETURN NULL' : set(column, `OLD.${column}`)),
  'trigger that skips a row': ({ column, trigger, set, isPostgres, special }) =>
    trigger('BEFORE UPDATE', `NEW.id = ${special}`, isPostgres ? 'RETURN NULL' : set(column, `OLD.${column}`)),
  'trigger that raises': ({ column, trigger, raise }) => trigger('AFTER UPDATE', `NEW.${column} < 0`, raise),
  'trigger that raises for a row': ({ column, trigger, raise, special }) =>
    trigger('BEFORE UPDATE', `NEW.id = ${special} AND ${changeOf(column)} <> 0`, raise),
  'trigger that writes another table': ({ t, trigger }) => [
    `CREATE TABLE ${t}_sum (total bigint)`,
    `INSERT INTO ${t}_sum SELECT COALESCE(sum(a), 0) FROM ${t}`,
    ...trigger('AFTER INSERT', 'true', `UPDATE ${t}_sum SET total = total + COALESCE(NEW.a, 0)`),
    // The decimal keeps unsigned arithmetic from refusing a fall.
    ...trigger('AFTER UPDATE', 'true', `UPDATE ${t}_sum SET total = total + 0.0 + ${changeOf('a')}`),
  ],
}

const secured = (policies) => (on) => [
  `ALTER TABLE ${on.t} ENABLE ROW LEVEL SECURITY`,
  `CREATE POLICY open${on.place} ON ${on.t} USING (true)`,
  `CREATE POLICY closed${on.place} ON ${on.t} AS RESTRICTIVE ${policies(on)}`,
]

const RULES = {
  postgres: {
    ...BOTH_RULES,
    'policy that hides a row': secured(({ special }) => `USING (id <> ${special})`),
    'policy that closes a row': secured(({ special }) => `FOR UPDATE USING (id <> ${special})`),
    'policy with a check': secured(({ column }) => `USING (true) WITH CHECK (COALESCE(${column}, 0) <= ${MOST})`),
  },
  mysql: BOTH_RULES,
}

/** One row, the hub, also gets what every other row's `a` does. Any other rule would make the order of rows matter. */
const HUB = 'trigger that writes another row'
const hubRule = ({ t, trigger, special }) => {
  const add = (change) => `UPDATE ${t} SET a = a + ${change} WHERE id = ${special}`
  return [
    ...trigger('AFTER INSERT', 'true', add('NEW.a')),
    ...trigger('AFTER UPDATE', `NEW.id <> ${special}`, add(changeOf('a'))),
  ]
}

/** The statements name no schema, so they make the twin too. With `pinned`, triggers keep the search path that made them. */
export function drawSchema(chance, dialect, t, pinned) {
  const isPostgres = dialect === 'postgres'
  const hasHub = isPostgres && chance() < 0.06
  const key = { write: (id) => `'${id}'`, read: 'concat(id)', ...chance.pick(KEYS[dialect]) }
  const types = Object.fromEntries(COLUMNS.map((column) => [column, hasHub ? 'bigint' : chance.pick(TYPES[dialect])]))
  const defaults = Object.fromEntries(COLUMNS.map((column) => [column, hasHub ? DEFAULTS[1] : chance.pick(DEFAULTS)]))
  const inserts = Object.fromEntries(COLUMNS.map((column) => [column, chance() < 0.35]))
  const needsNote = chance() < 0.06
  const columns = [
    `id ${key.type} NOT NULL, tenant integer NOT NULL DEFAULT 1`,
    ...COLUMNS.map((column) => `${column} ${types[column]} ${defaults[column]}`),
    `note varchar(10) ${needsNote ? 'NOT NULL' : `DEFAULT 'new'`}`,
  ].join(', ')
  // A table that hotlane must refuse shows little else, so it is drawn a second time.
  const layouts = Object.keys(LAYOUTS[dialect])
  let layoutName = hasHub || chance() < 0.2 ? 'primary key' : chance.pick(layouts)
  if (LAYOUTS[dialect][layoutName](t, columns).unusable) layoutName = chance.pick(layouts)
  const layout = LAYOUTS[dialect][layoutName](t, columns)
  if (layout.noInserts && chance() < 0.9) for (const column of COLUMNS) inserts[column] = false

  const ids = Array.from({ length: chance() < 0.06 ? MANY_ROWS : chance.pick([5, 8, 14]) }, (_, n) => key.idOf(n + 1))
  const [present, absent] = [ids.slice(0, -2), ids.slice(-2)]
  const startOf = (column) => (!defaults[column].includes('NOT NULL') && chance() < 0.2 ? 'NULL' : chance.int(MOST))
  const insert = (table, some, tenant) =>
    `INSERT INTO ${table} VALUES ${some.map((id) => `(${key.write(id)}, ${tenant}, ${COLUMNS.map(startOf).join()}, 'old')`).join()}`
  const ddl = [...layout.ddl, insert(t, present.slice(1), 1), insert(layout.child ?? t, present.slice(0, 1), 1)]
  if (layout.others) ddl.push(insert(layout.child ?? t, present.slice(1, 3), 2))

  let triggers = 0
  function trigger(when, condition, action) {
    const [name, body] = [`${t}_trigger${triggers++}`, `IF ${condition} THEN ${action}; END IF`]
    if (!isPostgres) return [`CREATE TRIGGER ${name} ${when} ON ${t} FOR EACH ROW ${body}`]
    const path = pinned ? 'SET search_path FROM CURRENT' : ''
    return [
      `CREATE FUNCTION ${name}() RETURNS trigger LANGUAGE plpgsql ${path} AS $$ BEGIN ${body}; RETURN NEW; END $$`,
      ...[t, layout.child ?? []]
        .flat()
        .map((table) => `CREATE TRIGGER ${name} ${when} ON ${table} FOR EACH ROW EXECUTE FUNCTION ${name}()`),
    ]
  }
  const special = chance.pick(present.slice(0, 3))
  const tools = {
    t,
    key,
    types,
    layout,
    absent,
    isPostgres,
    trigger,
    special: key.write(special),
    set: (column, value) => (isPostgres ? `NEW.${column} := ${value}` : `SET NEW.${column} = ${value}`),
    raise: isPostgres ? `RAISE 'refused'` : `SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'refused'`,
  }
  const drawn = Array.from({ length: layout.unusable ? 0 : chance.int(4) }, () =>
    chance.pick(Object.keys(RULES[dialect])),
  )
  const rules = [...new Set(hasHub ? [HUB] : drawn)].filter((name, place) => {
    const statements = (RULES[dialect][name] ?? hubRule)({ ...tools, place, column: chance.pick(COLUMNS) })
    return statements && ddl.push(...statements)
  })

  // The catalog cannot show that a trigger will not fill a required column.
  const lacksValue = needsNote && !rules.includes('trigger that clamps')
  return {
    traits: [key.type, layoutName, ...rules],
    ddl,
    key,
    ids,
    present,
    inserts,
    /** The table that has all the rows, and the table or view that is counted into. */
    table: t,
    counted: layout.counted ?? t,
    /** What a new row has in a column that its INSERT leaves out. */
    defaultOf: (column) => Number(/\d+/.exec(defaults[column])?.[0] ?? 0),
    unusable: Boolean(layout.unusable || ((layout.noInserts || lacksValue) && Object.values(inserts).includes(true))),
    /** Whether a trigger can take less than it is given, which hotlane reports and does not keep. */
    alters: rules.some((name) => /clamps|skips/.test(name)),
    /** A table whose one value a trigger keeps equal to the sum of `a`. */
    sumTable: rules.includes('trigger that writes another table') ? `${t}_sum` : undefined,
    hub: hasHub ? special : undefined,
  }
}
