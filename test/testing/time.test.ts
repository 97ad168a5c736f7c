import { describe, expect, it } from "@effect/vitest"
import { Clock, Effect, Fiber, Layer, Schema } from "effect"
import { Codec, Consumer, Publisher, Transient, WorkQueue } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { TestClock } from "effect/testing"
import { setTimeout as realDelay } from "node:timers/promises"
import { defectOf, define, inMemory, start, timeline } from "../support/memory.ts"

const retry = { delays: ["1 minute", "30 minutes", "12 hours"] }
const Jobs = WorkQueue.make("jobs", { schema: Schema.String, retry })
const failing = (note) => (job) => Effect.andThen(note(job), new Transient())
const slowly = Effect.promise(() => realDelay(20))

describe("TestClock.adjust on the in-memory broker", () => {
  it.effect(
    "climbs a whole ladder in one jump, with each attempt at its own time",
    inMemory(function* () {
      const { events, note } = timeline()
      yield* Publisher.publish(Jobs, "a")
      yield* start(Jobs, failing(note))
      yield* TestClock.adjust("13 hours")
      expect(events).toEqual(["a at 0", "a at 60", "a at 1860", "a at 45060"])
      expect(yield* Clock.currentTimeMillis).toBe(13 * 3_600_000)
      expect(yield* MemoryBroker.deadLetters(Jobs)).toEqual(["a"])
    })
  )

  it.effect(
    "retries at the very millisecond, and not before",
    inMemory(function* () {
      const { events, note } = timeline()
      yield* start(Jobs, failing(note))
      yield* Publisher.publish(Jobs, "a")
      yield* TestClock.adjust(59_999)
      expect([events, yield* MemoryBroker.delayed(Jobs)]).toEqual([["a at 0"], ["a"]])
      yield* TestClock.setTime(60_000)
      expect(events).toEqual(["a at 0", "a at 60"])
    })
  )

  it.effect(
    "steps through the sleeps and the timeouts of handlers",
    inMemory(function* () {
      const { events, note } = timeline()
      yield* Publisher.publishAll(Jobs, ["10", "99", "20"])
      const handler = (seconds) => Effect.andThen(note(seconds), Effect.sleep(seconds * 1000))
      yield* start(Jobs, handler, { timeout: "30 seconds" })
      yield* TestClock.adjust("3 minutes")
      expect(events).toEqual(["10 at 0", "99 at 10", "20 at 40", "99 at 100"])
    })
  )

  it.effect(
    "holds the clock while a handler or a codec awaits a promise",
    inMemory(function* () {
      const { events, note } = timeline()
      const codec = { ...Codec.text, decode: (...body) => Effect.andThen(slowly, Codec.text.decode(...body)) }
      const Slow = WorkQueue.make("slow", { codec, retry })
      yield* Publisher.publish(Slow, "a")
      yield* start(Slow, (job) => Effect.andThen(Effect.all([slowly, slowly], { concurrency: 2 }), failing(note)(job)))
      yield* TestClock.adjust("1 hour")
      expect(events).toEqual(["a at 0", "a at 60", "a at 1860"])
    })
  )

  it.effect(
    "goes on without a promise that never settles, or a fiber that polls for ever",
    inMemory(
      function* () {
        const Once = WorkQueue.make("once", { schema: Schema.String, retry: { delays: [] } })
        yield* Effect.forkChild(Effect.forever(slowly))
        yield* Publisher.publish(Once, "a")
        yield* start(Once, () => Effect.promise(() => new Promise(() => {})), { timeout: "1 minute" })
        yield* TestClock.adjust("1 minute")
        expect(yield* MemoryBroker.deadLetters(Once)).toEqual(["a"])
      },
      { patience: "30 millis" }
    )
  )

  it.effect(
    "reaches the drain deadline, and the message goes back",
    inMemory(function* () {
      yield* Publisher.publish(Jobs, "a")
      const worker = yield* start(Jobs, () => Effect.sleep("1 hour"))
      yield* MemoryBroker.idle
      const stopping = yield* Effect.forkChild(Fiber.interrupt(worker))
      yield* TestClock.adjust("19 seconds")
      expect(stopping.pollUnsafe()).toBeUndefined()
      yield* TestClock.adjust("1 second")
      yield* Fiber.join(stopping)
      expect(yield* MemoryBroker.messages(Jobs)).toEqual(["a"])
    })
  )

  it.effect(
    "is not needed to end a test in which a handler is still asleep",
    inMemory(
      function* () {
        yield* Publisher.publish(Jobs, "a")
        const worker = yield* start(Jobs, () => Effect.sleep("1 hour"))
        yield* MemoryBroker.idle
        yield* Fiber.interrupt(worker)
        expect([yield* Clock.currentTimeMillis, yield* MemoryBroker.messages(Jobs)]).toEqual([20_000, ["a"]])
      },
      { patience: "100 millis" }
    )
  )
})

