import { describe, expect, it } from "@effect/vitest"
import { Effect, Schema } from "effect"
import { Broker, Codec, Consumer, Headers, Publisher, Requeue, Topology, Transient, WorkQueue } from "effect-rabbitmq"
import { coreOf } from "../src/internal/connection/core.ts"
import * as Table from "../src/internal/format/table.ts"
import { captureLogs, eventually, eventuallyEqual, freshVhost } from "./support/index.ts"

const KiB = 1024
const retry = { delays: [10], maxRetries: 2 }
const Text = WorkQueue.make("jobs", { codec: Codec.text, retry })
const Json = WorkQueue.make("jobs", { schema: Schema.Unknown, retry })
const patient = { timeout: "50 seconds" }

/** Runs a test with a Broker on a new vhost, in which the queue is declared. */
const onBroker = (queue, test) => () =>
  Effect.gen(function* () {
    const vhost = yield* freshVhost
    const logs = captureLogs()
    yield* Effect.andThen(
      Topology.declare(queue),
      Effect.gen(() => test(vhost, logs))
    ).pipe(Effect.provide(Broker.layer({ url: vhost.url, publish: patient })), Effect.provide(logs.layer))
  })

/** Starts a consumer, and gives the list of what its handler has been called with. */
const consume = Effect.fnUntraced(function* (queue, outcome = () => Effect.void) {
  const calls = []
  yield* Effect.forkChild(Consumer.run(queue, (body, delivery) => (calls.push({ body, delivery }), outcome(delivery))))
  return calls
})

const failUntilLast = ({ willRetry }) => (willRetry ? new Transient() : Effect.void)

/** Publishes, fails every attempt but the last, and gives all three. */
const throughRetries = Effect.fnUntraced(function* (queue, value, options) {
  yield* Publisher.publish(queue, value, options)
  const calls = yield* consume(queue, failUntilLast)
  yield* eventuallyEqual(() => calls.map(({ delivery }) => delivery.retryCount), [0, 1, 2], patient)
  return calls
})

const expectRefusal = Effect.fnUntraced(function* (vhost, publish, text) {
  const error = yield* Effect.flip(publish)
  expect(error).toMatchObject({ _tag: "PublishError", reason: { _tag: "Unencodable" }, isRetryable: false })
  expect(error.message).toMatch(text)
  expect(yield* vhost.counts("jobs")).toEqual({ ready: 0, unacked: 0 })
})

/** Everything that is in the queue must reach the DLQ unhandled, and a good message behind it must be handled. */
const expectDeadLetters = Effect.fnUntraced(function* (vhost, queue, count) {
  yield* Publisher.publish(queue, "good")
  const calls = yield* consume(queue)
  yield* eventuallyEqual(vhost.counts("jobs_dlq"), { ready: count, unacked: 0 })
  yield* eventuallyEqual(vhost.counts("jobs"), { ready: 0, unacked: 0 })
  expect(calls.map(({ body }) => body)).toEqual(["good"])
})

/** Sends an encoded table that neither the Publisher nor amqplib would write. */
const publishTable = Effect.fnUntraced(function* (headers) {
  const connection = yield* (yield* coreOf).publishing.current
  const channel = yield* connection.openChannel({ confirms: true, onEnd: () => {} })
  const message = {
    exchange: "",
    routingKey: "jobs",
    mandatory: true,
    body: Buffer.from("bad"),
    properties: { headers }
  }
  expect(yield* Effect.callback((resume) => channel.publish(message, (answer) => resume(Effect.succeed(answer))))).toBe(
    "confirmed"
  )
})

// An entry with a one-letter name and a text takes seven bytes more than the text.
const headersOfSize = (bytes, name = "h") => ({ [name]: "x".repeat(bytes - 7) })

const tableOfSize = (bytes) =>
  Buffer.concat([Table.encode(headersOfSize(bytes >> 1, "a")), Table.encode(headersOfSize((bytes + 1) >> 1, "b"))])

const nest = (levels, wrap) => Array.from({ length: levels }).reduce(wrap, "core")
const inTables = (levels) => nest(levels, (inner) => ({ a: inner }))
const inArrays = (levels) => nest(levels, (inner) => [inner])

const tableOfDepth = (levels) => {
  const entry = (_, level) => {
    const bytes = Buffer.from("\x01aF\0\0\0\0", "latin1")
    bytes.writeUInt32BE((levels - level - 1) * bytes.length, 3)
    return bytes
  }
  return Buffer.concat(Array.from({ length: levels }, entry))
}

