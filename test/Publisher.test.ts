import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Schema, Stream } from "effect"
import { Broker, Codec, Consumer, Publisher, WorkQueue } from "effect-rabbitmq"
import { TestClock } from "effect/testing"
import { eventually } from "./support/index.ts"
import { onBroker, onVhost } from "./support/scene.ts"

const Jobs = WorkQueue.make("jobs", { schema: Schema.Int })
const Small = WorkQueue.make("small", {
  schema: Schema.Int,
  type: "classic",
  arguments: { "x-max-length": 2, "x-overflow": "reject-publish" }
})
const range = (length) => [...Array(length).keys()]
const bodies = (client, queue) => Effect.map(client.takeAll(queue), (all) => all.map(({ text }) => JSON.parse(text)))
const nowhere = { exchange: "amq.direct", routingKey: "nowhere", body: Buffer.from("1") }

const failure = (publish) => Effect.map(Effect.flip(publish), (error) => [error.reason._tag, error.isRetryable])

const disconnect = ({ logs, proxy }) => {
  proxy.refuse()
  proxy.reset()
  return eventually(() => logs.text().includes("Lost the publishing connection"))
}

describe.concurrent("Publisher.publish", () => {
  it.live(
    "stores plain JSON, persistent, with an id and a timestamp, before any worker has run",
    onBroker(function* ({ client }) {
      const Dated = WorkQueue.make("dated", { schema: Schema.Struct({ at: Schema.Date, name: Schema.String }) })
      const before = Math.floor(Date.now() / 1000)
      const messageId = yield* Publisher.publish(Dated, { at: new Date(0), name: "é" })
      const [{ properties, text }] = yield* client.takeAll("dated")
      expect(text).toBe('{"at":"1970-01-01T00:00:00.000Z","name":"é"}')
      expect(messageId).toMatch(/^[\da-f-]{36}$/)
      expect(properties).toMatchObject({ messageId, deliveryMode: 2, contentType: "application/json" })
      expect(properties.timestamp).toBeGreaterThanOrEqual(before)
      expect(properties.timestamp).toBeLessThanOrEqual(Date.now() / 1000)
    })
  )

  it.live(
    "sets the properties that it is given",
    onBroker(function* ({ client }) {
      const given = { messageId: "id", correlationId: "c", type: "t", priority: 7, headers: { a: [1, { b: true }] } }
      yield* Publisher.publish(Jobs, 1, { ...given, expiration: "1 hour", persistent: false })
      const [{ properties }] = yield* client.takeAll("jobs")
      expect(properties).toMatchObject({ ...given, expiration: "3600000", deliveryMode: 1 })
    })
  )

  it.live(
    "has the broker dead-letter a message that outlives its expiration",
    onBroker(function* ({ holds }) {
      yield* Publisher.publish(Jobs, 1, { expiration: "20 millis" })
      yield* holds({ jobs_dlq: 1 })
    })
  )

  it.live(
    "has priority heeded by a classic queue with x-max-priority, and by a quorum queue from RabbitMQ 4",
    onBroker(function* ({ client, vhost }) {
      const Ranked = WorkQueue.make("ranked", {
        schema: Schema.Int,
        type: "classic",
        arguments: { "x-max-priority": 9 }
      })
      for (const queue of [Ranked, Jobs]) yield* Publisher.publishAll(queue, [1, 4, 5], (priority) => ({ priority }))
      expect(yield* bodies(client, "ranked")).toEqual([5, 4, 1])
      expect(yield* bodies(client, "jobs")).toEqual((yield* vhost.version).startsWith("3.") ? [1, 4, 5] : [5, 1, 4])
    })
  )

  it.live(
    "can delay a message, or put it in a retry queue or the DLQ",
    onBroker(function* ({ holds }) {
      yield* Publisher.publish(Jobs, 1, { delay: "61 minutes" })
      yield* Publisher.publish(Jobs, 2, { to: { retry: 3 } })
      yield* Publisher.publish(Jobs, 3, { to: "deadLetters" })
      yield* Publisher.publish(Jobs, 4, { delay: "100 millis" })
      yield* holds({ jobs_retry_70m: 1, jobs_retry_10m: 1, jobs_dlq: 1, jobs: 1 })
    })
  )

  it.live(
    "is safe from 2,000 fibers at once",
    onBroker(
      function* ({ holds }) {
        const seen = []
        yield* Effect.forEach(range(2000), (n) => Publisher.publish(Jobs, n), { concurrency: "unbounded" })
        yield* Effect.forkScoped(Consumer.run(Jobs, (n) => Effect.sync(() => seen.push(n)), { prefetch: 500 }))
        yield* holds({})
        expect(seen.toSorted((a, b) => a - b)).toEqual(range(2000))
      },
      { maxUnconfirmed: 200, publish: { timeout: "50 seconds" } }
    )
  )

  it.live(
    "waits while maxUnconfirmed are unconfirmed, and never sends one that was interrupted meanwhile",
    onBroker(
      function* ({ client, proxy, sent }) {
        yield* Publisher.publish(Jobs, 0)
        proxy.stall("broker")
        const fibers = yield* Effect.forEach([1, 2, 3, 4], (n) => Effect.forkScoped(Publisher.publish(Jobs, n)))
        yield* eventually(client.depth("jobs"), (depth) => depth >= 3)
        expect(sent("basic.publish")).toHaveLength(3)
        yield* Fiber.interrupt(fibers[2])
        proxy.resume()
        yield* Fiber.join(fibers[3])
        expect(yield* bodies(client, "jobs")).toEqual([0, 1, 2, 4])
      },
      { maxUnconfirmed: 2 }
    )
  )

  it.live(
    "takes a new channel, without a warning, when timed-out publishes fill maxUnconfirmed",
    onBroker(
      function* ({ client, dropConfirms, logs, sent }) {
        yield* Publisher.publish(Jobs, 0)
        const restore = dropConfirms()
        const publish = (n) => failure(Publisher.publish(Jobs, n, { timeout: 200 }))
        const late = yield* Effect.forEach([1, 2], publish, { concurrency: 2 })
        expect(late.map(([tag]) => tag)).toEqual(["OutcomeUnknown", "OutcomeUnknown"])
        expect(sent("confirm.select")).toHaveLength(1)
        yield* eventually(client.depth("jobs"), (depth) => depth === 3)
        restore()
        yield* Publisher.publish(Jobs, 3)
        expect([sent("confirm.select").length, logs.text()]).toEqual([2, ""])
        expect(yield* bodies(client, "jobs")).toEqual([0, 1, 2, 3])
      },
      { maxUnconfirmed: 2 }
    )
  )

  it.live(
    "without confirms ends once sent, logs a later failure, and is flushed when the Broker closes",
    onVhost(function* ({ holds, logs, proxy }) {
      yield* Effect.gen(function* () {
        yield* Publisher.publishRaw(nowhere)
        yield* eventually(() => logs.at("ERROR").some((line) => line.includes("nowhere")))
        yield* Publisher.publishAll(Jobs, range(500))
      }).pipe(Effect.provide(Broker.layer({ url: proxy.url, publish: { confirm: false } })))
      yield* holds({ jobs: 500 })
    })
  )

  it.live(
    "leaves a consumer's retry copies confirmed when confirms are off",
    onBroker(
      function* ({ dropConfirms, holds, sent }) {
        const Parked = WorkQueue.make("jobs", { schema: Schema.Int, retry: { delays: ["1 hour"] } })
        dropConfirms()
        yield* Publisher.publish(Parked, 1)
        yield* Effect.forkScoped(Consumer.run(Parked, () => Effect.die("boom"), { drainTimeout: 0 }))
        yield* holds({ jobs: 1, jobs_retry_1h: 1 })
        expect(sent("basic.ack")).toEqual([])
      },
      { publish: { confirm: false } }
    )
  )
})

