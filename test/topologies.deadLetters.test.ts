import { describe, expect, it } from "@effect/vitest"
import { Data, Effect, Schema } from "effect"
import { Codec, Exchange, Permanent, Publisher, Transient, WorkQueue } from "effect-rabbitmq"
import { eventuallyEqual } from "./support/index.ts"
import { consume, inService, takeWhen } from "./support/service.ts"

const codec = Codec.text
const retry = { delays: [20] }

const failOne = Effect.fnUntraced(function* (name, options) {
  const queue = WorkQueue.make(name, { codec, retry, ...options })
  yield* consume(queue, () => new Transient())
  yield* Publisher.publish(queue, name)
})

const theirDeadLetterRoute = (vhost) =>
  vhost.client.withChannel(async (channel) => {
    await channel.assertExchange("failures", "topic")
    await channel.assertQueue("graveyard", { arguments: { "x-max-length": 1000 } })
    await channel.bindQueue("graveyard", "failures", "dead.#")
  })

const queueNames = (vhost) => Effect.map(vhost.queues, (queues) => queues.map(({ name }) => name))

describe.concurrent.each(["quorum", "classic"])("the dead letters of a %s queue", (type) => {
  it.live(
    "go through an exchange and into a queue that the definition names and declares",
    inService(function* (vhost) {
      const exchange = Exchange.make("failures", { type: "topic", codec })
      yield* failOne("jobs", { type, deadLetter: { exchange, routingKey: "dead.jobs", queue: "graveyard" } })
      const fields = { exchange: "failures", routingKey: "dead.jobs" }
      expect(yield* takeWhen(vhost, "graveyard", 1)).toMatchObject([{ text: "jobs", fields }])
      expect(yield* queueNames(vhost)).toEqual(["graveyard", "jobs", "jobs_retry_20ms"])
    })
  )

  it.live(
    "go through an exchange and into a queue that someone else declares",
    inService(function* (vhost) {
      yield* theirDeadLetterRoute(vhost)
      yield* failOne("jobs", { type, deadLetter: { exchange: "failures", routingKey: "dead.jobs", declare: false } })
      expect(yield* takeWhen(vhost, "graveyard", 1)).toMatchObject([{ text: "jobs" }])
      expect(yield* queueNames(vhost)).toEqual(["graveyard", "jobs", "jobs_retry_20ms"])
    })
  )

  it.live(
    "follow a broker policy, which no argument overrides",
    inService(function* (vhost) {
      yield* theirDeadLetterRoute(vhost)
      yield* vhost.setPolicy("dead letters", "^jobs$", {
        "dead-letter-exchange": "failures",
        "dead-letter-routing-key": "dead.jobs",
        ...(type === "quorum" && { "dead-letter-strategy": "at-least-once" })
      })
      yield* failOne("jobs", { type, deadLetter: "policy" })
      expect(yield* takeWhen(vhost, "graveyard", 1)).toMatchObject([{ text: "jobs" }])
      expect(Object.keys((yield* vhost.queue("jobs")).arguments).join()).not.toContain("dead-letter")
      expect(yield* queueNames(vhost)).toEqual(["graveyard", "jobs", "jobs_retry_20ms"])
    })
  )

  it.live(
    "can share a DLQ, where each says which queue it came from",
    inService(function* (vhost) {
      for (const name of ["emails", "invoices"]) yield* failOne(name, { type, deadLetter: { queue: "shared" } })
      const origins = (yield* takeWhen(vhost, "shared", 2)).map(({ properties: { headers }, text }) => [
        text,
        headers["x-dead-queue"] ?? headers["x-death"][0].queue
      ])
      expect(Object.fromEntries(origins)).toEqual({ emails: "emails", invoices: "invoices" })
    })
  )
})

describe.concurrent("an annotated dead letter", () => {
  class StorageDown extends Data.TaggedError("StorageDown") {}

  it.live(
    "records the error, the attempts, the times and the first route, beside all that the message had",
    inService(function* (vhost) {
      const exchange = Exchange.make("orders", { type: "topic", codec })
      const bindings = [{ exchange, keys: ["#"] }]
      const queue = WorkQueue.make("jobs", { codec, bindings, retry: { delays: [50, 50] }, deadLetter: "annotated" })
      yield* consume(queue, () => new Transient({ cause: new StorageDown({ message: "no route to the bucket" }) }))
      const before = Date.now()
      const own = { messageId: "m1", correlationId: "c1", type: "Paid" }
      yield* Publisher.publish(exchange, "a", { ...own, routingKey: "order.paid", headers: { tenant: "t1" } })

      const [{ properties, text }] = yield* takeWhen(vhost, "jobs_dlq", 1)
      expect({ ...properties, text }).toMatchObject({ ...own, text: "a" })
      expect(properties.headers).toMatchObject({
        tenant: "t1",
        "x-dead-queue": "jobs",
        "x-dead-reason": "exhausted",
        "x-dead-error-tag": "StorageDown",
        "x-dead-error-message": "no route to the bucket",
        "x-dead-attempts": 3,
        "x-original-exchange": "orders",
        "x-original-routing-key": "order.paid"
      })
      const { "x-dead-at": deadAt, "x-first-failed-at": firstFailedAt } = properties.headers
      expect(firstFailedAt).toBeGreaterThanOrEqual(before)
      expect(deadAt - firstFailedAt).toBeGreaterThanOrEqual(95)
      expect(deadAt).toBeLessThanOrEqual(Date.now())
      yield* eventuallyEqual(vhost.counts("jobs"), { ready: 0, unacked: 0 })
    })
  )

  it.live(
    "says why for a permanent failure, a defect and a body that does not decode",
    inService(function* (vhost) {
      const queue = WorkQueue.make("jobs", { schema: Schema.String, retry: { delays: [] }, deadLetter: "annotated" })
      yield* consume(queue, (kind) =>
        kind === "permanent" ? new Permanent({ message: "no such asset" }) : Effect.die(new TypeError("a bug"))
      )
      yield* vhost.client.publishAll("jobs", ['"permanent"', '"defect"', "{", "7"])
      const said = (yield* takeWhen(vhost, "jobs_dlq", 4)).map(({ properties: { headers }, text }) => [
        text,
        ["reason", "attempts", "error-tag", "error-message"].map((name) => headers[`x-dead-${name}`])
      ])
      expect(Object.fromEntries(said)).toEqual({
        '"permanent"': ["permanent", 1, "Permanent", "no such asset"],
        '"defect"': ["exhausted", 1, "TypeError", "a bug"],
        "{": ["malformed", 1, "SyntaxError", expect.stringContaining("JSON")],
        7: ["malformed", 1, "SchemaError", expect.stringContaining("Expected string")]
      })
    })
  )

  it.live(
    "holds a huge error text cut between characters",
    inService(function* (vhost) {
      const queue = WorkQueue.make("jobs", { codec, retry, deadLetter: "annotated" })
      yield* consume(queue, () => new Permanent({ message: "🐇".repeat(250_000) }))
      yield* Publisher.publish(queue, "a")
      const [{ properties }] = yield* takeWhen(vhost, "jobs_dlq", 1)
      expect(properties.headers["x-dead-error-message"]).toBe(`${"🐇".repeat(499)}…`)
    })
  )
})
