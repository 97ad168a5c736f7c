import { expect, it } from "@effect/vitest"
import { Effect, Layer, Schema } from "effect"
import { Broker, Codec, Exchange, WorkQueue } from "effect-rabbitmq"
import { Outbox } from "effect-rabbitmq/sql"
import { captureLogs, eventually, eventuallyEqual, privateNode, vhostOn } from "../../support/index.ts"
import { connectTo, privatePostgres } from "../../support/postgres.ts"

const Jobs = WorkQueue.make("jobs", { schema: Schema.Int })
const Files = WorkQueue.make("files", { codec: Codec.bytes })
const Events = Exchange.make("events", { type: "topic", schema: Schema.Int })

it.live("a relay tells a bad row from a blocked broker, and outlasts a crash of the database", () =>
  Effect.gen(function* () {
    const [postgres, node] = yield* Effect.all(
      [privatePostgres(), privateNode({ config: ["max_message_size = 65536"] })],
      { concurrency: 2 }
    )
    const [database, vhost] = [yield* connectTo(postgres.url), yield* vhostOn(node)]
    const logs = captureLogs()
    const settled = (setAside) =>
      eventually(Outbox.stats, (stats) => stats.backlog === 0 && stats.setAside === setAside, { timeout: "1 minute" })
    const taken = (queue) => Effect.map(vhost.client.takeAll(queue), (all) => [...new Set(all.map(({ text }) => text))])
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
