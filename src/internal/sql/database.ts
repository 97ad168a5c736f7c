// One table on the user's SqlClient, and the transactions that the library starts on it.
import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as SqlClient from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import type { Names } from "./names.ts"

export interface Database {
  /** Without the user's name transforms, which would rename our columns. */
  readonly sql: SqlClient.SqlClient
  readonly names: Names
}

/** Inside a transaction that the fiber happened to inherit, a COMMIT would be only a savepoint. */
export const detached = <A, E, R>({ sql }: Database, effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
  Effect.updateContext(effect, (context: Context.Context<R>) =>
    Context.makeUnsafe<R>(Context.omit(sql.transactionService)(context).mapUnsafe)
  )

/** A transaction in which each statement sees what was committed before it, whatever the database's default. */
export const ownTransaction = <A, E, R>(
  database: Database,
  effect: Effect.Effect<A, E, R>
): Effect.Effect<A, E | SqlError, R> =>
  detached(database, database.sql.withTransaction(effect)).pipe(
    Effect.provideService(SqlClient.BeginTransaction, "BEGIN ISOLATION LEVEL READ COMMITTED")
  )

/**
 * For background work, which a link that has fallen silent would stop for good. The work is not waited for once it is
 * given up, since a COMMIT cannot be interrupted.
 */
export const within = <A, E>(millis: number, work: Effect.Effect<A, E>): Effect.Effect<A, E | Cause.TimeoutError> =>
  Effect.acquireUseRelease(
    Effect.forkDetach(work, { startImmediately: true }),
    (fiber) =>
      Effect.timeoutOrElse(Fiber.join(fiber), {
        duration: millis,
        orElse: () => Effect.fail(new Cause.TimeoutError(`The database did not answer within ${millis} ms`))
      }),
    (fiber) => Effect.sync(() => fiber.interruptUnsafe())
  )

/** For a statement that may have to read much of a large table. */
export const SCAN_MILLIS = 120_000

/** The fiber's own SqlClient, if it is not the one that the table was opened on. Two clients share no transaction. */
export const otherClient = ({ sql }: Database, context: Context.Context<never>): SqlClient.SqlClient | undefined => {
  const own = Context.getOrUndefined(context, SqlClient.SqlClient)
  return own?.transactionService === sql.transactionService ? undefined : own
}
