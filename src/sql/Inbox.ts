/** One effect for each message: a record of it commits together with the handler's own writes. */
import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import type { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import type * as Consumer from "../Consumer.ts"
import type { Delivery } from "../Delivery.ts"
import type { Failure, Permanent, Transient } from "../Failure.ts"
import * as Check from "../internal/options.ts"
import type { Database } from "../internal/sql/database.ts"
import { fromMessageId, fromUserKey } from "../internal/sql/inbox/key.ts"
import * as Once from "../internal/sql/inbox/once.ts"
import { pruneForever } from "../internal/sql/inbox/prune.ts"
import { open, type OpenError, type TableOptions } from "../internal/sql/open.ts"
import type { PublishError } from "../PublishError.ts"
import type * as WorkQueue from "../WorkQueue.ts"

const TableId = "~effect-rabbitmq/Inbox"

/** An inbox table that is ready for use. */
export class Inbox extends Context.Service<Inbox, { readonly [TableId]: Database }>()("effect-rabbitmq/Inbox") {}

/** The settings of `layer`. */
export interface Options extends TableOptions {
  /**
   * Older records are deleted from the whole table, and a duplicate that comes later than this runs again. Let it
   * outlast the retry ladder, an outage, and the time that a dead letter may wait. Default: records are kept for ever.
   */
  readonly retention?: Duration.Input | undefined
}

/** A hundred years. Much more would be a time before the first that PostgreSQL has. */
const FOR_EVER_MILLIS = 100 * 365 * 86_400_000

/** Creates or upgrades the table, which several processes may do at once, and prunes it while the scope is open. */
export const make: (options?: Options) => Effect.Effect<Inbox["Service"], OpenError, SqlClient | Scope.Scope> =
  Effect.fnUntraced(function* (options = {}) {
    const retention = yield* Check.checked(() => Check.millis("retention", options.retention ?? Infinity, 1000))
    const database = yield* open("inbox", options)
    if (retention < FOR_EVER_MILLIS) yield* Effect.forkScoped(pruneForever(database, retention))
    return { [TableId]: database }
  })

/**
 * `make` as a Layer. Give it the same `SqlClient` that the handlers write through.
 *
 * @example `Inbox.layer({ retention: "30 days" }).pipe(Layer.provideMerge(PgClient.layer({ url })))`
 */
export const layer = (options?: Options): Layer.Layer<Inbox, OpenError, SqlClient> => Layer.effect(Inbox, make(options))

/** A handler that may leave the errors of the database and of `Outbox.publish` to be classified for it. */
export type Handler<A, R = never> = (
  body: A,
  delivery: Delivery
) => Effect.Effect<unknown, Failure | SqlError | PublishError, R>

/** The settings of `handler`. */
export interface HandlerOptions<A> {
  /** What makes two messages of the queue the same. A message without one is `Permanent`. Default: its message id. */
  readonly key?: ((body: A, delivery: Delivery) => string | number | bigint | null | undefined) | undefined
}

/**
 * Runs `handle` in a transaction that records the message. A message that is recorded already succeeds without
 * running, and a handler that fails leaves neither its writes nor a record. Only writes to this database are covered.
 *
 * @example `Consumer.run(Orders, Inbox.handler(Orders, (order) => sql`INSERT INTO invoices ${sql.insert(order)}`))`
 */
export const handler =
  <A, R>(
    queue: WorkQueue.WorkQueue<A, unknown, unknown>,
    handle: Handler<NoInfer<A>, R>,
    options: HandlerOptions<NoInfer<A>> = {}
  ): Consumer.Handler<A, Inbox | Exclude<R, Scope.Scope>> =>
  (body, delivery) =>
    Inbox.use((inbox) => {
      const key =
        options.key === undefined ? fromMessageId(delivery.messageId) : fromUserKey(options.key(body, delivery))
      if (typeof key !== "string") return Effect.fail(key)
      const run = Effect.suspend(() => handle(body, delivery))
      return Once.once(inbox[TableId], queue.name, key, run)
    })

/**
 * How `handler` reads a database error: `Permanent` where the message's own values were refused, as by a check or a
 * unique constraint, and `Transient` for all else, a missing table or a refused login included.
 *
 * @example `insertAll(rows).pipe(Effect.mapError(Inbox.classify))`
 */
export const classify: (error: SqlError) => Permanent | Transient = Once.classify
