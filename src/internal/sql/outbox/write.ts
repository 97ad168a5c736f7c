// Writes messages as rows, in the caller's transaction. It needs no Broker.
import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type { SqlError } from "effect/sql/SqlError"
import * as Tracer from "effect/Tracer"
import * as Correlation from "../../../Correlation.ts"
import type * as Publisher from "../../../Publisher.ts"
import { PublishError } from "../../../PublishError.ts"
import type { OptionsFor } from "../../publish/bulk.ts"
import { type Ambient, encode, prepare } from "../../publish/prepare.ts"
import { destinationOf, unencodable } from "../../publish/sender.ts"
import type { Watch } from "../../runtime/watch.ts"
import * as Tracing from "../../telemetry/tracing.ts"
import { type Database, otherClient } from "../database.ts"
import { type Columns, toColumns, type TopologyRow, toTopologyRow } from "./row.ts"

export interface OutboxTable extends Database {
  /** Changes when this process has committed rows, so that a relay in it need not wait for its next poll. */
  readonly written: Watch
}

interface NewRow extends Columns {
  readonly messageId: string
  readonly topology: TopologyRow | undefined
}

const MAX_ROWS_PER_INSERT = 2000
const MAX_BYTES_PER_INSERT = 8 * 1024 * 1024

const ambientOf = (context: Context.Context<never>): Ambient => {
  const span = Context.getOrUndefined(context, Tracer.ParentSpan)
  const traceparent = span && Tracing.toTraceparent(span)
  return {
    now: Context.get(context, Clock.Clock).currentTimeMillisUnsafe(),
    correlationId: Context.get(context, Correlation.Current),
    // Where tracing is switched off, a span has no real ids.
    traceparent: Tracing.fromTraceparent(traceparent) && traceparent
  }
}

// The topology goes with every statement and is stored only if it is absent. Remembering that it was stored would
// be wrong after a rollback, a restore or a failover.
const insert = (
  { names, sql }: Database,
  target: { readonly _tag: "WorkQueue" | "Exchange"; readonly name: string },
  rows: ReadonlyArray<NewRow>
): Effect.Effect<unknown, SqlError> => {
  const topologies = [...new Set(rows.flatMap((row) => row.topology ?? []))]
  return sql.unsafe(
    `WITH topologies AS (
       INSERT INTO ${names.beside("topologies")} (hash, topology)
       SELECT hash, topology::json FROM unnest($1::text[], $2::text[]) AS used (hash, topology)
       WHERE NOT EXISTS (SELECT FROM ${names.beside("topologies")} AS stored WHERE stored.hash = used.hash)
     )
     INSERT INTO ${names.table} (destination, kind, topology, envelope, headers, body)
     SELECT $3::text, $4::text, topology, envelope::json, headers, body
     FROM unnest($5::text[], $6::text[], $7::bytea[], $8::bytea[]) WITH ORDINALITY
       AS written (topology, envelope, headers, body, position)
     ORDER BY position`,
    [
      topologies.map(({ hash }) => hash),
      topologies.map(({ topology }) => topology),
      destinationOf(target),
      target._tag === "WorkQueue" ? "queue" : "exchange",
      rows.map((row) => row.topology?.hash ?? null),
      rows.map((row) => row.envelope),
      rows.map((row) => row.headers),
      rows.map((row) => row.body)
    ]
  )
}

const chunksOf = (rows: ReadonlyArray<NewRow>): Array<Array<NewRow>> => {
  const chunks: Array<Array<NewRow>> = []
  let chunk: Array<NewRow> | undefined
  let bytes = 0
  for (const row of rows) {
    if (chunk === undefined || chunk.length === MAX_ROWS_PER_INSERT || bytes >= MAX_BYTES_PER_INSERT) {
      chunks.push((chunk = []))
      bytes = 0
    }
    chunk.push(row)
    bytes += row.body.length + row.headers.length
  }
  return chunks
}

/** Gives the message ids. Writes all the values or none. */
export const write: <A, R>(
  table: OutboxTable,
  target: Publisher.Target<A, R>,
  values: Iterable<A>,
  options: OptionsFor<A>
) => Effect.Effect<Array<string>, PublishError | SqlError, R> = Effect.fnUntraced(function* <A, R>(
  table: OutboxTable,
  target: Publisher.Target<A, R>,
  values: Iterable<A>,
  options: OptionsFor<A>
) {
  const { sql } = table
  const context = yield* Effect.context<never>()
  const inTransaction = (client: Database["sql"] | undefined): boolean =>
    client !== undefined && Context.getOrUndefined(context, client.transactionService) !== undefined
  if (inTransaction(otherClient(table, context)) && !inTransaction(sql)) {
    const problem = "This transaction is on another SqlClient than Outbox.layer was given, so its rollback would"
    return yield* Effect.die(new Error(`${problem} not take the message back. Provide one client to both`))
  }

  const ambient = ambientOf(context)
  const rows: Array<NewRow> = []
  for (const value of values) {
    const own = typeof options === "function" ? options(value, rows.length) : options
    const body = yield* Effect.exit(encode(target, value))
    try {
      if (Exit.isFailure(body)) throw Cause.squash(body.cause)
      const { message, messageId, topology } = prepare(target, value, body.value, own, ambient)
      rows.push({ ...toColumns(message), messageId, topology: topology && toTopologyRow(topology) })
    } catch (cause) {
      return yield* new PublishError({ destination: destinationOf(target), reason: unencodable(cause) })
    }
  }

  const chunks = chunksOf(rows)
  const inserts = Effect.forEach(chunks, (chunk) => insert(table, target, chunk), { discard: true })
  yield* chunks.length > 1 ? sql.withTransaction(inserts) : inserts
  yield* sql.afterCommit(Effect.sync(() => table.written.changed()))
  return rows.map((row) => row.messageId)
})
