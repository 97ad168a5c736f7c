import { describe, expect, it } from "@effect/vitest"
import { Clock, Effect, Fiber, Latch, Layer, Metric } from "effect"
import { Consumer, Health, Permanent, Publisher, Transient } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { TestClock } from "effect/testing"
import { numbers, onBoth, range, reaches, sorted } from "../support/bothBrokers.ts"
import { eventually } from "../support/index.ts"
import { inMemory, timeline } from "../support/memory.ts"

const Jobs = numbers()
const noting = (seen) => (n) => Effect.sync(() => seen.push(n))
const health = Effect.map(Health.check, ({ consumers }) => consumers[0])
const pausedGauge = Effect.map(
  Metric.snapshot,
  (all) => all.find(({ id }) => id === "effect_rabbitmq_consumers_paused").state.value
)

describe.concurrent("a paused consumer", () => {
  onBoth("finishes what runs, holds nothing else, and shows in health and metrics", function* (rig) {
    const [seen, gate] = [[], yield* Latch.make()]
    yield* Publisher.publishAll(Jobs, range(10))
    yield* Layer.build(Consumer.layer(Jobs, (n) => Effect.andThen(noting(seen)(n), gate.await), { prefetch: 5 }))
    yield* Effect.andThen(reaches(seen, 1), Consumer.pause(Jobs))
    yield* Effect.andThen(Consumer.pause(Jobs), rig.unacked({ jobs: 1 }))
    yield* Effect.andThen(gate.open, rig.holds({ jobs: 9 }))
    yield* rig.unacked({})
    expect(yield* Health.check).toMatchObject({
      healthy: true,
      consumers: [{ state: "paused", pausedBy: "user", consuming: false, inFlight: 0 }]
    })
    expect([seen, yield* pausedGauge]).toEqual([[0], 1])
    yield* Effect.andThen(Consumer.resume(Jobs), rig.holds({}))
    expect([sorted(seen), yield* pausedGauge, (yield* health).state]).toEqual([range(10), 0, "consuming"])
  })

  onBoth("can be paused by its own handler, stays so through a reconnect, and drains", function* (rig) {
    const seen = []
    yield* Publisher.publishAll(Jobs, range(5))
    const handler = (n) => Effect.andThen(Consumer.pause(Jobs), noting(seen)(n))
    const fiber = yield* Effect.forkScoped(Consumer.run(Jobs, handler, { prefetch: 5 }))
    yield* Effect.andThen(rig.holds({ jobs: 4 }), rig.drop)
    expect(yield* Health.depth(Jobs)).toMatchObject({ consumers: 0 })
    yield* Fiber.interrupt(fiber)
    expect([seen, yield* pausedGauge]).toEqual([[0], 0])
  })

  onBoth("that is resumed at once, again and again, runs each message once within its concurrency", function* (rig) {
    const seen = []
    let [running, most] = [0, 0]
    const handler = Effect.fnUntraced(function* (n) {
      most = Math.max(most, ++running)
      yield* Effect.sleep(2)
      running--
      seen.push(n)
    })
    yield* Publisher.publishAll(Jobs, range(100))
    yield* Layer.build(Consumer.layer(Jobs, handler, { concurrency: 3, prefetch: 10 }))
    for (const round of range(8)) {
      yield* Effect.all([Consumer.pause(Jobs), Consumer.resume(Jobs)], { concurrency: 1 + (round % 2) })
      if (round > 3) yield* reaches(seen, 10 * (round - 3))
    }
    yield* rig.holds({})
    expect([sorted(seen), most]).toEqual([range(100), 3])
  })
})

