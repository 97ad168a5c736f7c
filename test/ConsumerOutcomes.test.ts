import { describe, expect, it } from "@effect/vitest"
import { Deferred, Effect, Fiber, Schema } from "effect"
import { Consumer, Permanent, Publisher, Requeue, Transient, WorkQueue } from "effect-rabbitmq"
import { eventually } from "./support/index.ts"
import { onBroker } from "./support/scene.ts"

const jobs = (options) => WorkQueue.make("jobs", { schema: Schema.String, ...options })

// The wait is long enough for a retry to stay where it was put.
const Parked = jobs({ retry: { delays: ["1 hour"] } })

const explode = () => {
  throw new Error("boom")
}

const acked = {}
const retried = { jobs_retry_1h: 1 }
const dead = { jobs_dlq: 1 }
const handedBack = { jobs: 1 }

const rows = [
  ["succeeds", () => Effect.void, acked, acked, acked],
  ["fails with Transient", () => new Transient(), retried, dead, handedBack],
  ["dies", () => Effect.die("boom"), retried, dead, handedBack],
  ["throws", explode, retried, dead, handedBack],
  ["fails with an unclassified error", () => Effect.fail("untyped"), retried, dead, handedBack],
  ["interrupts itself", () => Effect.interrupt, retried, dead, handedBack],
  ["fails with Permanent", () => new Permanent(), dead, dead, dead]
]

describe.concurrent.each(rows)("a handler that %s", (_, act, withRetries, withNone, inShutdown) => {
  const once = (headers, expected) =>
    onBroker(function* ({ holds }) {
      const seen = []
      yield* Publisher.publish(Parked, "a", { headers })
      yield* Effect.forkScoped(Consumer.run(Parked, (_, delivery) => (seen.push(delivery.willRetry), act())))
      yield* holds(expected)
      expect(seen).toEqual([headers === undefined])
    })

  it.live(`leaves ${JSON.stringify(withRetries)} with a retry left`, once(undefined, withRetries))
  it.live(`leaves ${JSON.stringify(withNone)} with none left`, once({ "x-retry-count": 1 }, withNone))
  it.live(`leaves ${JSON.stringify(inShutdown)} during shutdown`, duringShutdown(act, inShutdown))
})

function duringShutdown(act, expected, options) {
  return onBroker(function* ({ holds, sent }) {
    const started = yield* Deferred.make()
    const handler = Effect.fnUntraced(function* () {
      yield* Deferred.succeed(started, undefined)
      yield* eventually(() => sent("basic.cancel").length)
      return yield* act()
    })
    yield* Publisher.publish(Parked, "a")
    const worker = yield* Effect.forkScoped(Consumer.run(Parked, handler, options))
    yield* Deferred.await(started)
    yield* Fiber.interrupt(worker)
    yield* holds(expected)
    expect(sent("basic.publish"), "no copy, so no retry is spent").toHaveLength(1)
  })
}

describe.concurrent("a handler that times out", () => {
  it.live(
    "is interrupted and retried, and dead-lettered when no retry is left",
    onBroker(function* ({ holds, logs }) {
      let interrupted = 0
      const handler = () => Effect.onInterrupt(Effect.never, () => Effect.sync(() => interrupted++))
      yield* Publisher.publishAll(Parked, ["a", "b"], (_, index) => ({ headers: { "x-retry-count": index } }))
      yield* Effect.forkScoped(Consumer.run(Parked, handler, { timeout: "30 millis" }))
      yield* holds({ ...retried, ...dead })
      expect(interrupted).toBe(2)
      expect(logs.at("ERROR")).toEqual(Array(2).fill(expect.stringContaining("timeout of 30 ms")))
    })
  )

  it.live(
    "gives its message back during shutdown",
    duringShutdown(() => Effect.never, handedBack, { timeout: "2 seconds", drainTimeout: Infinity })
  )
})

