import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Codec, Consumer, Permanent, Publisher, Topology, Transient, WorkQueue } from "effect-rabbitmq"
import { eventually, eventuallyEqual } from "./support/index.ts"
import { consume, inService, takeWhen, withBroker } from "./support/service.ts"

const codec = Codec.text
const retry = { delays: [20] }
const namesIn = (vhost) => Effect.map(vhost.queues, (queues) => queues.map(({ name }) => name))
const failing = (text) => (text === "good" ? Effect.void : text === "bad" ? new Permanent() : new Transient())

/** One message of each fate, through the definition's own publisher and consumer. */
const runsTheLadder = Effect.fnUntraced(function* (vhost, queue) {
  const seen = yield* consume(queue, failing)
  yield* Publisher.publishAll(queue, ["good", "bad", "flaky"])
  const dead = yield* takeWhen(vhost, `${queue.name}_dlq`, 2)
  expect(dead.map(({ text }) => text).toSorted()).toEqual(["bad", "flaky"])
  expect(seen.map(({ retryCount, value }) => `${value} ${retryCount}`)).toEqual([
    "good 0",
    "bad 0",
    "flaky 0",
    "flaky 1"
  ])
  yield* eventuallyEqual(vhost.counts(queue.name), { ready: 0, unacked: 0 })
})

describe.concurrent("extra arguments", () => {
  it.live(
    "go on the main queue alone, where a length limit refuses publishes and drops nothing",
    inService(function* (vhost) {
      const queue = WorkQueue.make("jobs", { codec, retry, arguments: { "x-max-length": 2 } })
      let confirmed = 0
      const fill = Effect.forever(Effect.map(Publisher.publish(queue, "a"), () => confirmed++))
      expect(yield* Effect.flip(fill)).toMatchObject({ isRetryable: true, reason: { _tag: "Refused" } })
      expect(yield* vhost.client.depth("jobs")).toBeGreaterThanOrEqual(confirmed)
      expect(yield* vhost.client.depth("jobs_dlq")).toBe(0)
      const limited = (yield* vhost.queues).filter((info) => info.arguments["x-max-length"] === 2)
      expect(limited.map(({ name }) => name)).toEqual(["jobs"])
    })
  )

  it.live(
    "can give messages a time to live, after which they are dead letters",
    inService(function* (vhost) {
      yield* Publisher.publish(WorkQueue.make("jobs", { codec, retry, arguments: { "x-message-ttl": 20 } }), "stale")
      expect(yield* takeWhen(vhost, "jobs_dlq", 1)).toMatchObject([{ text: "stale" }])
    })
  )
})

describe.concurrent("a classic queue", () => {
  it.live(
    "retries and dead-letters through classic queues",
    inService(function* (vhost) {
      yield* runsTheLadder(vhost, WorkQueue.make("jobs", { codec, retry, type: "classic" }))
      expect((yield* vhost.queues).map(({ type }) => type)).toEqual(["classic", "classic", "classic"])
    })
  )

  it.live(
    "delivers by priority, and a retry keeps its priority",
    inService(function* () {
      const queue = WorkQueue.make("jobs", { codec, retry, type: "classic", arguments: { "x-max-priority": 9 } })
      yield* Publisher.publishAll(queue, ["1", "9", "5"], (text) => ({ priority: Number(text) }))
      const seen = yield* consume(queue, (text, { willRetry }) =>
        text === "9" && willRetry ? new Transient() : Effect.void
      )
      yield* eventually(() => seen.length === 4)
      expect(seen.filter(({ retryCount }) => retryCount === 0).map(({ value }) => value)).toEqual(["9", "5", "1"])
      expect(seen.find(({ retryCount }) => retryCount === 1)).toMatchObject({ value: "9", priority: 9 })
    })
  )

  it.live(
    "loses no dead letter when its DLQ has been deleted",
    inService(function* (vhost) {
      const queue = WorkQueue.make("jobs", { codec, retry, type: "classic" })
      yield* consume(queue, failing)
      yield* vhost.client.deleteQueue("jobs_dlq")
      yield* vhost.client.publish("jobs", "bad")
      expect(yield* takeWhen(vhost, "jobs_dlq", 1)).toMatchObject([{ text: "bad" }])
    })
  )
})

