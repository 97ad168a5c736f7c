// The three processes of a shop: `api` takes orders, `relay` publishes them, and `worker` writes their results.
import { NodeRuntime } from "@effect/platform-node"
import { PgClient } from "@effect/sql-pg"
import { Effect, Redacted, Schema } from "effect"
import { Broker, Consumer, WorkQueue } from "effect-rabbitmq"
import { Inbox, Outbox } from "effect-rabbitmq/sql"
import { SqlClient } from "effect/sql"

const { DATABASE_URL, ORDERS, RABBITMQ_URL } = process.env

const Orders = WorkQueue.make("orders", { schema: Schema.Int, retry: { delays: ["200 millis"], maxRetries: 100 } })

// Every tenth order is rolled back after its publish. After a kill it goes on with those that are not there.
const api = Effect.gen(function* () {
  const sql = yield* SqlClient.SqlClient
  const missing = yield* sql`SELECT n FROM generate_series(1, ${ORDERS}::integer) AS n
    EXCEPT SELECT n FROM orders ORDER BY n`
  const place = Effect.fnUntraced(function* ({ n }) {
    // The COMMIT of a process that was killed may still have been on its way.
    if ((yield* sql`INSERT INTO orders VALUES (${n}) ON CONFLICT DO NOTHING RETURNING n`).length === 0) return
    yield* Outbox.publish(Orders, n)
    if (n % 10 === 0) yield* Effect.fail("Declined")
  }, sql.withTransaction)
  yield* Effect.forEach(
    missing,
    (order) =>
      Effect.catchIf(
        place(order),
        (error) => error === "Declined",
        () => Effect.void
      ),
    { concurrency: 8, discard: true }
  )
})

const worker = SqlClient.SqlClient.use((sql) =>
  Consumer.run(
    Orders,
    Inbox.handler(Orders, (n) => sql`INSERT INTO results VALUES (${n})`),
    { concurrency: 8, prefetch: 32 }
  )
)

const broker = Broker.layer({
  url: RABBITMQ_URL,
  waitAtStart: "2 minutes",
  reconnect: Broker.backoff({ initialDelay: "100 millis", maxDelay: "300 millis" })
})

const roles = {
  api: Effect.provide(api, Outbox.layer()),
  relay: Effect.provide(Outbox.relay({ batchSize: 200 }), [Outbox.layer(), broker]),
  worker: Effect.provide(worker, [Inbox.layer(), broker])
}

roles[process.argv[2]].pipe(
  Effect.provide(PgClient.layer({ url: Redacted.make(DATABASE_URL) })),
  Effect.withTracerEnabled(false),
  NodeRuntime.runMain
)