describe.concurrent("a breaker", () => {
  const Brief = numbers({ retry: { delays: ["10 seconds", "30 seconds"] } })

  onBoth("pauses, probes through a reconnect without spending retries, and resumes", function* (rig) {
    const [failed, done] = [[], []]
    let down = true
    const handler = (n) => (down ? Effect.andThen(noting(failed)(n), new Transient()) : noting(done)(n))
    yield* Publisher.publishAll(Jobs, range(20))
    yield* Layer.build(Consumer.layer(Jobs, handler, { prefetch: 5, breaker: { failures: 2, cooldown: 30 } }))
    yield* Effect.andThen(reaches(failed, 6), rig.holds({ jobs: 18, jobs_retry_1h: 2 }))
    expect([yield* health, yield* pausedGauge]).toMatchObject([{ state: "paused", pausedBy: "breaker" }, 1])
    yield* Effect.andThen(rig.drop, reaches(failed, failed.length + 2))
    down = false
    yield* rig.holds({ jobs_retry_1h: 2 })
    expect(sorted([...new Set(done)])).toEqual(range(20).slice(2))
    expect([(yield* health).pausedBy, yield* pausedGauge]).toEqual([undefined, 0])
  })

  onBoth("counts a batch as one failure, holds nothing while open, and drains without waiting", function* (rig) {
    yield* Publisher.publishAll(Jobs, range(20))
    const options = { size: 4, within: "1 minute", breaker: { failures: 2, cooldown: "1 hour" } }
    const fiber = yield* Effect.forkScoped(Consumer.runBatch(Jobs, () => new Transient(), options))
    yield* Effect.andThen(rig.holds({ jobs: 12, jobs_retry_1h: 8 }), rig.unacked({}))
    yield* Consumer.resume(Jobs)
    expect(yield* health).toMatchObject({ pausedBy: "breaker", consuming: false })
    yield* Fiber.interrupt(fiber)
  })

  const outage = (consume) =>
    Effect.gen(function* () {
      const done = []
      const work = (bodies) =>
        Effect.flatMap(Clock.currentTimeMillis, (now) =>
          now < 600_000 ? new Transient() : Effect.sync(() => void done.push(...bodies))
        ).pipe(Effect.delay(10))
      yield* Publisher.publishAll(Brief, range(60))
      yield* Effect.andThen(Layer.build(consume(work)), MemoryBroker.playOut)
      return { done: sorted(done), dead: (yield* MemoryBroker.deadLetters(Brief)).length }
    })
  const breaker = { failures: 3, cooldown: "20 seconds" }
  const singly = (options) => (work) => Consumer.layer(Brief, (n) => work([n]), { concurrency: 4, ...options })

  it.effect.each([
    ["single messages", singly({ breaker }), { done: range(60), dead: 0 }],
    [
      "batches",
      (work) => Consumer.layerBatch(Brief, work, { size: 5, within: 50, breaker }),
      { done: range(60), dead: 0 }
    ],
    ["which without it all die", singly({}), { done: [], dead: 60 }]
  ])("keeps a backlog out of the DLQ for a ten-minute outage: %s", ([, consume, expected]) =>
    inMemory(function* () {
      expect(yield* outage(consume)).toEqual(expected)
    })()
  )

  it.effect(
    "probes with one message after each cooldown, without waiting for a batch to fill",
    inMemory(function* () {
      const { events, note } = timeline()
      const handler = (bodies) =>
        Effect.flatMap(note(bodies.length), (count) => (count < 4 ? new Transient() : Effect.void))
      yield* Publisher.publishAll(Jobs, range(5))
      const options = { size: 2, within: "1 minute", breaker: { failures: 1, cooldown: "10 seconds" } }
      yield* Effect.andThen(Layer.build(Consumer.layerBatch(Jobs, handler, options)), TestClock.adjust("5 minutes"))
      expect(events).toEqual(["2 at 0", "1 at 10", "1 at 20", "1 at 30", "2 at 30"])
    })
  )

  it.effect(
    "stays closed for failures that are permanent, or not in a row",
    inMemory(function* () {
      const results = [new Transient(), Effect.void, new Transient(), new Permanent(), new Permanent()]
      yield* Publisher.publishAll(Jobs, range(5))
      yield* Layer.build(Consumer.layer(Jobs, (n) => results[n], { breaker: { failures: 2, cooldown: 1000 } }))
      expect([yield* MemoryBroker.messages(Jobs), (yield* health).state]).toEqual([[], "consuming"])
    })
  )

  it.effect(
    "lets a message that always fails reach the DLQ while others succeed, even at a threshold of 1",
    inMemory(function* () {
      const handler = (n) => (n === 0 ? new Transient() : Effect.void)
      yield* Layer.build(Consumer.layer(Brief, handler, { breaker: { failures: 1, cooldown: 1000 } }))
      for (const n of range(20)) yield* Effect.andThen(Publisher.publish(Brief, n), TestClock.adjust("5 seconds"))
      expect(yield* MemoryBroker.deadLetters(Brief)).toEqual([0])
    })
  )
})

