// Deletes the records that are older than the retention, by the database's clock.
import * as Effect from "effect/Effect"
import { type Database, ownTransaction, SCAN_MILLIS, within } from "../database.ts"
import { explain } from "../errors.ts"

/** Short transactions, since a duplicate of a record that is being deleted waits for them. */
const ROWS_PER_DELETE = 5000

const MAX_PAUSE_MILLIS = 60_000
const MIN_PAUSE_MILLIS = 1000

export const pruneForever = (database: Database, retention: number): Effect.Effect<never> => {
  const { names, sql } = database
  const some = sql.unsafe<{ count: number }>(
    `WITH deleted AS (
       DELETE FROM ${names.table} WHERE ctid = ANY (ARRAY(
         SELECT ctid FROM ${names.table} WHERE handled_at < now() - $1::float8 * interval '1 millisecond'
         ORDER BY handled_at LIMIT ${ROWS_PER_DELETE} FOR UPDATE SKIP LOCKED
       )) RETURNING 1
     )
     SELECT count(*)::integer AS count FROM deleted`,
    [retention]
  ).unprepared
  return within(SCAN_MILLIS, ownTransaction(database, some)).pipe(
    Effect.repeat({ while: ([row]) => row?.count === ROWS_PER_DELETE }),
    Effect.catchCause((cause) => Effect.logWarning(`Could not prune the inbox "${names.label}": ${explain(cause)}`)),
    Effect.andThen(Effect.sleep(Math.max(MIN_PAUSE_MILLIS, Math.min(retention, MAX_PAUSE_MILLIS)))),
    Effect.forever,
    Effect.withTracerEnabled(false)
  )
}