describe.concurrent("an external queue", () => {
  it.live.each(["classic", "quorum"])("of type %s, with no dead-letter route, loses no failure", (type) =>
    inService(function* (vhost) {
      const theirs = { "x-queue-type": type, "x-max-length": 1000 }
      yield* vhost.client.declareQueue("theirs", theirs)
      yield* runsTheLadder(vhost, WorkQueue.external("theirs", { codec, retry }))
      expect((yield* vhost.queue("theirs")).arguments).toEqual(theirs)
    })()
  )

  it.live(
    "is not created where it is missing, and the error names it",
    inService(function* (vhost) {
      const queue = WorkQueue.external("theirs", { codec, retry })
      const errors = [
        yield* Effect.flip(Consumer.run(queue, failing)),
        yield* Effect.flip(Publisher.publish(queue, "a"))
      ]
      const named = { isRetryable: false, message: expect.stringContaining("no queue 'theirs'") }
      expect(errors).toMatchObject([named, named])
      expect(yield* namesIn(vhost)).not.toContain("theirs")
    })
  )

  it.live(
    "can leave dead letters to its owner's route",
    inService(function* (vhost) {
      yield* vhost.client.declareQueue("their_failures")
      const route = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "their_failures" }
      yield* vhost.client.declareQueue("theirs", route)
      yield* consume(WorkQueue.external("theirs", { codec, retry, deadLetter: "policy" }), failing)
      yield* vhost.client.publish("theirs", "flaky")
      expect(yield* takeWhen(vhost, "their_failures", 1)).toMatchObject([{ text: "flaky" }])
      expect(yield* namesIn(vhost)).not.toContain("theirs_dlq")
    })
  )
})

describe.concurrent("permissions", () => {
  it.live.each([
    ["the definition", { declare: false }, {}],
    ["the Broker", {}, { declare: false }]
  ])("to configure are not needed with declaring switched off on %s", ([, onQueue, onBroker]) =>
    inService(function* (vhost, logs) {
      const queue = WorkQueue.make("jobs", { codec, retry, ...onQueue })
      yield* Topology.declare(queue)
      const { url } = yield* vhost.addUser({ configure: "^$" })
      yield* runsTheLadder(vhost, queue).pipe(withBroker({ url, ...onBroker }))
      expect(logs.text()).not.toContain("ACCESS_REFUSED")
    })()
  )

  it.live(
    "with declaring switched off and nothing ready-made, nothing is created and both sides fail",
    inService(function* (vhost) {
      const queue = WorkQueue.make("jobs", { codec, declare: false })
      expect((yield* Effect.flip(Consumer.run(queue, failing))).reason._tag).toBe("NotFound")
      expect((yield* Effect.flip(Publisher.publish(queue, "a"))).message).toContain("no exchange 'jobs_routes'")
      expect(yield* vhost.queues).toEqual([])
    })
  )

  it.live(
    "on the queue's name as a prefix are enough, and reach no further",
    inService(function* (vhost) {
      const { url } = yield* vhost.addUser({ configure: "^jobs", write: "^jobs", read: "^jobs" })
      yield* Effect.gen(function* () {
        yield* runsTheLadder(vhost, WorkQueue.make("jobs", { codec, retry }))
        const refused = yield* Effect.flip(Consumer.run(WorkQueue.make("other", { codec }), failing))
        expect(refused.reason._tag).toBe("AccessRefused")
      }).pipe(withBroker({ url }))
    })
  )
})

describe.concurrent("publishing past the main queue", () => {
  const Jobs = WorkQueue.make("jobs", { codec, retry: { delays: ["1 hour", 200, 20] } })

  it.live(
    "to a retry step waits that step's delay, and goes on up the ladder from there",
    inService(function* (vhost) {
      const times = []
      const seen = yield* consume(Jobs, () => (times.push(performance.now()), new Transient()))
      const sentAt = performance.now()
      yield* Publisher.publish(Jobs, "a", { to: { retry: 2 } })
      yield* takeWhen(vhost, "jobs_dlq", 1)
      expect(seen.map(({ retryCount }) => retryCount)).toEqual([2, 3])
      expect(times[0] - sentAt).toBeGreaterThanOrEqual(195)
    })
  )

  it.live(
    "to the DLQ records the queue that the message belongs to",
    inService(function* (vhost) {
      const messageId = yield* Publisher.publish(Jobs, "a", { to: "deadLetters" })
      const headers = { "x-dead-queue": "jobs", "x-dead-reason": "published" }
      expect(yield* takeWhen(vhost, "jobs_dlq", 1)).toMatchObject([{ text: "a", properties: { messageId, headers } }])
      expect(yield* vhost.client.depth("jobs")).toBe(0)
    })
  )

  it.live(
    "to a place that the definition does not have is refused, with nothing sent",
    inService(function* (vhost) {
      const byPolicy = WorkQueue.make("jobs", { codec, deadLetter: "policy" })
      for (const [queue, to, why] of [
        [Jobs, { retry: 0 }, "from 1 to 3"],
        [Jobs, { retry: 4 }, "from 1 to 3"],
        [byPolicy, "deadLetters", "policy"]
      ]) {
        const error = yield* Effect.flip(Publisher.publish(queue, "a", { to }))
        expect(error).toMatchObject({ reason: { _tag: "Unencodable" }, message: expect.stringContaining(why) })
      }
      expect(yield* vhost.queues).toEqual([])
    })
  )
})