describe.concurrent("a publish fails", () => {
  it.live(
    "as Unencodable, with nothing sent, for what a message cannot hold",
    onBroker(function* ({ sent }) {
      const Tiny = WorkQueue.make("tiny", { codec: Codec.text, maxBodySize: 3 })
      const cases = [
        [Jobs, 1.5, {}, "integer"],
        [Tiny, "four", {}, "maxBodySize"],
        [Jobs, 1, { messageId: "é".repeat(128) }, "messageId"],
        [Jobs, 1, { priority: 256 }, "priority"],
        [Jobs, 1, { expiration: -1 }, "expiration"],
        [Jobs, 1, { timestamp: new Date(NaN) }, "timestamp"],
        [Jobs, 1, { timeout: 0 }, "timeout"],
        [Jobs, 1, { delay: "31 days" }, "delay"],
        [Jobs, 1, { delay: 5, expiration: 5 }, "delay"],
        [Jobs, 1, { to: { retry: 4 } }, "to.retry"],
        [Jobs, 1, { headers: { tags: new Set() } }, "tags"],
        [Jobs, 1, { headers: { big: "x".repeat(70_000) } }, "limit"]
      ]
      for (const [queue, value, options, word] of cases) {
        expect(yield* Effect.flip(Publisher.publish(queue, value, options))).toMatchObject({
          reason: { _tag: "Unencodable" },
          isRetryable: false,
          destination: queue.name,
          message: expect.stringContaining(word)
        })
      }
      expect(sent("basic.publish")).toEqual([])
    })
  )

  it.live(
    "as Unroutable when no queue takes it, unless it is not mandatory",
    onBroker(function* () {
      expect(yield* failure(Publisher.publishRaw(nowhere))).toEqual(["Unroutable", false])
      expect(yield* Publisher.publishRaw({ ...nowhere, mandatory: false, messageId: "dropped" })).toBe("dropped")
    })
  )

  it.live(
    "as Refused: retryable from a full queue, and not from a missing exchange",
    onBroker(function* () {
      yield* Publisher.publishAll(Small, [1, 2])
      expect(yield* failure(Publisher.publish(Small, 3))).toEqual(["Refused", true])
      expect(yield* failure(Publisher.publishRaw({ ...nowhere, exchange: "missing" }))).toEqual(["Refused", false])
    })
  )

  it.effect(
    "as OutcomeUnknown when no confirm has come in 10 seconds",
    onBroker(function* ({ dropConfirms, holds }) {
      dropConfirms()
      const publishing = yield* Effect.forkScoped(failure(Publisher.publish(Jobs, 1)))
      yield* holds({ jobs: 1 })
      yield* TestClock.adjust(9999)
      expect(publishing.pollUnsafe()).toBeUndefined()
      yield* TestClock.adjust(1)
      expect(yield* Fiber.join(publishing)).toEqual(["OutcomeUnknown", true])
    })
  )

  it.effect(
    "as NotSent while disconnected, with no time passing",
    onBroker(function* (scene) {
      yield* disconnect(scene)
      expect(yield* failure(Publisher.publish(Jobs, 1))).toEqual(["NotSent", true])
    })
  )

  it.live(
    'only at its deadline with whenDisconnected: "wait", and is then never sent',
    onBroker(
      function* (scene) {
        yield* disconnect(scene)
        const patient = yield* Effect.forkScoped(Publisher.publish(Jobs, 1))
        expect(yield* failure(Publisher.publish(Jobs, 2, { timeout: 50 }))).toEqual(["NotSent", true])
        scene.proxy.accept()
        yield* Fiber.join(patient)
        yield* Publisher.publish(Jobs, 3)
        expect(yield* bodies(scene.client, "jobs")).toEqual([1, 3])
      },
      { publish: { whenDisconnected: "wait", timeout: "50 seconds" }, reconnect: Broker.backoff({ maxDelay: 50 }) }
    )
  )
})

