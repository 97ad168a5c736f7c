// The SQL names that follow from a table's name. They are always quoted, so a name is never read as SQL.
import * as Check from "../options.ts"

/** PostgreSQL silently cuts a longer name, which would make two of ours the same. */
const MAX_IDENTIFIER_BYTES = 63

/** Room for the longest suffix, and for those of later migrations. */
const MAX_TABLE_BYTES = MAX_IDENTIFIER_BYTES - 15

export interface Names {
  /** For messages and metric labels. */
  readonly label: string
  readonly table: string
  /** A table that belongs to this one, in the same schema. */
  beside(suffix: string): string
  /** An index takes the schema of its table, and may not name it. */
  index(suffix: string): string
}

const quote = (name: string): string => `"${name.replaceAll('"', '""')}"`

/** `input` is `table` or `schema.table`. */
export const namesOf = (input: string): Names => {
  const parts = Check.name("table", typeof input === "string" ? input.trim() : input)
    .split(".")
    .map((part) => Check.name("table", part.trim()))
  const [table = "", schema, ...more] = parts.toReversed()
  if (more.length > 0) throw Check.invalid("table", 'expected "table" or "schema.table"')
  if (Buffer.byteLength(table) > MAX_TABLE_BYTES || Buffer.byteLength(schema ?? "") > MAX_IDENTIFIER_BYTES) {
    throw Check.invalid("table", `expected at most ${MAX_TABLE_BYTES} bytes, and ${MAX_IDENTIFIER_BYTES} for a schema`)
  }
  const prefix = schema === undefined ? "" : `${quote(schema)}.`
  const index = (suffix: string): string => quote(`${table}_${suffix}`)
  return { label: parts.join("."), table: prefix + quote(table), beside: (suffix) => prefix + index(suffix), index }
}