describe.concurrent("a handler that fails with Requeue", () => {
  const requeued = (queue, expected) =>
    onBroker(function* ({ holds }) {
      const seen = []
      const handler = (body, { headers, retryCount }) => {
        seen.push([body, headers["x-requeue-count"], retryCount])
        return body === "a" ? new Requeue() : Effect.void
      }
      yield* Publisher.publishAll(queue, ["a", "b"])
      yield* Effect.forkScoped(Consumer.run(queue, handler))
      yield* holds(expected)
      expect(seen).toEqual([["a", undefined, 0], ["b", undefined, 0], ...[1, 2, 3].map((count) => ["a", count, 0])])
    })

  it.live("sends its message to the back three times, and then to a retry", requeued(Parked, retried))
  it.live("does the same with no retry left, and then dead-letters", requeued(jobs({ retry: { delays: [] } }), dead))
  it.live(
    "gives its message back during shutdown",
    duringShutdown(() => new Requeue(), handedBack)
  )
})

describe.concurrent("a dead letter", () => {
  const deadLetter = (queue, scene, handler = () => new Permanent({ cause: new RangeError("no such asset") })) =>
    Effect.gen(function* () {
      yield* Publisher.publish(queue, "a", { messageId: "job-1" })
      yield* Effect.forkScoped(Consumer.run(queue, handler))
      yield* scene.holds(dead)
      return (yield* scene.client.takeAll("jobs_dlq"))[0].properties.headers
    })

  it.live(
    "of a quorum queue is a nack, with one error log that has the id and the cause",
    onBroker(function* (scene) {
      const headers = yield* deadLetter(Parked, scene)
      expect(headers["x-death"]).toMatchObject([{ queue: "jobs", reason: "rejected" }])
      expect(scene.sent("basic.publish", "basic.ack", "basic.nack")).toEqual(["basic.publish", "basic.nack"])
      expect(scene.logs.at("ERROR")).toEqual([expect.stringMatching(/job-1.*RangeError: no such asset/)])
    })
  )

  it.live.each([
    ["a classic queue", jobs({ type: "classic" })],
    ["an annotated queue", jobs({ deadLetter: "annotated" })],
    ["an external queue", WorkQueue.external("jobs", { schema: Schema.String })]
  ])("of %s is a confirmed copy, then an ack", ([, queue]) =>
    onBroker(function* (scene) {
      if (queue.external) yield* scene.client.declareQueue("jobs")
      expect(yield* deadLetter(queue, scene)).toMatchObject({ "x-dead-queue": "jobs", "x-dead-reason": "permanent" })
      const steps = scene.frames.filter(({ method }) => /^basic\.(publish|n?ack)$/.test(method)).slice(2)
      expect(steps.map(({ from, method }) => `${from} ${method}`)).toEqual([
        "client basic.publish",
        "broker basic.ack",
        "client basic.ack"
      ])
    })()
  )

  it.live(
    "under a policy is a nack into the user's own route",
    onBroker(function* (scene) {
      yield* scene.client.declareQueue("jobs_dlq")
      yield* scene.vhost.setPolicy("dead", "^jobs$", {
        "dead-letter-exchange": "",
        "dead-letter-routing-key": "jobs_dlq"
      })
      const headers = yield* deadLetter(jobs({ type: "classic", deadLetter: "policy" }), scene)
      expect(headers["x-death"]).toMatchObject([{ reason: "rejected" }])
    })
  )

  it.live(
    "is what a body that does not decode becomes, with retries left and no handler run",
    onBroker(function* ({ client, holds }) {
      const seen = []
      yield* Publisher.publish(Parked, "first")
      yield* client.publishAll("jobs", ["{cut off", 42, '"last"'])
      yield* Effect.forkScoped(Consumer.run(Parked, (body) => Effect.sync(() => seen.push(body))))
      yield* holds({ jobs_dlq: 2 })
      expect(seen).toEqual(["first", "last"])
    })
  )

  it.live(
    "that came of a defect is logged with the stack",
    onBroker(function* (scene) {
      yield* deadLetter(jobs({ retry: { delays: [10] } }), scene, explode)
      expect(scene.logs.at("ERROR")).toEqual(Array(2).fill(expect.stringMatching(/boom[^]*at .*explode/)))
    })
  )
})
