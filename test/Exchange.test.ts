import { describe, expect, it } from "@effect/vitest"
import { Effect, Schema } from "effect"
import { Codec, Exchange, Publisher, Topology, Transient, WorkQueue } from "effect-rabbitmq"
import { eventually } from "./support/index.ts"
import { consume, inService, takeWhen } from "./support/service.ts"

const codec = Codec.text
const subscriber = (name, ...bindings) => WorkQueue.make(name, { codec, bindings, retry: { delays: [] } })
const textsIn = (vhost, queue) => Effect.map(vhost.client.takeAll(queue), (taken) => taken.map(({ text }) => text))

describe.concurrent("an exchange", () => {
  it.live(
    "of type direct routes by each of a queue's keys",
    inService(function* (vhost) {
      const exchange = Exchange.make("logs", { type: "direct", codec, routingKey: (level) => level })
      yield* Topology.declare(
        subscriber("pager", { exchange, keys: ["error", "fatal"] }),
        subscriber("archive", { exchange, keys: ["info", "error"] })
      )
      yield* Publisher.publishAll(exchange, ["info", "error", "fatal"])
      expect(yield* textsIn(vhost, "pager")).toEqual(["error", "fatal"])
      expect(yield* textsIn(vhost, "archive")).toEqual(["info", "error"])
    })
  )

  it.live(
    "of type topic gives a queue one copy, however many of its patterns match",
    inService(function* (vhost) {
      const exchange = Exchange.make("orders", { type: "topic", codec, routingKey: (key) => key })
      yield* Topology.declare(
        subscriber("some", { exchange, keys: ["order.*", "#.paid"] }),
        subscriber("all", { exchange, keys: ["#"] })
      )
      const keys = ["order.paid", "order.eu.paid", "order.eu.placed", "order.placed"]
      yield* Publisher.publishAll(exchange, keys)
      expect(yield* textsIn(vhost, "some")).toEqual(["order.paid", "order.eu.paid", "order.placed"])
      expect(yield* textsIn(vhost, "all")).toEqual(keys)
    })
  )

  it.live(
    "of type fanout reaches every queue, and a queue can subscribe to several exchanges",
    inService(function* (vhost) {
      const [news, alerts] = ["news", "alerts"].map((name) => Exchange.make(name, { type: "fanout", codec }))
      yield* Topology.declare(
        subscriber("one", { exchange: news }),
        subscriber("both", { exchange: news }, { exchange: alerts })
      )
      yield* Publisher.publish(news, "news", { routingKey: "ignored" })
      yield* Publisher.publish(alerts, "alert")
      expect(yield* textsIn(vhost, "one")).toEqual(["news"])
      expect(yield* textsIn(vhost, "both")).toEqual(["news", "alert"])
    })
  )

  it.live.each([
    ["plain names", "format", "pages"],
    ["names that start with x-", "x-format", "x-pages"]
  ])("of type headers matches all or any of the headers, with %s", ([, format, pages]) =>
    inService(function* (vhost) {
      const exchange = Exchange.make("documents", { type: "headers", codec })
      const headers = { [format]: "pdf", [pages]: 1 }
      yield* Topology.declare(
        subscriber("all", { exchange, headers }),
        subscriber("any", { exchange, headers, match: "any" })
      )
      const sent = { both: headers, one: { ...headers, [pages]: 2 }, neither: { [format]: "png" } }
      yield* Publisher.publishAll(exchange, Object.keys(sent), (name) => ({ headers: sent[name], mandatory: false }))
      expect(yield* textsIn(vhost, "all")).toEqual(["both"])
      expect(yield* textsIn(vhost, "any")).toEqual(["both", "one"])
    })()
  )

  it.live(
    "carries typed events, and one subscriber's retry reaches no other",
    inService(function* (vhost) {
      const schema = Schema.Struct({ kind: Schema.Literals(["paid", "placed"]), at: Schema.Date })
      const exchange = Exchange.make("orders", { type: "topic", schema, routingKey: ({ kind }) => `order.${kind}` })
      const bindings = [{ exchange, keys: ["order.*"] }]
      yield* Topology.declare(subscriber("audit", ...bindings))
      const seen = yield* consume(
        WorkQueue.make("billing", { schema, bindings, retry: { delays: [20] } }),
        (_, { retryCount }) => (retryCount === 0 ? new Transient() : Effect.void)
      )
      const event = { kind: "paid", at: new Date("2030-01-02T03:04:05Z") }
      yield* Publisher.publish(exchange, event)
      const refused = yield* Effect.flip(Publisher.publish(exchange, { ...event, kind: "lost" }))
      yield* eventually(() => seen.length === 2)

      const route = { value: event, exchange: "orders", routingKey: "order.paid" }
      expect(seen).toMatchObject([route, route])
      expect(refused.reason._tag).toBe("Unencodable")
      expect(yield* textsIn(vhost, "audit")).toEqual(['{"kind":"paid","at":"2030-01-02T03:04:05.000Z"}'])
    })
  )

  it.live(
    "with no subscriber fails a publish, unless it is not mandatory or an alternate exchange takes it",
    inService(function* (vhost) {
      const lonely = Exchange.make("lonely", { type: "topic", codec })
      expect((yield* Effect.flip(Publisher.publish(lonely, "a"))).reason._tag).toBe("Unroutable")
      yield* Publisher.publish(lonely, "b", { mandatory: false })

      yield* Topology.declare(subscriber("strays", { exchange: Exchange.make("rest", { type: "fanout", codec }) }))
      const backed = Exchange.make("backed", { type: "topic", codec, arguments: { "alternate-exchange": "rest" } })
      yield* Publisher.publish(backed, "c")
      expect(yield* textsIn(vhost, "strays")).toEqual(["c"])
    })
  )

  it.live(
    "that someone else declares is used as it is, and so are the broker's own",
    inService(function* (vhost) {
      yield* vhost.client.withChannel((channel) => channel.assertExchange("theirs", "topic", { durable: false }))
      const theirs = Exchange.make("theirs", { type: "topic", codec, declare: false })
      const builtIn = Exchange.make("amq.topic", { type: "topic", codec })
      yield* Topology.declare(
        subscriber("ours", { exchange: "theirs", keys: ["#"] }, { exchange: builtIn, keys: ["#"] })
      )
      yield* Publisher.publish(theirs, "a")
      yield* Publisher.publish(builtIn, "b")
      expect(yield* textsIn(vhost, "ours")).toEqual(["a", "b"])
    })
  )

  it.live(
    "that exists with another type fails with its name and the setting",
    inService(function* (vhost) {
      yield* vhost.client.withChannel((channel) => channel.assertExchange("orders", "fanout"))
      const error = yield* Effect.flip(Publisher.publish(Exchange.make("orders", { type: "topic", codec }), "a"))
      expect(error.isRetryable).toBe(false)
      expect(error.cause.reason).toMatchObject({ _tag: "Conflict", resource: "orders", argument: "type" })
    })
  )

  it.live(
    "can be the default one, or a direct one of the user's, for a queue's own publishes",
    inService(function* () {
      for (const exchange of ["", "work"]) {
        const name = `via_${exchange}`
        const queue = WorkQueue.make(name, { codec, exchange, retry: { delays: [20] } })
        const seen = yield* consume(queue, (_, { willRetry }) => (willRetry ? new Transient() : Effect.void))
        yield* Publisher.publish(queue, "a")
        yield* eventually(() => seen.length === 2)
        expect(seen).toMatchObject([0, 1].map((retryCount) => ({ exchange, routingKey: name, retryCount })))
      }
    })
  )
})