describe.concurrent("many publishes", () => {
  const forms = {
    publishAll: Publisher.publishAll,
    sink: (queue, values, options) =>
      Stream.run(Stream.fromIterable(values, { chunkSize: 7 }), Publisher.sink(queue, options))
  }

  it.live.each(Object.keys(forms))("through %s arrive in order, each with its own options", (form) =>
    onBroker(
      function* ({ client }) {
        expect(yield* forms[form](Jobs, [])).toBe(0)
        expect(yield* forms[form](Jobs, range(60), (n, index) => ({ messageId: `${n}/${index}` }))).toBe(60)
        const ids = (yield* client.takeAll("jobs")).map(({ properties }) => properties.messageId)
        expect(ids).toEqual(range(60).map((n) => `${n}/${n}`))
      },
      { maxUnconfirmed: 16 }
    )()
  )

  it.live.each(Object.keys(forms))("through %s say which items failed", (form) =>
    onBroker(function* ({ client }) {
      const error = yield* Effect.flip(forms[form](Small, [0, 0.5, 2, 3]))
      expect(error.message).toContain("2 of 4 confirmed")
      expect(error.progress.failed.map(({ index, reason }) => `${index} ${reason._tag}`)).toEqual([
        "1 Unencodable",
        "3 Refused"
      ])
      expect(yield* bodies(client, "small")).toEqual([0, 2])
    })()
  )

  it.live.each(Object.keys(forms))("through %s read an endless source only as far as confirms allow", (form) =>
    onBroker(
      function* ({ dropConfirms, holds, proxy }) {
        let read = 0
        const endless = (function* () {
          while (true) yield read++
        })()
        dropConfirms()
        const publishing = yield* Effect.forkScoped(Effect.flip(forms[form](Jobs, endless)))
        yield* holds({ jobs: 10 })
        proxy.reset()
        const { progress, reason } = yield* Fiber.join(publishing)
        expect([reason._tag, progress.attempted, progress.confirmed]).toEqual(["OutcomeUnknown", 10, 0])
        expect(read).toBeLessThanOrEqual(14)
      },
      { maxUnconfirmed: 10, publish: { timeout: "50 seconds" } }
    )()
  )

  it.live(
    "through the Sink fail without waiting for a quiet Stream's next item",
    onBroker(function* () {
      const quiet = Stream.concat(Stream.make(1, 2, 3), Stream.never)
      expect(yield* failure(Stream.run(quiet, Publisher.sink(Small)))).toEqual(["Refused", true])
    })
  )

  it.live(
    "through the Sink keep the items that came before the Stream's own failure",
    onBroker(function* ({ holds }) {
      const broken = Stream.concat(Stream.make(1, 2, 3), Stream.fail("broken"))
      expect(yield* Effect.flip(Stream.run(broken, Publisher.sink(Jobs)))).toBe("broken")
      yield* holds({ jobs: 3 })
    })
  )
})