describe.concurrent("a rate limit", () => {
  onBoth("holds across slots", function* ({ holds }) {
    const starts = []
    yield* Publisher.publishAll(Jobs, range(11))
    const began = performance.now()
    const options = { concurrency: 4, rateLimit: { messages: 5, per: 200 } }
    yield* Layer.build(Consumer.layer(Jobs, () => noting(starts)(performance.now() - began), options))
    yield* holds({})
    expect(starts).toHaveLength(11)
    expect(starts.filter((at, index) => at < 40 * index - 1)).toEqual([])
  })

  onBoth("holds through a pause and a lost connection, and does not hold up a drain", function* (rig) {
    const seen = []
    yield* Publisher.publishAll(Jobs, range(5))
    const options = { concurrency: 3, rateLimit: { messages: 1, per: "10 minutes" }, drainTimeout: Infinity }
    const fiber = yield* Effect.forkScoped(Consumer.run(Jobs, noting(seen), options))
    yield* Effect.andThen(rig.holds({ jobs: 4 }), Consumer.pause(Jobs))
    yield* Effect.andThen(rig.unacked({}), Consumer.resume(Jobs))
    yield* Effect.andThen(rig.unacked({ jobs: 3 }), rig.drop)
    yield* eventually(health, ({ consuming }) => consuming)
    yield* Effect.andThen(Fiber.interrupt(fiber), rig.unacked({}))
    expect([seen, sorted(yield* rig.values("jobs"))]).toEqual([[0], [1, 2, 3, 4]])
  })

  it.effect(
    "spaces starts evenly, first come first served, and saves up nothing while idle",
    inMemory(function* () {
      const { events, note } = timeline()
      const options = { concurrency: 3, prefetch: 20, rateLimit: { messages: 2, per: "1 second" } }
      yield* Effect.andThen(Layer.build(Consumer.layer(Jobs, note, options)), TestClock.adjust("1 minute"))
      yield* Effect.andThen(Publisher.publishAll(Jobs, range(10)), MemoryBroker.playOut)
      expect(events).toEqual(range(10).map((n) => `${n} at ${60 + n / 2}`))
    })
  )

  it.effect(
    "charges a batch for each of its messages",
    inMemory(function* () {
      const { events, note } = timeline()
      yield* Publisher.publishAll(Jobs, range(6))
      const options = { size: 3, within: 1000, rateLimit: { messages: 1, per: "1 second" } }
      yield* Layer.build(Consumer.layerBatch(Jobs, (bodies) => Effect.asVoid(note(bodies)), options))
      yield* MemoryBroker.playOut
      expect(events).toEqual(["0,1,2 at 0", "3,4,5 at 3"])
    })
  )
})

it.effect.each([
  ["breaker.failures", { breaker: { failures: 0, cooldown: 1 } }],
  ["breaker.cooldown", { breaker: { failures: 1 } }],
  ["breaker.cooldown", { breaker: { failures: 1, cooldown: Infinity } }],
  ["orderBy", { orderBy: "userId" }],
  ["retryInPlace", { retryInPlace: "5 seconds" }],
  ["rateLimit.per", { rateLimit: { messages: 1, per: Infinity } }],
  ["rateLimit.messages", { rateLimit: { messages: 0.5, per: 1 } }],
  ["rateLimit.per", { rateLimit: { messages: 1, per: 0 } }]
])("an impossible %s is refused by name", ([field, options]) =>
  inMemory(function* () {
    const error = yield* Effect.flip(Consumer.run(Jobs, () => Effect.void, options))
    expect(error.message).toContain(`Invalid ${field}`)
  })()
)
