import { describe, expect, it } from "@effect/vitest"
import { Context, Deferred, Effect, Fiber, Layer, Schema, SchemaGetter, Stream } from "effect"
import { Consumer, Permanent, Publisher, Requeue, Transient, WorkQueue } from "effect-rabbitmq"
import { TestClock } from "effect/testing"
import { hostname } from "node:os"
import { eventually, eventuallyEqual } from "./support/index.ts"
import { onBroker } from "./support/scene.ts"

const numbers = (name, options) =>
  WorkQueue.make(name, { schema: Schema.Number, retry: { delays: ["1 hour"] }, ...options })
const Jobs = numbers("jobs")
const range = (length) => [...Array(length).keys()]
const ignore = () => Effect.void
const noting = (seen) => (body) => Effect.sync(() => seen.push(body))

describe.concurrent("Consumer.run", () => {
  it.live(
    "tells the handler all about its message",
    onBroker(function* () {
      const seen = []
      const properties = {
        messageId: "id",
        correlationId: "request",
        type: "resize",
        contentEncoding: "identity",
        replyTo: "answers",
        appId: "api",
        priority: 3,
        timestamp: new Date(1_700_000_000_000),
        headers: { tenant: "é", nanos: 2n ** 60n + 1n, at: new Date(5000) }
      }
      yield* Publisher.publish(Jobs, 7, properties)
      yield* Effect.forkScoped(Consumer.run(Jobs, (...both) => Effect.sync(() => seen.push(...both))))
      yield* eventually(() => seen.length)
      const route = { exchange: "jobs_routes", routingKey: "jobs" }
      const attempt = { redelivered: false, retryCount: 0, willRetry: true }
      expect(seen).toEqual([
        7,
        { ...properties, ...route, ...attempt, contentType: "application/json", body: Buffer.from("7") }
      ])
    })
  )

  it.live.each([
    [{}, { prefetch: 1, tag: `${hostname()}:${process.pid}` }],
    [{ concurrency: 8 }, { prefetch: 8 }],
    [
      { concurrency: 8, prefetch: 16, consumerTag: "resizer" },
      { prefetch: 16, tag: "resizer" }
    ]
  ])("subscribes with the prefetch and the tag that its options mean: %j", ([options, expected]) =>
    onBroker(function* ({ vhost }) {
      yield* Layer.build(Consumer.layer(Jobs, ignore, options))
      expect(yield* eventually(vhost.consumers, (all) => all.length)).toMatchObject([expected])
    })()
  )

  it.live(
    "refuses an impossible option by name, before it declares anything",
    onBroker(function* ({ vhost }) {
      const wrong = { concurrency: 0, prefetch: 65_536, timeout: 0, drainTimeout: -1, consumerTag: "x".repeat(256) }
      for (const [field, value] of Object.entries(wrong)) {
        const error = yield* Effect.flip(Consumer.run(Jobs, ignore, { [field]: value }))
        expect(error.reason).toMatchObject({ _tag: "InvalidOption", field })
      }
      expect(yield* vhost.queues).toEqual([])
    })
  )

  const unevenly = (n) => Effect.as(n % 7 === 0 ? Effect.sleep(2) : Effect.void, n)
  const Uneven = Schema.Number.pipe(
    Schema.decode({ decode: SchemaGetter.transformEffect(unevenly), encode: SchemaGetter.passthrough() })
  )

  it.live.each([
    ["a prefetch of 1", Jobs, 1],
    ["a prefetch of 50", Jobs, 50],
    ["an asynchronous Schema", numbers("jobs", { schema: Uneven }), 50]
  ])("keeps the order at concurrency 1, with %s", ([, queue, prefetch]) =>
    onBroker(function* ({ holds }) {
      const seen = []
      yield* Publisher.publishAll(queue, range(100))
      yield* Effect.forkScoped(Consumer.run(queue, (n) => Effect.flatMap(unevenly(n), noting(seen)), { prefetch }))
      yield* holds({})
      expect(seen).toEqual(range(100))
    })()
  )

  it.live(
    "runs as many handlers as its concurrency and no more, and a slow one stalls no other",
    onBroker(function* ({ holds }) {
      const slow = yield* Deferred.make()
      let [running, most] = [0, 0]
      const handler = Effect.fnUntraced(function* (n) {
        most = Math.max(most, ++running)
        yield* n === 0
          ? Deferred.await(slow)
          : Effect.andThen(
              Effect.sleep(1),
              eventually(() => most >= 4)
            )
        running--
      })
      yield* Publisher.publishAll(Jobs, range(100))
      yield* Effect.forkScoped(Consumer.run(Jobs, handler, { concurrency: 4, prefetch: 20 }))
      yield* holds({ jobs: 1 })
      expect(most).toBe(4)
      yield* Deferred.succeed(slow, undefined)
    })
  )

  it.live(
    "gives each message the program's services and a Scope, which closes with its Exit before it is settled",
    onBroker(function* ({ holds, sent }) {
      const Name = Context.Service("Name")
      const closed = []
      const handler = Effect.fnUntraced(function* (n) {
        const name = yield* Name
        const note = (exit) => closed.push([name, n, exit._tag, sent("basic.ack", "basic.nack").length])
        yield* Effect.addFinalizer((exit) => Effect.map(Effect.sleep(20), () => note(exit)))
        if (n === 1) return yield* new Permanent()
      })
      yield* Publisher.publishAll(Jobs, [0, 1])
      yield* Effect.forkScoped(Effect.provideService(Consumer.run(Jobs, handler), Name, "worker"))
      yield* holds({ jobs_dlq: 1 })
      expect(closed).toEqual([
        ["worker", 0, "Success", 0],
        ["worker", 1, "Failure", 1]
      ])
    })
  )

  it.effect(
    "has no handler timeout by default",
    onBroker(
      function* ({ holds }) {
        const seen = []
        yield* Publisher.publish(Jobs, 1)
        yield* Effect.forkScoped(Consumer.run(Jobs, (n) => Effect.andThen(noting(seen)(n), Effect.sleep("1 day"))))
        yield* eventually(() => seen.length)
        yield* TestClock.adjust("1 day")
        yield* holds({})
      },
      { depthInterval: Infinity }
    )
  )

  it.live(
    "shares a Broker with other consumers, which go on when it is stopped",
    onBroker(function* ({ holds, vhost }) {
      const queues = ["a", "b", "b"].map((name) => numbers(name))
      const workers = yield* Effect.forEach(queues, (queue) => Effect.forkScoped(Consumer.run(queue, ignore)))
      yield* eventually(vhost.consumers, (all) => all.length === 3)
      yield* Fiber.interruptAll(workers.slice(0, 2))
      for (const queue of queues) yield* Publisher.publishAll(queue, range(5))
      yield* holds({ a: 5 })
      expect(yield* vhost.connections).toHaveLength(2)
    })
  )

  it.live(
    "keeps the slot of a handler whose channel has gone until the drain deadline, and drops its outcome",
    onBroker(function* ({ holds, proxy, sent }) {
      const events = []
      const handler = (_, { redelivered }) => {
        events.push(redelivered ? "again" : "first")
        return redelivered ? Effect.void : Effect.onInterrupt(Effect.never, () => noting(events)("interrupted"))
      }
      yield* Publisher.publish(Jobs, 1)
      yield* Effect.forkScoped(Consumer.run(Jobs, handler, { drainTimeout: "1 second" }))
      yield* eventually(() => events.length)
      proxy.reset()
      yield* holds({})
      expect(events).toEqual(["first", "interrupted", "again"])
      expect(sent("basic.publish", "basic.ack", "basic.nack")).toEqual(["basic.publish", "basic.ack"])
    })
  )
})