describe.concurrent("the size of a body", () => {
  const Bytes = WorkQueue.make("jobs", { codec: Codec.bytes, retry, type: "classic" })

  it.live(
    "may be 16 MiB through every retry, and one byte more is refused",
    onBroker(Bytes, function* (vhost) {
      const body = Buffer.alloc(16 * KiB * KiB, "body")
      yield* expectRefusal(vhost, Publisher.publish(Bytes, Buffer.alloc(body.length + 1)), /16777217 bytes.*16777216/)
      for (const call of yield* throughRetries(Bytes, body)) expect(body.equals(call.body)).toBe(true)
    })
  )

  const Small = WorkQueue.make("jobs", { codec: Codec.text, retry, maxBodySize: 10 })

  it.live(
    "is counted in bytes against maxBodySize, and a larger one from elsewhere reaches the DLQ as it was",
    onBroker(Small, function* (vhost, logs) {
      yield* expectRefusal(vhost, Publisher.publish(Small, "ééééé!"), /11 bytes, and maxBodySize is 10/)
      yield* vhost.client.publish("jobs", "ééééé!")
      yield* expectDeadLetters(vhost, Small, 1)
      expect(yield* vhost.client.takeAll("jobs_dlq")).toMatchObject([{ text: "ééééé!" }])
      expect(logs.at("ERROR").join()).toContain("maxBodySize is 10")
    })
  )
})

describe.concurrent("the size and nesting of headers", () => {
  it.live(
    "may be 64 KiB through every retry, and one byte more is refused",
    onBroker(Text, function* (vhost) {
      const over = Publisher.publish(Text, "job", { headers: headersOfSize(64 * KiB + 1) })
      yield* expectRefusal(vhost, over, /over the limit of 65536 bytes/)
      const headers = headersOfSize(64 * KiB)
      for (const { delivery } of yield* throughRetries(Text, "job", { headers })) {
        expect(delivery.headers).toEqual(headers)
      }
    })
  )

  it.live(
    "may be 32 levels through every retry, and more is refused",
    onBroker(Text, function* (vhost) {
      const circular = {}
      circular.self = circular
      for (const deep of [inTables(33), inArrays(33), inArrays(100_000), circular]) {
        yield* expectRefusal(vhost, Publisher.publish(Text, "job", { headers: { deep } }), /more than 32 levels/)
      }
      const headers = { tables: inTables(32), arrays: inArrays(32) }
      for (const { delivery } of yield* throughRetries(Text, "job", { headers })) {
        expect(delivery.headers).toEqual(headers)
      }
    })
  )

  for (const options of [{ type: "quorum" }, { type: "classic" }, { deadLetter: "annotated" }]) {
    const queue = WorkQueue.make("jobs", { codec: Codec.text, retry, ...options })

    it.live(
      `sends a message from elsewhere that is over either limit to the DLQ (${Object.values(options)})`,
      onBroker(queue, function* (vhost, logs) {
        // The second leaves no room in a frame for the marks of a dead letter.
        const tables = [tableOfSize(64 * KiB + 1), tableOfSize(128 * KiB - 100), tableOfDepth(33), tableOfDepth(9000)]
        for (const table of tables) yield* publishTable(table)
        yield* expectDeadLetters(vhost, queue, tables.length)
        expect(logs.at("ERROR").filter((line) => line.includes("over the limit of 65536 bytes"))).toHaveLength(2)
        expect(logs.at("ERROR").filter((line) => line.includes("more than 32 levels"))).toHaveLength(2)
      })
    )
  }
})

describe.concurrent("the nesting of JSON", () => {
  it.live(
    "may be 256 levels through every retry, and more is refused",
    onBroker(Json, function* (vhost) {
      for (const deep of [inArrays(257), inTables(257), inArrays(100_000)]) {
        yield* expectRefusal(vhost, Publisher.publish(Json, deep), /more than 256 levels/)
      }
      for (const { body } of yield* throughRetries(Json, inTables(256))) expect(body).toEqual(inTables(256))
    })
  )

  it.live(
    "sends a deeper body from elsewhere to the DLQ",
    onBroker(Json, function* (vhost, logs) {
      const bodies = [257, 100_000].map((levels) => "[".repeat(levels) + "]".repeat(levels))
      yield* vhost.client.publishAll("jobs", bodies)
      yield* expectDeadLetters(vhost, Json, 2)
      expect(logs.at("ERROR").filter((line) => line.includes("more than 256 levels"))).toHaveLength(2)
    })
  )
})

describe.concurrent("a header's value", () => {
  it.live(
    "arrives as it was sent on every attempt, and in its AMQP type at another client",
    onBroker(Text, function* (vhost) {
      const headers = {
        date: new Date("2030-01-02T03:04:05Z"),
        largest: 2n ** 63n - 1n,
        smallest: -(2n ** 63n),
        bytes: Buffer.from([0, 255, 128]),
        decimal: new Headers.Decimal(1999, 2),
        numbers: [0.1, 2 ** 31, -(2 ** 53) + 1, 1e300],
        nothing: null
      }
      yield* Publisher.publish(Text, "job", {
        headers: { ...headers, view: new Uint8Array([9, 1, 2, 9]).subarray(1, 3) }
      })
      const [{ properties }] = yield* vhost.client.takeAll("jobs")
      expect(properties.headers).toMatchObject({
        date: { "!": "timestamp", value: headers.date.getTime() / 1000 },
        view: Buffer.from([1, 2]),
        numbers: headers.numbers
      })
      for (const { delivery } of yield* throughRetries(Text, "job", { headers })) {
        expect(delivery.headers).toEqual(headers)
      }
    })
  )

  it.live(
    "is refused by name where AMQP would change it",
    onBroker(Text, function* (vhost) {
      const numbers = [NaN, Infinity, -Infinity, 2n ** 63n, -(2n ** 63n) - 1n, new Headers.Decimal(-1, 2)]
      const objects = [new Map([["a", 1]]), new Set([1]), /x/, new Error("x"), new URL("amqp://a"), new (class {})()]
      const binary = [new Uint16Array(1), new ArrayBuffer(1), new DataView(new ArrayBuffer(1))]
      const others = [new Date(NaN), new Date(-1000), Symbol("x"), () => 1, [undefined], [new Map()], { odd: NaN }]
      for (const odd of [...numbers, ...objects, ...binary, ...others]) {
        yield* expectRefusal(vhost, Publisher.publish(Text, "job", { headers: { odd } }), /header "odd"/)
      }
      const longName = Publisher.publish(Text, "job", { headers: { ["é".repeat(128)]: 1 } })
      yield* expectRefusal(vhost, longName, /name is over the limit of 255 bytes/)
    })
  )
})

