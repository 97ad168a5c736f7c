// The ways in which an application's own tests use the in-memory broker.
import { describe, expect, it, layer } from "@effect/vitest"
import { Effect, Layer, Logger, Random, Schema, Stream } from "effect"
import { Consumer, Exchange, Permanent, Publisher, Topology, Transient } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { TestClock } from "effect/testing"
import { setTimeout as realDelay } from "node:timers/promises"
import { define, inMemory, start, timeline } from "../support/memory.ts"

const Jobs = define()
const firstTryFails = (note) => (job, delivery) => (delivery.retryCount === 0 ? new Transient() : note(job))

describe("on the TestClock", () => {
  it.effect(
    "two consumers share a queue, and a third takes what they publish",
    inMemory(function* () {
      const { events, note } = timeline()
      const Done = define({}, "done")
      for (const name of ["x", "y"]) {
        yield* start(Jobs, (job) =>
          Effect.andThen(Effect.sleep(1000), Effect.orDie(Publisher.publish(Done, name + job)))
        )
      }
      yield* start(Done, note)
      yield* MemoryBroker.idle
      yield* Publisher.publishAll(Jobs, ["1", "2", "3", "4"])
      yield* TestClock.adjust("2 seconds")
      expect(events).toEqual(["x1 at 1", "y2 at 1", "x3 at 2", "y4 at 2"])
    })
  )

  it.effect(
    "a batch runs when it is full or its time is up, and only its failures come again",
    inMemory(function* () {
      const { events, note } = timeline()
      const handler = (jobs) =>
        Effect.as(
          note(jobs),
          jobs.map((job) => (job === "b" ? new Transient() : undefined))
        )
      yield* Effect.forkChild(Consumer.runBatch(Jobs, handler, { size: 3, within: "5 seconds" }))
      yield* Publisher.publishAll(Jobs, ["a", "b", "c", "d"])
      yield* MemoryBroker.playOut
      expect([events, yield* MemoryBroker.deadLetters(Jobs)]).toEqual([["a,b,c at 0", "d at 5", "b at 65"], ["b"]])
    })
  )

  it.effect(
    "the items of a pack are retried and dead-lettered one by one",
    inMemory(function* () {
      const { events, note } = timeline()
      const Packed = define({ packing: true })
      yield* start(Packed, (job, delivery) =>
        job === "bad" ? new Permanent() : job === "flaky" ? firstTryFails(note)(job, delivery) : note(job)
      )
      yield* Publisher.publish(Packed, "alone")
      yield* Publisher.publishAll(Packed, ["a", "bad", "flaky", "b"])
      expect([yield* MemoryBroker.delayed(Packed), yield* MemoryBroker.deadLetters(Packed)]).toEqual([
        ["flaky"],
        ["bad"]
      ])
      yield* MemoryBroker.playOut
      expect(events).toEqual(["alone at 0", "a at 0", "b at 0", "flaky at 60"])
    })
  )

  it.effect(
    "a retry of one subscriber to an exchange does not reach the other",
    inMemory(function* () {
      const { events, note } = timeline()
      const Events = Exchange.make("events", { type: "topic", schema: Schema.String })
      const [Mail, Audit] = ["mail", "audit"].map((name) =>
        define({ bindings: [{ exchange: Events, keys: ["#"] }] }, name)
      )
      yield* Topology.declare(Audit)
      yield* start(Mail, firstTryFails(note))
      yield* MemoryBroker.idle
      yield* Publisher.publish(Events, "a", { routingKey: "order.placed" })
      yield* MemoryBroker.playOut
      expect([events, yield* MemoryBroker.messages(Audit)]).toEqual([["a at 60"], ["a"]])
    })
  )

  it.effect(
    "a Stream's messages are settled by hand",
    inMemory(function* () {
      const { events, note } = timeline()
      const settle = ({ ack, body, delivery, fail }) =>
        delivery.retryCount === 0 ? fail(new Transient()) : Effect.andThen(note(body), ack)
      yield* Effect.forkChild(Stream.runForEach(Consumer.stream(Jobs), settle))
      yield* Publisher.publish(Jobs, "a")
      yield* MemoryBroker.playOut
      expect(events).toEqual(["a at 60"])
    })
  )

  it.effect(
    "a message goes through a month's delay",
    inMemory(function* () {
      const { events, note } = timeline()
      yield* start(Jobs, note)
      yield* Publisher.publish(Jobs, "a", { delay: "30 days" })
      yield* MemoryBroker.playOut
      expect(events).toEqual([`a at ${30 * 86_400}`])
    })
  )

  it.effect("one seed gives one history, with jitter, promises, an outage and eight handlers at once", () =>
    Effect.gen(function* () {
      const Spread = define({ retry: { delays: ["1 minute", "1 hour"], jitter: 0.5 } })
      const history = Effect.suspend(() => {
        const { events, note } = timeline()
        const work = Effect.fn(function* (job, { retryCount }) {
          yield* Effect.promise(async () => {})
          yield* Effect.sleep(Number(job) * 100)
          yield* note(job)
          if (retryCount < Number(job) % 3) yield* new Transient()
        })
        return inMemory(function* () {
          yield* start(Spread, work, { concurrency: 8 })
          yield* Publisher.publishAll(Spread, Array.from(Array(60).keys(), String))
          yield* TestClock.adjust("10 seconds")
          yield* MemoryBroker.outage("1 minute")
          yield* MemoryBroker.playOut
        })().pipe(Effect.provide(TestClock.layer(), { local: true }), Random.withSeed(1), Effect.as(events))
      })
      const first = yield* history
      expect(first.length).toBeGreaterThanOrEqual(120)
      for (let run = 0; run < 2; run++) expect(yield* history).toEqual(first)
    })
  )

  it("a runner without Effect support needs only TestClock.layer", async () => {
    const { events, note } = timeline()
    const Test = Consumer.layer(Jobs, firstTryFails(note)).pipe(
      Layer.provideMerge(MemoryBroker.layer()),
      Layer.provideMerge([TestClock.layer(), Logger.layer([])])
    )
    await Effect.runPromise(
      Effect.provide(Effect.andThen(Publisher.publish(Jobs, "a"), TestClock.adjust("1 hour")), Test)
    )
    expect(events).toEqual(["a at 60"])
  })
})

const shared = timeline()
const Worker = Consumer.layer(Jobs, firstTryFails(shared.note))

layer(Worker.pipe(Layer.provideMerge(MemoryBroker.layer()), Layer.provide(Logger.layer([]))))(
  "a shared layer",
  (test) => {
    test.effect("keeps time for the tests in it", () =>
      Effect.gen(function* () {
        yield* Publisher.publish(Jobs, "a")
        yield* TestClock.adjust("1 hour")
        expect(shared.events).toEqual(["a at 60"])
      })
    )
  }
)

it.live(
  "on the live clock, idle waits for a handler's promise",
  inMemory(function* () {
    const { events, note } = timeline()
    yield* start(Jobs, (job) =>
      Effect.andThen(
        Effect.promise(() => realDelay(20)),
        note(job)
      )
    )
    yield* Publisher.publishAll(Jobs, ["a", "b"])
    yield* MemoryBroker.idle
    expect(events).toHaveLength(2)
  })
)
