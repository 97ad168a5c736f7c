import { describe, expect, it } from "@effect/vitest"
import { Effect, Exit, Latch, Result } from "effect"
import { Consumer, Permanent, Publisher, Requeue, Topology, Transient } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { TestClock } from "effect/testing"
import { beginDrain, numbers, onBoth, range, reaches, sorted } from "../support/bothBrokers.ts"
import { inMemory, timeline } from "../support/memory.ts"

const Jobs = numbers()
const never = "20 minutes"

const start = (options, handler = () => Effect.void) => {
  const batches = []
  const noting = (bodies, deliveries) => Effect.suspend(() => (batches.push(bodies), handler(bodies, deliveries)))
  return Effect.map(Effect.forkScoped(Consumer.runBatch(Jobs, noting, options)), (fiber) => ({ batches, fiber }))
}

describe.concurrent("a batch", () => {
  onBoth("goes when it is full, with a delivery for each body", function* ({ holds }) {
    yield* Publisher.publishAll(Jobs, range(7), (n) => ({ messageId: `m${n}` }))
    const ids = []
    const { batches } = yield* start({ size: 3, within: never }, (_, deliveries) =>
      Effect.sync(() => void ids.push(deliveries.map(({ messageId }) => messageId).join()))
    )
    yield* holds({ jobs: 1 })
    expect(batches.map(String)).toEqual(["0,1,2", "3,4,5"])
    expect(ids).toEqual(["m0,m1,m2", "m3,m4,m5"])
  })

  onBoth("goes unfilled once its time is up, and not before", function* ({ holds }) {
    yield* Publisher.publish(Jobs, 1)
    const began = performance.now()
    const { batches } = yield* start({ size: 100, within: 300 })
    yield* reaches(batches, 1)
    expect(performance.now() - began).toBeGreaterThanOrEqual(299)
    yield* holds({})
  })

  onBoth("fails as a whole", function* ({ holds }) {
    yield* Publisher.publishAll(Jobs, range(6))
    yield* start({ size: 3, within: never }, ([first]) => (first === 0 ? new Transient() : new Permanent()))
    yield* holds({ jobs_retry_1h: 3, jobs_dlq: 3 })
  })

  onBoth("can give each message an outcome of its own", function* ({ holds, values }) {
    const results = [
      [undefined, Result.succeed(1), Exit.succeed(1)],
      [new Permanent(), Result.fail(new Permanent()), Exit.fail(new Permanent())],
      [new Transient(), Exit.die("a bug"), new Error("not classified")],
      [new Requeue()]
    ].flat()
    yield* Publisher.publishAll(Jobs, range(10))
    const { batches } = yield* start({ size: 10, within: never }, () => Effect.succeed(results))
    yield* holds({ jobs: 1, jobs_dlq: 3, jobs_retry_1h: 3 })
    expect(sorted(yield* values("jobs_dlq"))).toEqual([3, 4, 5])
    expect(sorted(yield* values("jobs_retry_1h"))).toEqual([6, 7, 8])
    expect(batches).toEqual([range(10)])
  })

  onBoth("with too few or too many results is retried, with an error that says so", function* ({ holds, logs }) {
    yield* Publisher.publishAll(Jobs, range(4))
    yield* start({ size: 2, within: never }, ([first]) => Effect.succeed(first === 0 ? [] : Array(3).fill(undefined)))
    yield* holds({ jobs_retry_1h: 4 })
    expect(logs.at("ERROR").join()).toMatch(/gave 0 results for 2 messages[^]*gave 3 results for 2 messages/)
  })

  onBoth("leaves out a body that does not decode, which is dead-lettered alone", function* ({ holds, put, values }) {
    yield* Topology.declare(Jobs)
    for (const body of ["1", '"two"', "3", "4"]) yield* put("jobs", Buffer.from(body))
    const { batches } = yield* start({ size: 3, within: never })
    yield* holds({ jobs_dlq: 1 })
    expect([batches, yield* values("jobs_dlq")]).toEqual([[[1, 3, 4]], ["two"]])
  })

  onBoth("has a prefetch of two batches a slot, and in a drain only those that run finish", function* (rig) {
    const gate = yield* Latch.make()
    yield* Publisher.publishAll(Jobs, range(30))
    const { batches, fiber } = yield* start({ size: 5, within: never, concurrency: 2 }, () => gate.await)
    yield* Effect.andThen(rig.unacked({ jobs: 20 }), reaches(batches, 2))
    const drained = yield* beginDrain(fiber)
    yield* Effect.andThen(gate.open, drained)
    yield* Effect.andThen(rig.unacked({}), rig.holds({ jobs: 20 }))
    expect(sorted(batches.flat())).toEqual(range(10))
    expect(sorted(yield* rig.values("jobs"))).toEqual(range(30).slice(10))
  })

  onBoth("that is filling has each message once after a pause and after a lost connection", function* (rig) {
    yield* Publisher.publishAll(Jobs, range(2))
    const { batches } = yield* start({ size: 4, within: never, isolateCrashes: false })
    yield* rig.unacked({ jobs: 2 })
    yield* Effect.andThen(Consumer.pause(Jobs), rig.unacked({}))
    yield* Effect.andThen(Consumer.resume(Jobs), rig.unacked({ jobs: 2 }))
    yield* rig.drop
    yield* Publisher.publishAll(Jobs, [2, 3])
    yield* rig.holds({})
    expect(batches.map(sorted)).toEqual([range(4)])
  })

  onBoth("that keeps coming back has its messages run alone, without waiting to fill", function* (rig) {
    const gate = yield* Latch.make()
    yield* Publisher.publishAll(Jobs, range(3))
    const { batches } = yield* start({ size: 3, within: never, drainTimeout: 0 }, () => gate.await)
    for (const round of [1, 2, 3]) yield* Effect.andThen(reaches(batches, round), rig.drop)
    yield* Effect.all([reaches(batches, 4), gate.open, rig.holds({})])
    expect(new Set(batches.slice(3).map(String))).toEqual(new Set(["0", "1", "2"]))
  })

  it.effect(
    "waits from its first message, however many follow",
    inMemory(function* () {
      const { events, note } = timeline()
      yield* start({ size: 10, within: "5 seconds" }, (bodies) => Effect.asVoid(note(bodies)))
      for (const n of range(5)) yield* Effect.andThen(Publisher.publish(Jobs, n), TestClock.adjust("2 seconds"))
      yield* MemoryBroker.playOut
      expect(events).toEqual(["0,1,2 at 5", "3,4 at 11"])
    })
  )

  it.effect(
    "goes on filling while every slot is busy",
    inMemory(function* () {
      const { batches } = yield* start({ size: 10, within: 0 }, () => Effect.sleep("1 minute"))
      for (const n of range(5)) yield* Effect.andThen(Publisher.publish(Jobs, n), TestClock.adjust("2 seconds"))
      yield* MemoryBroker.playOut
      expect(batches).toEqual([[0], [1, 2, 3, 4]])
    })
  )

  it.effect(
    "that is impossible is refused by name",
    inMemory(function* () {
      const cases = { size: { size: 0 }, within: { within: "soon" }, prefetch: { prefetch: 4 } }
      for (const [field, wrong] of Object.entries(cases)) {
        const error = yield* Effect.flip(Consumer.runBatch(Jobs, () => Effect.void, { size: 5, within: 1, ...wrong }))
        expect(error.message).toContain(`Invalid ${field}`)
      }
    })
  )
})