describe.concurrent("Publisher.publishRaw", () => {
  it.live(
    "refuses a size limit that is not a number, and names it",
    inService(function* () {
      const message = { exchange: "", routingKey: "theirs", body: Buffer.from("a"), maxBodySize: NaN }
      const { reason } = yield* Effect.flip(Publisher.publishRaw(message))
      expect(reason).toMatchObject({ _tag: "Unencodable", message: expect.stringContaining("maxBodySize") })
    })
  )

  const body = Buffer.from([0, 255, 10])

  it.live(
    "sends the bytes as they are, persistent, and declares nothing",
    inService(function* (vhost) {
      yield* vhost.client.declareQueue("theirs")
      const messageId = yield* Publisher.publishRaw({ exchange: "", routingKey: "theirs", body, headers: { a: 1 } })
      const [taken] = yield* takeWhen(vhost, "theirs", 1)
      expect(taken.content).toEqual(body)
      expect(taken.properties).toMatchObject({ messageId, deliveryMode: 2, headers: { a: 1 } })
      expect((yield* vhost.queues).map(({ name }) => name)).toEqual(["theirs"])
    })
  )

  it.live(
    "fails for a missing queue and for a missing exchange, and the next publish works",
    inService(function* (vhost) {
      const noQueue = yield* Effect.flip(Publisher.publishRaw({ exchange: "", routingKey: "later", body }))
      const noExchange = yield* Effect.flip(Publisher.publishRaw({ exchange: "gone", routingKey: "later", body }))
      expect(noQueue.reason._tag).toBe("Unroutable")
      expect(noExchange).toMatchObject({ isRetryable: false, message: expect.stringContaining("no exchange 'gone'") })
      yield* vhost.client.declareQueue("later")
      yield* Publisher.publishRaw({ exchange: "", routingKey: "later", body })
      expect(yield* vhost.client.depth("later")).toBe(1)
    })
  )
})

describe("Exchange.make", () => {
  it.each([
    ["name", "", { type: "topic", codec }],
    ["name", "é".repeat(128), { type: "topic", codec }],
    ["type", "orders", { type: "queue", codec }],
    ["schema", "orders", { type: "topic" }],
    ["maxBodySize", "orders", { type: "topic", codec, maxBodySize: 0 }]
  ])("refuses an impossible %s", (field, name, options) => {
    expect(() => Exchange.make(name, options)).toThrow(expect.objectContaining({ _tag: "InvalidOption", field }))
  })
})