describe.concurrent("Consumer.layer", () => {
  it.live(
    "consumes while it is built, and no longer",
    onBroker(function* ({ holds, vhost }) {
      yield* Effect.provide(Effect.andThen(Publisher.publish(Jobs, 1), holds({})), Consumer.layer(Jobs, ignore))
      yield* eventuallyEqual(vhost.consumers, [])
    })
  )

  it.live(
    "fails to build if it cannot subscribe",
    onBroker(function* () {
      const missing = WorkQueue.external("missing", { schema: Schema.Number })
      const error = yield* Effect.flip(Layer.build(Consumer.layer(missing, ignore)))
      expect(error).toMatchObject({ reason: { _tag: "NotFound" }, message: expect.stringContaining("missing") })
    })
  )

  it.live(
    "reports through awaitFailure the failure of any consumer that it was merged with",
    onBroker(function* ({ client, vhost }) {
      const both = Layer.merge(Consumer.layer(Jobs, ignore), Consumer.layer(numbers("other"), ignore))
      const context = yield* Layer.build(both)
      yield* client.deleteQueue("jobs_dlq")
      yield* client.declareQueue("jobs_dlq")
      yield* vhost.closeConnections()
      const error = yield* Effect.flip(Effect.provide(Consumer.awaitFailure, context))
      expect(error.reason).toMatchObject({ _tag: "Conflict", resource: "jobs_dlq" })
    })
  )
})

describe.concurrent("Consumer.stream", () => {
  it.live(
    "settles as its user says, once",
    onBroker(function* ({ holds }) {
      const failures = [undefined, new Transient(), new Permanent(), new Requeue()]
      yield* Publisher.publishAll(Jobs, range(4))
      const results = yield* Consumer.stream(Jobs).pipe(
        Stream.take(4),
        Stream.mapEffect(({ ack, body, fail }) => Effect.all([body === 0 ? ack : fail(failures[body]), ack])),
        Stream.runCollect
      )
      expect(results).toEqual(Array(4).fill([true, false]))
      yield* holds({ jobs: 1, jobs_retry_1h: 1, jobs_dlq: 1 })
    })
  )

  it.live(
    "gives back what is unsettled when it ends, and refuses a late ack",
    onBroker(function* ({ vhost }) {
      yield* Publisher.publishAll(Jobs, range(10))
      const [message] = yield* Stream.runCollect(Stream.take(Consumer.stream(Jobs, { prefetch: 5 }), 3))
      expect(yield* message.ack).toBe(false)
      yield* eventuallyEqual(vhost.counts("jobs"), { ready: 10, unacked: 0 })
    })
  )

  it.live(
    "dead-letters a body that does not decode, and outlasts a lost connection",
    onBroker(function* ({ client, holds, proxy }) {
      const seen = []
      const settle = ({ ack, body }) => Effect.andThen(noting(seen)(body), ack)
      yield* Publisher.publish(Jobs, 1)
      yield* Effect.forkScoped(Stream.runForEach(Consumer.stream(Jobs), settle))
      yield* holds({})
      proxy.reset()
      yield* client.publishAll("jobs", ["{", 2])
      yield* holds({ jobs_dlq: 1 })
      expect(seen).toEqual([1, 2])
    })
  )

  it.live(
    "fails when the Broker gives up",
    onBroker(
      function* ({ proxy, vhost }) {
        const worker = yield* Effect.forkScoped(Stream.runDrain(Consumer.stream(Jobs)))
        yield* eventually(vhost.consumers, (all) => all.length)
        proxy.reset()
        expect((yield* Effect.flip(Fiber.join(worker))).reason._tag).toBe("GaveUp")
      },
      { reconnect: false }
    )
  )
})
