// Opens a table: checks its name and its version, and brings it up to date.
import * as Effect from "effect/Effect"
import * as SqlClient from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import type { BrokerError } from "../../BrokerError.ts"
import { MigrationError } from "../../sql/MigrationError.ts"
import { checked } from "../options.ts"
import { type Database, ownTransaction } from "./database.ts"
import { explain } from "./errors.ts"
import { type Component, migrationsOf } from "./migrations.ts"
import { namesOf } from "./names.ts"

/** Where a table is, and who creates it. */
export interface TableOptions {
  /** `table` or `schema.table`, in its exact letter case. Default: `effect_rabbitmq_outbox` or `effect_rabbitmq_inbox`. */
  readonly table?: string | undefined
  /** False only checks the tables, for those who run the SQL of the manual themselves. Default: true. */
  readonly migrate?: boolean | undefined
}

/** "effectmq" in ASCII. One lock for all tables, since two spellings can name the same one. Every release takes it. */
const LOCK = "SELECT 1 FROM pg_advisory_xact_lock(x'6566666563746d71'::bigint)"

// Reading pg_class makes the session catch up with tables that were created while it waited for the lock.
const exists = ({ sql }: Database, table: string): Effect.Effect<boolean, SqlError> =>
  Effect.map(
    sql.unsafe("SELECT 1 FROM pg_catalog.pg_class WHERE oid = to_regclass($1)", [table]).unprepared,
    (rows) => rows.length > 0
  )

const migrate = Effect.fnUntraced(function* (database: Database, component: Component, allowed: boolean) {
  const { names, sql } = database
  const refuse = (reason: MigrationError["reason"], problem: string): MigrationError =>
    new MigrationError({ reason, table: names.label, message: `The ${component} table "${names.label}" ${problem}` })
  const migrations = migrationsOf(component, names)
  const versions = names.beside("migrations")

  yield* sql.unsafe(LOCK)
  const [last] = (yield* exists(database, versions))
    ? yield* sql.unsafe<{ version: number; component: string }>(
        `SELECT version, component FROM ${versions} ORDER BY version DESC LIMIT 1`
      )
    : []
  const version = last?.version ?? 0
  const present = yield* exists(database, names.table)

  if (last === undefined ? present : last.component !== component) {
    return yield* refuse("NameTaken", "exists, and is something else. Choose another name with the option table")
  }
  if (version > migrations.length) {
    const known = `this release knows only up to ${migrations.length}`
    return yield* refuse("TooNew", `is at version ${version}, and ${known}. Upgrade effect-rabbitmq`)
  }
  if (version > 0 && !present) {
    return yield* refuse(
      "Missing",
      `is gone, though ${versions} is there. Restore it, or drop the tables beside it too`
    )
  }
  if (version < migrations.length && !allowed) {
    return yield* refuse("TooOld", `is at version ${version} of ${migrations.length}. Run the SQL of the manual`)
  }
  for (const statement of migrations.slice(version).flat()) {
    yield* Effect.mapError(sql.unsafe(statement).unprepared, (cause) => {
      const message = `Could not migrate the ${component} table "${names.label}": ${explain(cause)}`
      return new MigrationError({ reason: "Failed", table: names.label, message, cause })
    })
  }
})

export type OpenError = BrokerError | MigrationError | SqlError

export const open: (
  component: Component,
  options: TableOptions
) => Effect.Effect<Database, OpenError, SqlClient.SqlClient> = Effect.fnUntraced(function* (component, options) {
  const names = yield* checked(() => namesOf(options.table ?? `effect_rabbitmq_${component}`))
  const database = { sql: (yield* SqlClient.SqlClient).withoutTransforms(), names }
  yield* ownTransaction(database, migrate(database, component, options.migrate ?? true))
  return database
})
