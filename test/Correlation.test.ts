import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Codec, Correlation, Failure, Publisher, Transient, WorkQueue } from "effect-rabbitmq"
import { eventually } from "./support/index.ts"
import { consume, inService, takeWhen } from "./support/service.ts"

const [Jobs, Next] = ["jobs", "next"].map((name) =>
  WorkQueue.make(name, { codec: Codec.text, retry: { delays: [20] } })
)
const idsOf = (taken) => Object.fromEntries(taken.map(({ properties, text }) => [text, properties.correlationId]))

describe.concurrent("the correlation id", () => {
  it.live(
    "comes from the publishing fiber, unless the publish gives its own",
    inService(function* (vhost) {
      yield* Effect.all([
        Publisher.publish(Jobs, "one"),
        Publisher.publishAll(Jobs, ["many"]),
        Publisher.publish(Jobs, "own", { correlationId: "c2" })
      ]).pipe(Correlation.withId("c1"))
      yield* Publisher.publish(Jobs, "none")
      expect(idsOf(yield* takeWhen(vhost, "jobs", 4))).toEqual({ one: "c1", many: "c1", own: "c2", none: undefined })
    })
  )

  it.live(
    "is in the handler's context and in every log line about the message, through retries and into the DLQ",
    inService(function* (vhost, logs) {
      const inContext = []
      yield* consume(Jobs, () =>
        Effect.gen(function* () {
          inContext.push(yield* Correlation.Current)
          yield* Effect.log("working")
          return yield* new Transient()
        })
      )
      yield* Publisher.publish(Jobs, "a", { messageId: "m1" }).pipe(Correlation.withId("c1"))
      expect(idsOf(yield* takeWhen(vhost, "jobs_dlq", 1))).toEqual({ a: "c1" })
      expect(inContext).toEqual(["c1", "c1"])
      const annotations = { correlationId: "c1", messageId: "m1", queue: "jobs" }
      expect(logs.entries.filter(({ text }) => text.includes("m1"))).toMatchObject(
        ["INFO", "WARN", "INFO", "ERROR"].map((level) => ({ level, annotations }))
      )
    })
  )

  it.live(
    "is inherited by what a handler publishes, and never passes between concurrent handlers",
    inService(function* (vhost) {
      const texts = ["a", "b", "c", "none"]
      let started = 0
      const forward = (text) => {
        started++
        const allRunning = eventually(() => started === texts.length)
        return Effect.andThen(allRunning, Failure.transient(Publisher.publish(Next, text)))
      }
      yield* consume(Jobs, forward, { concurrency: 4 }).pipe(Correlation.withId("start-up"))
      yield* Publisher.publishAll(Jobs, texts, (text) => (text === "none" ? {} : { correlationId: `id-${text}` }))
      expect(idsOf(yield* takeWhen(vhost, "next", 4))).toEqual({ a: "id-a", b: "id-b", c: "id-c", none: undefined })
    })
  )

  it.live(
    "stays on one line in a log, and exact on the message",
    inService(function* (_, logs) {
      const id = "c1\nERROR forged \u001b[2J"
      const seen = yield* consume(Jobs, () => Effect.log("working"))
      yield* Effect.andThen(Effect.log("sending"), Publisher.publish(Jobs, "a")).pipe(Correlation.withId(id))
      yield* eventually(() => logs.text().includes("working"))
      expect(seen[0].correlationId).toBe(id)
      expect(logs.entries.flatMap(({ annotations }) => annotations.correlationId ?? [])).toEqual(
        Array(2).fill("c1\\nERROR forged \\u001b[2J")
      )
    })
  )

  it.live(
    "that does not fit a message fails the publish by name",
    inService(function* () {
      const error = yield* Effect.flip(Publisher.publish(Jobs, "a").pipe(Correlation.withId("é".repeat(128))))
      expect(error.message).toContain("Invalid correlationId: expected text of at most 255 bytes")
    })
  )
})

describe("Correlation.fromHeaders", () => {
  it.each([
    ["x-correlation-id before x-request-id", { "x-request-id": "other", "x-correlation-id": "id" }],
    ["any letter case, without spaces", { "X-Request-ID": " id " }],
    ["the first of a list", { "x-correlation-id": ["id", "other"] }],
    ["the next header after a blank one", { "x-correlation-id": " ", "x-request-id": "id" }],
    ["the next header after one that is too long", { "x-correlation-id": "a".repeat(256), "x-request-id": "id" }],
    ["the Fetch API's Headers", new Headers({ "X-Correlation-Id": "id" })]
  ])("takes %s", (_, headers) => {
    expect(Correlation.fromHeaders(headers)).toBe("id")
  })

  it("makes a new id for each request that has none", () => {
    const ids = [{}, { "x-request-id": undefined }, { "x-request-id": [] }].map(Correlation.fromHeaders)
    expect(new Set(ids).size).toBe(3)
    for (const id of ids) expect(id).toMatch(/^[\da-f-]{36}$/)
  })
})
