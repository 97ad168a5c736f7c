/** Messages that are sent if and only if a transaction commits: written as rows, and published by a relay. */
import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import type { PublishDefaults } from "../Broker.ts"
import type { BrokerError } from "../BrokerError.ts"
import type * as Exchange from "../Exchange.ts"
import type { Broker } from "../internal/connection/core.ts"
import { checked } from "../internal/options.ts"
import { Watch } from "../internal/runtime/watch.ts"
import { open, type OpenError, type TableOptions } from "../internal/sql/open.ts"
import * as Inspect from "../internal/sql/outbox/inspect.ts"
import * as Relay from "../internal/sql/outbox/relay.ts"
import { type OutboxTable, write } from "../internal/sql/outbox/write.ts"
import type * as Publisher from "../Publisher.ts"
import type { PublishError } from "../PublishError.ts"
import type * as WorkQueue from "../WorkQueue.ts"

const TableId = "~effect-rabbitmq/Outbox"

/** An outbox table that is ready for use. */
export class Outbox extends Context.Service<Outbox, { readonly [TableId]: OutboxTable }>()("effect-rabbitmq/Outbox") {}

const withTable = <A, E, R>(use: (table: OutboxTable) => Effect.Effect<A, E, R>): Effect.Effect<A, E, Outbox | R> =>
  Outbox.use((outbox) => use(outbox[TableId]))

/** The settings of `layer`. */
export type Options = TableOptions

/** Creates or upgrades the tables, which several processes may do at once. */
export const make = (options: Options = {}): Effect.Effect<Outbox["Service"], OpenError, SqlClient> =>
  Effect.map(open("outbox", options), (database) => ({ [TableId]: { ...database, written: new Watch() } }))

/**
 * `make` as a Layer. Give it the same `SqlClient` that the transactions run on. It needs no Broker, and starts no relay.
 *
 * @example `Outbox.layer().pipe(Layer.provideMerge(PgClient.layer({ url })))`
 */
export const layer = (options?: Options): Layer.Layer<Outbox, OpenError, SqlClient> =>
  Layer.effect(Outbox, make(options))

/** A publish's options, less those about waiting for the broker. A `delay` or an `expiration` starts at the relay. */
export type QueueOptions = Omit<Publisher.QueueOptions, keyof PublishDefaults>

/** The same for an exchange. */
export type ExchangeOptions = Omit<Publisher.ExchangeOptions, keyof PublishDefaults>

/** The options of many messages: the same for all, which rules out an id, or computed for each. */
export type EachOptions<A> =
  | (QueueOptions & ExchangeOptions & { readonly messageId?: undefined })
  | ((value: A, index: number) => QueueOptions & ExchangeOptions)

/**
 * Writes a message in the caller's transaction, with the fiber's correlation id and trace, and gives its id. Outside a
 * transaction it is committed at once, by itself. A value that does not encode fails here, as `Unencodable`.
 *
 * @example `sql.withTransaction(Effect.andThen(insertOrder(order), Outbox.publish(Orders, order)))`
 */
export const publish: {
  <A, R>(
    queue: WorkQueue.WorkQueue<A, unknown, R>,
    value: NoInfer<A>,
    options?: QueueOptions
  ): Effect.Effect<string, PublishError | SqlError, Outbox | R>
  <A, R>(
    exchange: Exchange.Exchange<A, unknown, R>,
    value: NoInfer<A>,
    options?: ExchangeOptions
  ): Effect.Effect<string, PublishError | SqlError, Outbox | R>
} = <A, R>(
  target: Publisher.Target<A, R>,
  value: A,
  options: QueueOptions & ExchangeOptions = {}
): Effect.Effect<string, PublishError | SqlError, Outbox | R> =>
  withTable((table) => Effect.map(write(table, target, [value], options), ([id = ""]) => id))

/** Like `publish` for many values, in order and in few statements. It writes all or none, and gives their number. */
export const publishAll = <A, R>(
  target: Publisher.Target<A, R>,
  values: Iterable<NoInfer<A>>,
  options: EachOptions<NoInfer<A>> = {}
): Effect.Effect<number, PublishError | SqlError, Outbox | R> =>
  withTable((table) => Effect.map(write(table, target, values, options), (ids) => ids.length))

