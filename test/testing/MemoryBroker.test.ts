import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Schema } from "effect"
import { DeadLetters, Permanent, Publisher, Topology, Transient } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { TestClock } from "effect/testing"
import { readFileSync } from "node:fs"
import { defectOf, define, inMemory, start, timeline } from "../support/memory.ts"

const Jobs = define()

describe("reading queues", () => {
  it.effect(
    "gives decoded values in order, unpacks packs, and takes nothing away",
    inMemory(function* () {
      const Packed = define({ schema: Schema.Struct({ at: Schema.Date }), packing: true })
      const values = [1, 2, 3].map((n) => ({ at: new Date(n) }))
      yield* Publisher.publishAll(Packed, values)
      expect(yield* MemoryBroker.messages(Packed)).toEqual(values)
      expect(yield* MemoryBroker.peek("jobs")).toHaveLength(1)
      expect([yield* MemoryBroker.delayed(Packed), yield* MemoryBroker.deadLetters(Packed)]).toEqual([[], []])
    })
  )

  it.effect(
    "shows a malformed body as bytes, and does not pass it off as a value",
    inMemory(function* () {
      const { events, note } = timeline()
      yield* start(Jobs, note)
      yield* MemoryBroker.publishRaw(Jobs, "{cut off", { headers: { from: "python" } })
      yield* MemoryBroker.publishRaw(Jobs, '"whole"')
      const [letter] = yield* MemoryBroker.peek("jobs_dlq")
      expect([String(letter.body), letter.headers, events]).toEqual(["{cut off", { from: "python" }, ["whole at 0"]])
      expect(yield* defectOf(MemoryBroker.deadLetters(Jobs))).toContain("does not decode")
    })
  )

  it.effect(
    "dies for a queue that does not exist",
    inMemory(function* () {
      expect(yield* defectOf(MemoryBroker.messages(Jobs))).toContain('There is no queue "jobs"')
      expect(yield* defectOf(MemoryBroker.delayed(Jobs))).toContain('There is no queue "jobs"')
    })
  )

  it.effect(
    "lets DeadLetters read and replay",
    inMemory(function* () {
      const { events, note } = timeline()
      let broken = true
      yield* start(Jobs, (job) => (broken ? new Permanent() : note(job)))
      yield* Publisher.publishAll(Jobs, ["a", "b"])
      yield* MemoryBroker.playOut
      expect((yield* DeadLetters.peek(Jobs)).map(({ reason }) => reason)).toEqual(["rejected", "rejected"])
      broken = false
      expect(yield* DeadLetters.replay(Jobs)).toBe(2)
      expect([yield* MemoryBroker.deadLetters(Jobs), events]).toEqual([[], ["a at 0", "b at 0"]])
    })
  )
})

