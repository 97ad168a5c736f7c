import { describe, expect } from "@effect/vitest"
import { Clock, Deferred, Duration, Effect, Fiber, Layer } from "effect"
import { Broker, Codec, WorkQueue } from "effect-rabbitmq"
import { Outbox } from "effect-rabbitmq/sql"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { randomBytes } from "node:crypto"
import { eventually, eventuallyEqual, proxyTo } from "../support/index.ts"
import { backlog, drained, holdOpen, Jobs, metric, outboxTests, range } from "./outboxRig.ts"

const test = outboxTests()

describe.concurrent("the relay", () => {
  test("keeps the order of a destination over many batches", function* (t) {
    yield* Outbox.publishAll(Jobs, range(600))
    yield* t.startRelay({ batchSize: 25 })
    yield* drained
    expect(yield* t.numbers("jobs")).toEqual(range(600))
    yield* eventuallyEqual(
      Effect.map(metric("outbox_rows_total", { destination: "jobs", outcome: "published" }), (state) => state.count),
      600
    )
  })

  test("sends a row that commits late, and ahead of what is written after that", function* (t) {
    const late = yield* holdOpen(t.sql, Outbox.publish(Jobs, -1))
    yield* Outbox.publishAll(Jobs, range(200))
    yield* t.startRelay({ batchSize: 2 })
    yield* eventually(backlog, (left) => left < 170)
    yield* late.commit
    yield* Outbox.publish(Jobs, -2)
    yield* drained
    expect((yield* t.numbers("jobs")).filter((number) => number < 0)).toEqual([-1, -2])
  })

  test("sends each row once when several run at once", function* (t) {
    for (let relays = 0; relays < 3; relays++) yield* t.startRelay({ batchSize: 10, concurrency: 2 })
    yield* Effect.forEach(range(12), (part) => Outbox.publishAll(Jobs, range(50, part * 50)), { concurrency: 2 })
    yield* drained
    expect((yield* t.numbers("jobs")).sort((a, b) => a - b)).toEqual(range(600))
  })

  test("wakes for a commit of its own process without waiting for a poll", function* (t) {
    // The pause between looks grows towards the interval. On this clock, the first one of over 50 ms never ends.
    const real = yield* Clock.Clock
    const idle = yield* Deferred.make()
    const sleep = (duration) =>
      Duration.toMillis(duration) > 50 && Duration.toMillis(duration) < 1000
        ? Effect.andThen(Deferred.succeed(idle, undefined), Effect.never)
        : real.sleep(duration)
    const relay = Layer.provide(
      Outbox.layerRelay({ pollInterval: "1 hour" }),
      Layer.succeed(Clock.Clock, Object.assign(Object.create(real), { sleep }))
    )
    yield* Layer.build(Layer.provide(relay, Broker.layer({ url: t.vhost.url })))
    yield* Deferred.await(idle)
    yield* t.sql.withTransaction(Outbox.publish(Jobs, 1))
    yield* drained
    expect(yield* t.numbers("jobs")).toEqual([1])
  })

  test("passes bodies that are empty, or larger than the driver reads at once", function* (t) {
    const Files = WorkQueue.make("files", { codec: Codec.bytes, type: "classic" })
    const bodies = [0, 20_000, 16 * 1024 * 1024, 3].map((size) => randomBytes(size))
    yield* Outbox.publishAll(Files, bodies)
    yield* t.startRelay()
    yield* drained
    const messages = yield* t.vhost.client.takeAll("files")
    expect(messages.map(({ content }, index) => content.equals(bodies[index]))).toEqual([true, true, true, true])
  })

  test("keeps a row until its confirm, and sends it again under the same id", function* (t) {
    const proxy = yield* proxyTo(t.vhost.url)
    yield* t.startRelay({}, { url: proxy.url })
    yield* Outbox.publish(Jobs, 0)
    yield* drained
    proxy.stall("broker")
    const id = yield* Outbox.publish(Jobs, 1)
    yield* eventuallyEqual(t.vhost.client.depth("jobs"), 2)
    expect(yield* backlog).toBe(1)
    proxy.reset()
    proxy.resume()
    yield* drained
    const messages = yield* t.vhost.client.takeAll("jobs")
    expect(messages.slice(1).map(({ properties }) => properties.messageId)).toEqual([id, id])
    expect(yield* Outbox.listSetAside()).toEqual([])
  })

  test("finishes its batch when it is stopped", function* (t) {
    yield* Outbox.publishAll(Jobs, range(400))
    const relay = yield* t.startRelay({ batchSize: 5 })
    yield* eventually(backlog, (left) => left < 400)
    yield* Fiber.interrupt(relay)
    expect((yield* t.vhost.client.depth("jobs")) + (yield* backlog)).toBe(400)
  })

  test("outlasts a database that fails it for a while", function* (t) {
    yield* Outbox.publish(Jobs, 1)
    yield* t.sql`ALTER TABLE effect_rabbitmq_outbox RENAME TO away`
    yield* t.startRelay()
    yield* eventually(() => t.logs.at("WARN").some((line) => /keeps trying.*does not exist \(42P01\)/.test(line)))
    yield* t.sql`ALTER TABLE away RENAME TO effect_rabbitmq_outbox`
    yield* drained
    expect(yield* t.numbers("jobs")).toEqual([1])
  })

  test("declares a queue again that was deleted under it, and sets nothing aside", function* (t) {
    yield* t.startRelay()
    yield* Outbox.publish(Jobs, -1)
    yield* drained
    yield* t.vhost.client.withChannel((channel) => channel.deleteQueue("jobs"))
    yield* Outbox.publishAll(Jobs, range(20))
    yield* drained
    expect(yield* Outbox.listSetAside()).toEqual([])
    expect((yield* t.numbers("jobs")).sort((a, b) => a - b)).toEqual(range(20))
  })

  test("runs on the in-memory broker", function* () {
    yield* Effect.gen(function* () {
      yield* Outbox.publishAll(Jobs, range(3))
      yield* drained
      expect(yield* MemoryBroker.messages(Jobs)).toEqual(range(3))
    }).pipe(Effect.provide(Layer.provideMerge(Outbox.layerRelay(), MemoryBroker.layer())))
  })

  test("fails when its Broker has given up", function* (t) {
    const relay = yield* t.startRelay({}, { reconnect: false })
    yield* Outbox.publish(Jobs, 1)
    yield* drained
    yield* t.vhost.closeConnections()
    expect((yield* Effect.flip(Fiber.join(relay))).reason._tag).toBe("GaveUp")
  })

  test("refuses an impossible option", function* (t) {
    const layer = Layer.provide(Outbox.layerRelay({ batchSize: 0 }), Broker.layer({ url: t.vhost.url }))
    expect((yield* Effect.flip(Layer.build(layer))).message).toContain("Invalid batchSize")
  })

  test("reports the backlog and its age as metrics", function* (t) {
    yield* Outbox.publishAll(Jobs, range(3))
    yield* t.sql`UPDATE effect_rabbitmq_outbox SET created_at = now() - interval '1 hour', not_before = 'infinity'`
    yield* t.startRelay({ statsInterval: "20 millis" })
    yield* eventuallyEqual(metric("outbox_backlog", { table: "effect_rabbitmq_outbox" }), { value: 3 })
    expect((yield* metric("outbox_oldest_age_seconds")).value).toBeGreaterThanOrEqual(3600)
    expect(Duration.toHours((yield* Outbox.stats).oldestAge)).toBeCloseTo(1, 1)
    yield* t.sql`UPDATE effect_rabbitmq_outbox SET not_before = now()`
    yield* eventuallyEqual(Effect.all([metric("outbox_backlog"), metric("outbox_oldest_age_seconds")]), [
      { value: 0 },
      { value: 0 }
    ])
  })
})