describe("MemoryBroker.playOut", () => {
  it.effect(
    "plays out delays, rate limits and jitter for a consumer's Layer, and stops at the last event",
    inMemory(function* () {
      const { events, note } = timeline()
      const Spread = WorkQueue.make("spread", { schema: Schema.String, retry: { delays: ["1 minute"], jitter: 0.5 } })
      const handler = (job, { retryCount }) => (job === "c" && retryCount === 0 ? new Transient() : note(job))
      yield* Layer.build(Consumer.layer(Spread, handler, { rateLimit: { messages: 1, per: "1 second" } }))
      yield* Publisher.publish(Spread, "later", { delay: "1 hour" })
      yield* Publisher.publishAll(Spread, ["a", "b", "c"])
      yield* MemoryBroker.playOut
      expect(events).toEqual([
        "a at 0",
        "b at 1",
        expect.stringMatching(/^c at (32|39.5|47|54.5|62)$/),
        "later at 3600"
      ])
      expect(yield* Clock.currentTimeMillis).toBe(3_600_000)
    })
  )

  it.effect(
    "waits for a breaker's cooldown, and not for a consumer that is paused",
    inMemory(function* () {
      const { events, note } = timeline()
      // The failure that opens the breaker spends the one retry, and the probe that fails spends none.
      const Once = define()
      let failures = 2
      const handler = (job) => (failures-- > 0 ? new Transient() : note(job))
      yield* Publisher.publish(Once, "a")
      yield* start(Once, handler, { breaker: { failures: 1, cooldown: "5 minutes" } })
      yield* MemoryBroker.playOut
      expect(events).toEqual(["a at 600"])
      yield* Consumer.pause(Once)
      yield* Publisher.publish(Once, "waits")
      yield* MemoryBroker.playOut
      expect(yield* MemoryBroker.messages(Once)).toEqual(["waits"])
    })
  )

  it.effect.each([
    ["no timer is left", Effect.void],
    ["another timer repeats for ever", Effect.forever(Effect.sleep("1 second"))]
  ])("dies, naming the queue, when a handler is stuck and %s", ([, background]) =>
    inMemory(function* () {
      yield* Effect.forkChild(background)
      yield* Publisher.publish(Jobs, "a")
      yield* start(Jobs, () => Effect.never, { drainTimeout: 0 })
      expect(yield* defectOf(MemoryBroker.playOut)).toContain('time does nothing for a message in "jobs"')
    })()
  )

  it.effect(
    "dies, naming the queue, when a breaker never closes",
    inMemory(function* () {
      yield* Publisher.publish(Jobs, "a")
      yield* start(Jobs, () => new Transient(), { breaker: { failures: 1, cooldown: "5 minutes" } })
      expect(yield* defectOf(MemoryBroker.playOut)).toContain('round and round for a message in "jobs"')
    })
  )

  it.effect(
    "outlasts a long delay beside a timer that ticks every second",
    inMemory(function* () {
      const { events, note } = timeline()
      yield* Effect.forkChild(Effect.forever(Effect.sleep("1 second")))
      yield* start(Jobs, note)
      yield* Publisher.publish(Jobs, "a", { delay: "3 hours" })
      yield* MemoryBroker.playOut
      expect(events).toEqual(["a at 10800"])
    })
  )

  it.effect(
    "leaves a message that nobody consumes to be read, though it has an expiration",
    inMemory(function* () {
      yield* Publisher.publish(Jobs, "a", { expiration: "1 hour" })
      yield* MemoryBroker.playOut
      expect(yield* MemoryBroker.messages(Jobs)).toEqual(["a"])
      yield* TestClock.adjust("1 hour")
      expect(yield* MemoryBroker.deadLetters(Jobs)).toEqual(["a"])
    })
  )

  it.live(
    "waits in real time on the live clock",
    inMemory(function* () {
      const Quick = WorkQueue.make("quick", { schema: Schema.String, retry: { delays: [10, 20] } })
      const { events, note } = timeline()
      yield* Publisher.publish(Quick, "a")
      yield* start(Quick, (job) => Effect.andThen(Effect.sleep(5), failing(note)(job)))
      yield* MemoryBroker.playOut
      expect([events.length, yield* MemoryBroker.deadLetters(Quick)]).toEqual([3, ["a"]])
    })
  )
})
