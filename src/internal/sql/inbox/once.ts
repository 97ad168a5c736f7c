// Runs a handler in the transaction that records its message.
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { isSqlError, type SqlError } from "effect/sql/SqlError"
import { type Failure, Permanent, Transient } from "../../../Failure.ts"
import { PublishError } from "../../../PublishError.ts"
import * as Metrics from "../../telemetry/metrics.ts"
import { type Database, detached, otherClient } from "../database.ts"
import { blamesTheData, explain } from "../errors.ts"

export type HandlerError = Failure | SqlError | PublishError

export const classify = (cause: SqlError): Permanent | Transient =>
  new (blamesTheData(cause) ? Permanent : Transient)({ cause, message: explain(cause) })

const toFailure = (cause: HandlerError): Failure => {
  if (isSqlError(cause)) return classify(cause)
  return cause instanceof PublishError ? new (cause.isRetryable ? Transient : Permanent)({ cause }) : cause
}

const swallowed = (cause?: SqlError): Transient =>
  new Transient({
    message:
      "The handler succeeded, but its transaction had ended, so nothing is committed. To go on after an SQL error, " +
      `run the statement in a nested withTransaction${cause === undefined ? "" : `: ${explain(cause)}`}`,
    cause
  })

class NotRecorded extends Transient {}

/** Above READ COMMITTED, the worker that waited cannot see the other's record. A new transaction can. */
const lostTheRace = (error: unknown): boolean =>
  error instanceof NotRecorded && isSqlError(error.cause) && error.cause.reason._tag === "SerializationError"

const record = Effect.fnUntraced(function* <R>(
  { names, sql }: Database,
  queue: string,
  key: string,
  handle: Effect.Effect<unknown, HandlerError, R>
) {
  // While another worker has the same key uncommitted this waits, and then learns whether that one succeeded.
  const [recorded] = yield* Effect.mapError(
    sql.unsafe<{ id: string }>(
      `INSERT INTO ${names.table} (queue, key) VALUES ($1, $2) ON CONFLICT (queue, key) DO NOTHING
       RETURNING pg_current_xact_id()::text AS id`,
      [queue, key]
    ),
    (cause) => new NotRecorded({ cause, message: `The inbox could not record the message: ${explain(cause)}` })
  )
  if (recorded === undefined) return false
  yield* Effect.scoped(handle)
  // PostgreSQL answers the COMMIT of an aborted or ended transaction without an error.
  const [current] = yield* Effect.mapError(
    sql.unsafe<{ id: string | null }>("SELECT pg_current_xact_id_if_assigned()::text AS id"),
    swallowed
  )
  return current?.id === recorded.id || (yield* swallowed())
})

export const once: <R>(
  database: Database,
  queue: string,
  key: string,
  handle: Effect.Effect<unknown, HandlerError, R>
) => Effect.Effect<void, Failure, Exclude<R, Scope.Scope>> = Effect.fnUntraced(
  function* (database, queue, key, handle) {
    const context = yield* Effect.context<never>()
    if (otherClient(database, context) !== undefined) {
      const problem = "The handler has another SqlClient than Inbox.layer was given, so its writes would not be in"
      return yield* Effect.die(new Error(`${problem} the inbox's transaction. Provide one client to both`))
    }
    const transaction = database.sql
      .withTransaction(record(database, queue, key, handle))
      .pipe(Effect.retry({ while: lostTheRace, times: 2 }))
    if (yield* Effect.mapError(detached(database, transaction), toFailure)) return
    Metrics.inboxDuplicates({ queue }).updateUnsafe(1, context)
    yield* Effect.logDebug("The inbox has this message already, so its handler does not run")
  }
)
