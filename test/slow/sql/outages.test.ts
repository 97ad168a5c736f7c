import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Layer, Schema } from "effect"
import { Broker, Codec, Exchange, WorkQueue } from "effect-rabbitmq"
import { Outbox } from "effect-rabbitmq/sql"
import {
  captureLogs,
  eventually,
  eventuallyEqual,
  freshVhost,
  privateNode,
  proxyTo,
  vhostOn
} from "../../support/index.ts"
import { connectTo, privatePostgres } from "../../support/postgres.ts"

const Jobs = WorkQueue.make("jobs", { schema: Schema.Int })
const Files = WorkQueue.make("files", { codec: Codec.bytes })
const Events = Exchange.make("events", { type: "topic", schema: Schema.Int })

describe.concurrent("a relay", () => {
  it.live("tells a bad row from a blocked broker, and outlasts a crash of the database", () =>
    Effect.gen(function* () {
      const [postgres, node] = yield* Effect.all(
        [privatePostgres(), privateNode({ config: ["max_message_size = 65536"] })],
        { concurrency: 2 }
      )
      const [database, vhost] = [yield* connectTo(postgres.url), yield* vhostOn(node)]
      const logs = captureLogs()
      const settled = (setAside) =>
        eventually(Outbox.stats, (stats) => stats.backlog === 0 && stats.setAside === setAside, { timeout: "1 minute" })
      const taken = (queue) =>
        Effect.map(vhost.client.takeAll(queue), (all) => [...new Set(all.map(({ text }) => text))])
      const warned = (pattern) => eventually(() => logs.at("WARN").some((line) => pattern.test(line)))

      // A topic permission closes the channel without saying which message it was.
      yield* vhost.client.withChannel(async (channel) => {
        await channel.assertExchange("events", "topic")
        await channel.assertQueue("all")
        await channel.bindQueue("all", "events", "#")
      })
      yield* Effect.promise(() =>
        node.admin.evaluate(
          `ok = rabbit_auth_backend_internal:set_topic_permissions(<<"guest">>, Vhost, <<"events">>, <<"^ok">>, <<".*">>, <<"admin">>)`,
          { Vhost: vhost.name }
        )
      )

      yield* Effect.gen(function* () {
        yield* Outbox.publishAll(Files, [Buffer.from("a"), Buffer.alloc(100_000), Buffer.from("b")])
        yield* Outbox.publishAll(Events, [1, 2, 3, 4, 5], (n) => ({ routingKey: n === 3 ? "forbidden" : "ok" }))
        yield* settled(2)
        expect(yield* Outbox.listSetAside()).toMatchObject([{ bodySize: 100_000 }, { routingKey: "forbidden" }])
        expect([yield* taken("files"), yield* taken("all")]).toEqual([
          ["a", "b"],
          ["1", "2", "4", "5"]
        ])

        yield* Effect.promise(() => node.admin.setMemoryAlarm(true))
        yield* Outbox.publishAll(Jobs, [1, 2])
        yield* warned(/keeps its rows for "jobs".*blocked/)
        expect(yield* Outbox.stats).toMatchObject({ backlog: 2, setAside: 2 })
        yield* Effect.promise(() => node.admin.setMemoryAlarm(false))
        yield* settled(2)

        yield* Effect.promise(postgres.crash)
        yield* warned(/cannot be read/)
        yield* Effect.promise(postgres.start)
        yield* eventuallyEqual(Outbox.publish(Jobs, 3, { messageId: "after" }), "after")
        yield* settled(2)
        expect(yield* taken("jobs")).toEqual(["1", "2", "3"])
      }).pipe(
        Effect.provide(
          Outbox.layerRelay({ maxAttempts: 1 }).pipe(
            Layer.provideMerge(Outbox.layer()),
            Layer.provide([database.layer, Broker.layer({ url: vhost.url, publish: { timeout: "2 seconds" } })]),
            Layer.provide(logs.layer)
          )
        )
      )
    })
  )

  it.live("goes on when its links to the database fall silent, as after a failover", () =>
    Effect.gen(function* () {
      const [postgres, vhost] = yield* Effect.all([privatePostgres(), freshVhost], { concurrency: 2 })
      const proxy = yield* proxyTo(postgres.url)
      const [direct, proxied] = [yield* connectTo(postgres.url), yield* connectTo(proxy.url, { maxConnections: 2 })]
      // The pool would wait for its dead link before it closes.
      yield* Effect.addFinalizer(() => Effect.sync(proxy.reset))
      const logs = captureLogs()
      const drained = eventually(Outbox.stats, ({ backlog }) => backlog === 0, { timeout: "2 minutes" })
      const committing = direct.sql`SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory' AND query = 'COMMIT'`

      yield* Effect.gen(function* () {
        // One link dies in a poll. The other dies in a COMMIT, which the driver does not let anyone interrupt.
        yield* direct.sql.unsafe(`CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END $$`)
        yield* direct.sql`CREATE CONSTRAINT TRIGGER hold AFTER DELETE ON effect_rabbitmq_outbox
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold()`
        const relay = yield* Outbox.relay({ concurrency: 1, statsInterval: Infinity }).pipe(
          Effect.provide(Layer.provide(Layer.fresh(Outbox.layer()), proxied.layer)),
          Effect.provide(Broker.layer({ url: vhost.url, publish: { timeout: "2 seconds" } })),
          Effect.forkScoped
        )
        yield* Outbox.publish(Jobs, 0)
        yield* drained
        const holder = yield* direct.sql.reserve
        yield* holder.execute("SELECT 1 FROM pg_advisory_lock(1)", [], undefined)
        yield* Outbox.publish(Jobs, 1)
        yield* eventually(committing, (rows) => rows.length > 0)
        proxy.discard()
        yield* holder.execute("SELECT 1 FROM pg_advisory_unlock(1)", [], undefined)

        yield* Outbox.publish(Jobs, 2)
        yield* drained
        yield* Fiber.interrupt(relay)
      }).pipe(Effect.provide([Layer.provide(Outbox.layer(), direct.layer), logs.layer]))

      expect(new Set((yield* vhost.client.takeAll("jobs")).map(({ text }) => text))).toEqual(new Set(["0", "1", "2"]))
      expect(logs.at("WARN").join()).toContain("The database did not answer")
    })
  )
})
