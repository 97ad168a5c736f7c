import { it } from "@effect/vitest"
import { Deferred, Effect, Fiber, Layer, Metric, Schema } from "effect"
import { Broker, Exchange, WorkQueue } from "effect-rabbitmq"
import { Outbox } from "effect-rabbitmq/sql"
import { captureLogs, eventuallyEqual, freshVhost } from "../support/index.ts"
import { databases } from "../support/postgres.ts"

export const Jobs = WorkQueue.make("jobs", { schema: Schema.Int })
export const Events = Exchange.make("events", { type: "topic", schema: Schema.Int })

export const range = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index)
export const backlog = Effect.map(Outbox.stats, (stats) => stats.backlog)
export const drained = eventuallyEqual(backlog, 0, { timeout: "40 seconds" })
export const metric = (name, labels = {}) =>
  Effect.map(
    Metric.snapshot,
    (all) =>
      all.find(
        ({ attributes, id }) =>
          id === `effect_rabbitmq_${name}` && Object.entries(labels).every(([key, value]) => attributes[key] === value)
      )?.state
  )

/** Gives tests that each have a database, an outbox on it and a vhost. They start their relays themselves. */
export const outboxTests =
  (freshDatabase = databases()) =>
  (name, body) =>
    it.live(name, () =>
      Effect.gen(function* () {
        const [database, vhost] = yield* Effect.all([freshDatabase, freshVhost], { concurrency: 2 })
        const logs = captureLogs()
        const startRelay = (options = {}, broker = {}) =>
          Outbox.relay({ pollInterval: "20 millis", ...options }).pipe(
            Effect.provide(Broker.layer({ url: vhost.url, ...broker })),
            Effect.forkScoped
          )
        const numbers = (queue) => Effect.map(vhost.client.takeAll(queue), (all) => all.map(({ text }) => Number(text)))
        const subscribe = (queue, key, args = {}) =>
          vhost.client.withChannel(async (channel) => {
            await channel.assertExchange("events", "topic")
            await channel.assertQueue(queue, { arguments: args })
            await channel.bindQueue(queue, "events", key)
          })
        yield* Effect.gen(() => body({ ...database, vhost, logs, startRelay, numbers, subscribe })).pipe(
          Effect.scoped,
          Effect.provide(Layer.mergeAll(Layer.provideMerge(Outbox.layer(), database.layer), logs.layer)),
          Effect.provideService(Metric.MetricRegistry, new Map())
        )
      })
    )

/** Runs statements in a transaction that stays open until `commit`. */
export const holdOpen = Effect.fnUntraced(function* (sql, statements) {
  const [ran, release] = [yield* Deferred.make(), yield* Deferred.make()]
  const steps = Effect.all([statements, Deferred.succeed(ran, undefined), Deferred.await(release)])
  const fiber = yield* Effect.forkScoped(sql.withTransaction(steps))
  yield* Effect.raceFirst(Deferred.await(ran), Fiber.join(fiber))
  return { commit: Effect.andThen(Deferred.succeed(release, undefined), Fiber.join(fiber)) }
})