describe.concurrent("control headers from another publisher", () => {
  /** Sends one message for each set of headers, named by its key, and gives each one's attempts once all are dead. */
  const attemptsUntilDead = Effect.fnUntraced(function* (vhost, cases, failure) {
    const names = Object.keys(cases)
    yield* vhost.client.publishAll("jobs", names, (index) => ({ headers: cases[names[index]] }))
    const calls = yield* consume(Text, () => failure)
    yield* eventuallyEqual(vhost.client.depth("jobs_dlq"), names.length)
    const attemptsOf = (name) => calls.filter(({ body }) => body === name).map(({ delivery }) => delivery.retryCount)
    return Object.fromEntries(names.map((name) => [name, attemptsOf(name)]))
  })

  const senseless = {
    negative: -5,
    text: "many",
    empty: "",
    table: { a: 1 },
    list: [1],
    yes: true,
    bytes: Buffer.from("1")
  }
  const huge = { int: 2 ** 31 - 1, long: { "!": "int64", value: 2 ** 62 }, float: { "!": "double", value: 1e300 } }
  const each = (values, change) =>
    Object.fromEntries(Object.entries(values).map(([name, value]) => [name, change(value)]))

  it.live(
    "can use up a message's retries with x-retry-count, but never add to them or skip its handler",
    onBroker(Text, function* (vhost) {
      const counts = { ...senseless, ...huge, digits: " 1 ", fraction: 1.5 }
      const cases = each(counts, (count) => ({ "x-retry-count": count }))
      expect(yield* attemptsUntilDead(vhost, cases, new Transient())).toEqual({
        ...each(senseless, () => [0, 1, 2]),
        ...each(huge, () => [2 ** 31 - 1]),
        digits: [1, 2],
        fraction: [1, 2]
      })
    })
  )

  it.live(
    "cannot make a Requeue go round for ever",
    onBroker(Text, function* (vhost) {
      const cases = each({ ...senseless, ...huge }, (count) => ({ "x-requeue-count": count }))
      expect(yield* attemptsUntilDead(vhost, cases, new Requeue())).toEqual({
        ...each(senseless, () => [0, 0, 0, 0, 1, 2]),
        ...each(huge, () => [0, 1, 2])
      })
    })
  )

  it.live(
    "cannot convict a message, send its retries elsewhere, or keep it from the DLQ",
    onBroker(Text, function* (vhost) {
      yield* vhost.client.declareQueue("other")
      const cases = {
        convict: { "x-crash-suspect": "mark", "x-delivery-count": 99 },
        oddMarks: { "x-crash-suspect": { a: 1 }, "x-first-failed-at": "soon", "x-original-user-id": [] },
        redirect: { "x-original-exchange": "", "x-original-routing-key": "other" },
        longOrigin: { "x-original-exchange": "x".repeat(30_000), "x-original-routing-key": 7 },
        dead: { "x-dead-queue": "jobs", "x-dead-reason": 7, "x-retry-count": 1 },
        deaths: { "x-death": [{ queue: "jobs", reason: "expired", count: 9, exchange: 1, "routing-keys": "other" }] },
        oddDeaths: { "x-death": "never" },
        pack: { "x-pack-version": 1 }
      }
      expect(yield* attemptsUntilDead(vhost, cases, new Transient())).toEqual(each(cases, () => [0, 1, 2]))
      expect(yield* vhost.client.depth("other")).toBe(0)
    })
  )

  it.live(
    "cannot convict a message that an outage has handed back once",
    onBroker(Text, function* (vhost) {
      const headers = { "x-crash-suspect": "mark", "x-delivery-count": 99 }
      yield* vhost.client.publish("jobs", "job", { headers })
      yield* vhost.client.withChannel((channel) => channel.get("jobs"))
      const calls = yield* consume(Text)
      yield* eventually(() => calls.length === 1)
      yield* eventuallyEqual(vhost.counts("jobs"), { ready: 0, unacked: 0 })
      expect(yield* vhost.client.depth("jobs_dlq")).toBe(0)
    })
  )
})