describe("faults", () => {
  it.effect(
    "a dropped connection redelivers what was running",
    inMemory(function* () {
      const { events, note } = timeline()
      yield* Publisher.publish(Jobs, "a")
      yield* start(Jobs, (_, { redelivered }) => Effect.andThen(note(redelivered), Effect.sleep("5 seconds")))
      yield* TestClock.adjust("1 second")
      yield* MemoryBroker.dropConnections
      yield* MemoryBroker.playOut
      expect(events).toEqual(["false at 0", "true at 5"])
    })
  )

  it.effect(
    "an outage fails publishes and holds up retries until it is over",
    inMemory(function* () {
      const { events, note } = timeline()
      yield* start(Jobs, (job, { retryCount }) => (retryCount === 0 ? new Transient() : note(job)))
      yield* Publisher.publish(Jobs, "a")
      yield* MemoryBroker.idle
      yield* MemoryBroker.outage("10 minutes")
      yield* MemoryBroker.dropConnections
      expect((yield* Effect.flip(Publisher.publish(Jobs, "b"))).reason._tag).toBe("NotSent")
      yield* TestClock.adjust("9 minutes")
      expect([events, yield* MemoryBroker.messages(Jobs)]).toEqual([[], ["a"]])
      yield* MemoryBroker.playOut
      expect(events).toEqual([expect.stringMatching(/^a at 6[0-3]\d/)])
    })
  )

  it.effect(
    "a handler that publishes through an outage goes on after a restore",
    inMemory(function* () {
      const Out = define({}, "out")
      const forward = Publisher.publish(Out, "b", { whenDisconnected: "wait", timeout: "1 hour" })
      yield* Publisher.publish(Jobs, "a")
      yield* start(Jobs, (_, { redelivered }) =>
        redelivered ? Effect.void : Effect.orDie(Effect.andThen(MemoryBroker.outage(), forward))
      )
      expect(yield* defectOf(MemoryBroker.playOut)).toContain("the outage lasts until MemoryBroker.restore")
      yield* MemoryBroker.restore
      yield* MemoryBroker.playOut
      expect(yield* MemoryBroker.messages(Out)).toEqual(["b"])
    })
  )

  it.effect(
    "waits for the crash suspects that repeated drops make",
    inMemory(function* () {
      const { events, note } = timeline()
      let drops = 3
      yield* Publisher.publish(Jobs, "a")
      yield* start(Jobs, (_, { headers }) =>
        drops-- > 0 ? MemoryBroker.dropConnections : note("x-crash-suspect" in headers)
      )
      yield* MemoryBroker.playOut
      expect(events).toEqual([expect.stringMatching(/^true/)])
    })
  )

  it.effect(
    "refuses as many publishes as asked, and a refused retry copy is not lost",
    inMemory(function* () {
      const { events, note } = timeline()
      yield* MemoryBroker.refusePublishes()
      expect((yield* Effect.flip(Publisher.publish(Jobs, "a"))).reason._tag).toBe("Refused")
      yield* Publisher.publish(Jobs, "b")
      yield* MemoryBroker.refusePublishes(2)
      yield* start(Jobs, (job, { retryCount }) => (retryCount === 0 ? new Transient() : note(job)))
      yield* MemoryBroker.playOut
      expect(events).toEqual(["b at 60.3"])
    })
  )
})

describe("MemoryBroker.layer", () => {
  it.effect(
    "takes the Broker's options",
    inMemory(
      function* () {
        const worker = yield* start(Jobs, () => Effect.void)
        yield* MemoryBroker.idle
        yield* MemoryBroker.dropConnections
        expect((yield* Effect.flip(Fiber.join(worker))).reason._tag).toBe("GaveUp")
      },
      { reconnect: false }
    )
  )

  it.effect.each([{ "x-expires": 1000 }, { "x-overflow": "reject-publish-dlx" }])(
    "refuses %o, which it does not model",
    (table) =>
      inMemory(function* () {
        const error = yield* Effect.flip(Topology.declare(define({ type: "classic", arguments: table })))
        expect(error.message).toMatch(new RegExp(`does not model .*'${Object.keys(table)[0]}'`))
      })()
  )

  it.effect(
    "keeps a retry that finds its queue full, and forwards it later",
    inMemory(function* () {
      const Small = define({ arguments: { "x-max-length": 1 } })
      const { events, note } = timeline()
      yield* Publisher.publish(Small, "retry", { to: { retry: 1 } })
      yield* Publisher.publish(Small, "first")
      yield* TestClock.adjust("2 minutes")
      expect([yield* MemoryBroker.messages(Small), yield* MemoryBroker.delayed(Small)]).toEqual([["first"], ["retry"]])
      yield* start(Small, note)
      yield* MemoryBroker.playOut
      expect(events).toEqual(["first at 120", "retry at 240"])
    })
  )
})

it("the manual shows the very test that runs here", () => {
  const [page, test] = ["../../docs/testing.md", "example.test.ts"].map((path) =>
    readFileSync(new URL(path, import.meta.url), "utf8")
  )
  expect(page).toContain("```ts\n" + test + "```")
})
