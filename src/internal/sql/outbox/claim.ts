// The relay's statements. A batch is one transaction: its rows are locked, published, and then removed. So a relay
// that dies gives its rows up with its connection, and there is no lease to wait out.
import * as Effect from "effect/Effect"
import type { SqlError } from "effect/sql/SqlError"
import type { Database } from "../database.ts"
import type { Horizon } from "./floor.ts"
import type { Columns } from "./row.ts"

/** Larger bodies are read once it is known how many fit the batch. */
const MAX_INLINE_BYTES = 16 * 1024
const MAX_BATCH_BYTES = 16 * 1024 * 1024

/** A driver limits the size of one row of a result: @effect/sql-pg to 16 MiB. */
const SLICE_BYTES = 4 * 1024 * 1024

export interface Row extends Columns {
  readonly id: string
  readonly kind: string
  readonly attempts: number
  readonly topology: string | null
}

type Claimed = Omit<Row, "body"> & { body: Uint8Array; readonly size: number }

/**
 * The destinations that have a row due. It steps through the index from one to the next, and from the newest end,
 * where no deleted rows pile up. It is planned anew each time, since the table swings between empty and huge.
 */
export const destinations = ({ names, sql }: Database): Effect.Effect<ReadonlyArray<string>, SqlError> => {
  const newest = (condition: string): string =>
    `(SELECT destination FROM ${names.table} WHERE set_aside_at IS NULL ${condition}
      ORDER BY destination DESC, not_before DESC, id DESC LIMIT 1)`
  return Effect.map(
    sql.unsafe<{ name: string }>(
      `WITH RECURSIVE found (name) AS (
         ${newest("")} UNION ALL SELECT ${newest("AND destination < found.name")} FROM found WHERE name IS NOT NULL
       )
       SELECT name FROM found WHERE ${newest("AND destination = found.name AND not_before <= now()")} IS NOT NULL`
    ).unprepared,
    (rows) => rows.map(({ name }) => name)
  )
}

/**
 * The first statement of a batch. The server ends it if the relay freezes or is cut off for `patience` milliseconds.
 * Statistics of a table like this are always stale, so the planner is left no choice but the indexes.
 */
export const begin = ({ sql }: Database, patience: number): Effect.Effect<Horizon, SqlError> =>
  Effect.map(
    sql.unsafe<{ own: string; oldest: string }>(
      `SELECT pg_current_xact_id()::text AS own, pg_snapshot_xmin(pg_current_snapshot())::text AS oldest,
         set_config('idle_in_transaction_session_timeout', $1, true), set_config('enable_seqscan', 'off', true),
         set_config('enable_sort', 'off', true), set_config('jit', 'off', true)`,
      [String(patience)]
    ),
    ([row]) => ({ own: BigInt(row?.own ?? 0), oldest: BigInt(row?.oldest ?? 0) })
  )

const readLargeBodies = Effect.fnUntraced(function* ({ names, sql }: Database, rows: ReadonlyArray<Claimed>) {
  const bodies = new Map(rows.map((row) => [row.id, (row.body = Buffer.allocUnsafe(row.size))]))
  const slices = yield* sql.unsafe<{ id: string; start: number; bytes: Uint8Array }>(
    `SELECT id::text, start, substring(body FROM start + 1 FOR ${SLICE_BYTES}) AS bytes
     FROM ${names.table}, generate_series(0, octet_length(body) - 1, ${SLICE_BYTES}) AS start
     WHERE id = ANY ($1::bigint[])`,
    [[...bodies.keys()]]
  )
  for (const { bytes, id, start } of slices) bodies.get(id)?.set(bytes, start)
})

export interface Claim {
  /** Those that were never put off come first, by id. */
  readonly rows: ReadonlyArray<Row>
  /** More rows were locked than fit in memory. Another batch would overtake them. */
  readonly cut: boolean
}

export const claim: (
  database: Database,
  destination: string,
  above: bigint,
  limit: number
) => Effect.Effect<Claim, SqlError> = Effect.fnUntraced(function* (database, destination, above, limit) {
  const locked = yield* database.sql.unsafe<Claimed>(
    `SELECT id::text, kind, attempts, topology, envelope::text, headers, octet_length(body) AS size,
       CASE WHEN octet_length(body) <= ${MAX_INLINE_BYTES} THEN body ELSE '' END AS body
     FROM ${database.names.table} AS outbox
     WHERE set_aside_at IS NULL AND destination = $1
       AND (not_before, outbox.id) > ('-infinity', $2::bigint) AND not_before <= now()
     ORDER BY not_before, outbox.id LIMIT $3 FOR UPDATE SKIP LOCKED`,
    [destination, String(above), limit]
  )
  let bytes = 0
  const rows = locked.filter(({ size }, index) => (bytes += size) <= MAX_BATCH_BYTES || index === 0)
  const large = rows.filter(({ size }) => size > MAX_INLINE_BYTES)
  if (large.length > 0) yield* readLargeBodies(database, large)
  return { rows, cut: rows.length < locked.length }
})

export const readTopology = ({ names, sql }: Database, hash: string): Effect.Effect<string | undefined, SqlError> =>
  Effect.map(
    sql.unsafe<{ topology: string }>(
      `SELECT topology::text FROM ${names.beside("topologies")} WHERE hash = $1 LIMIT 1`,
      [hash]
    ),
    ([row]) => row?.topology
  )

export const remove = ({ names, sql }: Database, ids: ReadonlyArray<string>): Effect.Effect<unknown, SqlError> =>
  ids.length === 0 ? Effect.void : sql.unsafe(`DELETE FROM ${names.table} WHERE id = ANY ($1::bigint[])`, [ids])

export interface Failed {
  readonly id: string
  readonly error: string
  /** Milliseconds until the next attempt. There is none for a row that is set aside. */
  readonly wait: number | undefined
}

export const recordFailures = (
  { names, sql }: Database,
  failed: ReadonlyArray<Failed>
): Effect.Effect<unknown, SqlError> =>
  failed.length === 0
    ? Effect.void
    : sql.unsafe(
        `UPDATE ${names.table} AS outbox SET attempts = attempts + 1, error = failed.error,
           not_before = clock_timestamp() + coalesce(wait, 0) * interval '1 millisecond',
           set_aside_at = CASE WHEN wait IS NULL THEN clock_timestamp() END
         FROM unnest($1::bigint[], $2::text[], $3::integer[]) AS failed (id, error, wait)
         WHERE outbox.id = failed.id AND outbox.id = ANY ($1::bigint[])`,
        [failed.map(({ id }) => id), failed.map(({ error }) => error), failed.map(({ wait }) => wait ?? null)]
      )