/** The settings of a relay. */
export interface RelayOptions {
  /** The most rows in one transaction, which is also how many a crash can send twice. Default: 1000. */
  readonly batchSize?: number | undefined
  /** Batches at once. Each holds a connection of the pool. Default: 4. */
  readonly concurrency?: number | undefined
  /** The longest that an idle relay goes without looking. Its own process's commits wake it. Default: 200 millis. */
  readonly pollInterval?: Duration.Input | undefined
  /** Tries before a row is set aside for a missing exchange or permission, or a conflict. Default: 8, in two minutes. */
  readonly maxAttempts?: number | undefined
  /** How often the gauges are refreshed, which reads the whole table. `Infinity` is never. Default: 15 seconds. */
  readonly statsInterval?: Duration.Input | undefined
}

const checkedRelay = (
  options: RelayOptions
): Effect.Effect<Effect.Effect<never, BrokerError, Broker>, BrokerError, Outbox> =>
  withTable((table) => checked(() => Relay.relay(table, Relay.relaySettings(options))))

/**
 * Publishes the rows until interrupted, and deletes each once the broker has confirmed it. Any number may run at once.
 * It outlasts the database and the broker, and fails only when the Broker has given up reconnecting.
 */
export const relay = (options: RelayOptions = {}): Effect.Effect<never, BrokerError, Outbox | Broker> =>
  Effect.flatten(checkedRelay(options))

/**
 * `relay` in the background, for as long as the Layer lives. A built Layer cannot fail, so its failure is logged.
 *
 * @example `Outbox.layerRelay().pipe(Layer.provideMerge(Outbox.layer()))`
 */
export const layerRelay = (options: RelayOptions = {}): Layer.Layer<never, BrokerError, Outbox | Broker> =>
  Layer.effectDiscard(
    Effect.flatMap(checkedRelay(options), (run) =>
      Effect.forkScoped(
        Effect.catch(run, ({ message }) =>
          Effect.logError(`The outbox relay has stopped, and rows pile up. ${message}`)
        )
      )
    )
  )

/** How far behind the outbox is. */
export interface Stats {
  /** Rows that wait to be published. */
  readonly backlog: number
  /** Of the oldest of those, or zero. */
  readonly oldestAge: Duration.Duration
  /** Rows that cannot be published. They are not part of the backlog. */
  readonly setAside: number
}

/** Reads the whole table, and refreshes the gauges. A relay does so by itself. */
export const stats: Effect.Effect<Stats, SqlError, Outbox> = withTable(Inspect.measure)

/** A row that cannot be published. It stays in the table until it is retried or discarded. */
export interface SetAside {
  /** Of the row. */
  readonly id: string
  readonly messageId: string
  /** The name of the queue or the exchange. */
  readonly destination: string
  readonly routingKey: string
  /** In bytes. */
  readonly bodySize: number
  readonly error: string
  readonly attempts: number
  readonly createdAt: Date
  readonly setAsideAt: Date
}

/** Some of the rows that are set aside. With neither field, all. */
export interface Selection {
  /** Ids of rows, as `listSetAside` gives them. */
  readonly ids?: ReadonlyArray<string> | undefined
  /** The name of a queue or an exchange. */
  readonly destination?: string | undefined
}

/** The settings of `listSetAside`. */
export interface ListOptions extends Selection {
  /** The last id of the page before. */
  readonly after?: string | undefined
  /** Default: 100. */
  readonly limit?: number | undefined
}

/** The rows that are set aside, oldest first. */
export const listSetAside = (
  options: ListOptions = {}
): Effect.Effect<Array<SetAside>, BrokerError | SqlError, Outbox> => withTable((table) => Inspect.list(table, options))

/** Gives rows back to the relay, with the same message ids, and says how many. */
export const retrySetAside = (selection: Selection = {}): Effect.Effect<number, BrokerError | SqlError, Outbox> =>
  withTable((table) => Inspect.retry(table, selection))

/** Deletes rows that are set aside for good, and says how many. It needs `ids` or a `destination`. */
export const discardSetAside = (selection: Selection): Effect.Effect<number, BrokerError | SqlError, Outbox> =>
  withTable((table) => Inspect.discard(table, selection))
