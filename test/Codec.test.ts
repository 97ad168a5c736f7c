import { describe, expect, it } from "@effect/vitest"
import { Context, Effect, Schema } from "effect"
import { Codec, Consumer, DeadLetters, Permanent, Publisher, Transient, WorkQueue } from "effect-rabbitmq"
import { gunzipSync, gzipSync } from "node:zlib"
import { eventually, eventuallyEqual } from "./support/index.ts"
import { consume, inService, takeWhen } from "./support/service.ts"

const jobs = (options) => WorkQueue.make("jobs", { retry: { delays: [20] }, ...options })
const valuesOf = (seen) => () => seen.map(({ value }) => value)
const notUtf8 = Buffer.from([0x22, 0xff, 0x22])

describe.concurrent("JSON", () => {
  it.live(
    "is plain on the wire, with dates and big integers in the Schema's JSON form",
    inService(function* (vhost) {
      const queue = jobs({ schema: Schema.Struct({ at: Schema.Date, total: Schema.BigInt }) })
      const value = { at: new Date(0), total: 2n ** 70n }
      yield* Publisher.publish(queue, value)
      const [{ properties, text }] = yield* takeWhen(vhost, "jobs", 1)
      expect(text).toBe('{"at":"1970-01-01T00:00:00.000Z","total":"1180591620717411303424"}')
      expect(properties.contentType).toBe("application/json")
      yield* vhost.client.publish("jobs", text)
      yield* eventuallyEqual(valuesOf(yield* consume(queue)), [value])
    })
  )

  it.live(
    "from other programs may have a byte order mark, line ends, unknown fields and no content type",
    inService(function* (vhost) {
      const seen = yield* consume(jobs({ schema: Schema.Struct({ id: Schema.Int }) }))
      yield* vhost.client.publishAll("jobs", ['\ufeff{"id":1}', '{\r\n "id": 2\r\n}\r\n', '{"id":3,"new":true}'])
      yield* eventuallyEqual(valuesOf(seen), [{ id: 1 }, { id: 2 }, { id: 3 }])
    })
  )

  it.live(
    "that the Schema refuses is a dead letter at once",
    inService(function* (vhost) {
      const seen = yield* consume(jobs({ schema: Schema.Int, retry: { delays: ["1 hour"] } }))
      yield* vhost.client.publish("jobs", '"seven"')
      expect(yield* takeWhen(vhost, "jobs_dlq", 1)).toMatchObject([{ text: '"seven"' }])
      expect(seen).toEqual([])
    })
  )

  it.live(
    "that the Schema refuses can wait for a newer worker, while what is not JSON never waits",
    inService(function* (vhost) {
      const version = (schema) => jobs({ schema, onSchemaMismatch: "retry", retry: { delays: [50], maxRetries: 1000 } })
      const tries = yield* Effect.scoped(
        Effect.gen(function* () {
          const seen = yield* consume(version(Schema.Int))
          yield* vhost.client.publishAll("jobs", ['"seven"', "{", notUtf8])
          expect((yield* takeWhen(vhost, "jobs_dlq", 2)).map(({ content }) => content)).toEqual([
            Buffer.from("{"),
            notUtf8
          ])
          return seen
        })
      )
      const seen = yield* consume(version(Schema.Union([Schema.Int, Schema.String])))
      yield* eventuallyEqual(valuesOf(seen), ["seven"])
      expect(seen[0].retryCount).toBeGreaterThan(0)
      expect(tries).toEqual([])
    })
  )

  it.live(
    "that no worker ever takes is a dead letter once its retries are spent",
    inService(function* (vhost) {
      yield* consume(jobs({ schema: Schema.Int, onSchemaMismatch: "retry" }))
      yield* vhost.client.publish("jobs", "true")
      expect(yield* takeWhen(vhost, "jobs_dlq", 1)).toMatchObject([{ properties: { headers: { "x-retry-count": 1 } } }])
    })
  )

  it.live(
    "nested too deep is refused on both sides, and so is a value that JSON cannot hold",
    inService(function* (vhost, logs) {
      const queue = jobs({ schema: Schema.Unknown })
      const nested = (levels) => "[".repeat(levels) + "]".repeat(levels)
      const loop = {}
      loop.self = loop
      for (const value of [JSON.parse(nested(257)), JSON.parse(nested(100_000)), loop, undefined, 1n]) {
        expect((yield* Effect.flip(Publisher.publish(queue, value))).reason._tag).toBe("Unencodable")
      }
      const seen = yield* consume(queue)
      yield* vhost.client.publishAll("jobs", [nested(257), nested(100_000), nested(256)])
      yield* takeWhen(vhost, "jobs_dlq", 2)
      yield* eventually(() => seen.length === 1)
      expect(logs.at("ERROR").filter((line) => line.includes("more than 256 levels"))).toHaveLength(2)
    })
  )
})

describe.concurrent("bytes", () => {
  it.live(
    "arrive as they were sent: every value, none at all, and a view of a larger buffer",
    inService(function* () {
      const queue = jobs({ codec: Codec.bytes })
      const all = Uint8Array.from({ length: 256 }, (_, index) => index)
      const bodies = [all, new Uint8Array(), all.subarray(10, 13)]
      const seen = yield* consume(queue)
      yield* Publisher.publishAll(queue, bodies)
      yield* eventually(() => seen.length === 3)
      expect(seen.map(({ value }) => [...value])).toEqual(bodies.map((body) => [...body]))
      expect(seen[0].contentType).toBe("application/octet-stream")
    })
  )

  it.live(
    "are sent as they were given, though the caller fills one buffer again and again",
    inService(function* (vhost) {
      const sizes = [3, 400_000, 5]
      const buffer = Buffer.alloc(400_000)
      function* reads() {
        for (const [index, size] of sizes.entries()) yield buffer.fill(index).subarray(0, size)
      }
      yield* Publisher.publishAll(jobs({ codec: Codec.bytes }), reads())
      const taken = yield* takeWhen(vhost, "jobs", 3)
      expect(taken.map(({ content }, index) => content.equals(Buffer.alloc(sizes[index], index)))).toEqual([
        true,
        true,
        true
      ])
    })
  )

  it.live.each([1, 10_000])("that users change in place are retried and replayed as they came (%i)", (times) =>
    inService(function* (vhost) {
      const queue = jobs({ codec: Codec.bytes })
      const text = "abc".repeat(times)
      const seen = []
      const spoil = (delivery) => {
        seen.push(`${{ ...delivery }.body}`)
        delivery.body.fill(0)
        return delivery.body[0] === 0
      }
      yield* Publisher.publish(queue, Buffer.from(text))
      const worker = Consumer.layer(queue, (body, delivery) => (body.fill(0), spoil(delivery), new Transient()))
      yield* Effect.provide(
        eventually(vhost.counts("jobs_dlq"), ({ ready }) => ready === 1),
        worker
      )
      yield* DeadLetters.replay(queue, { filter: spoil })
      expect(seen.length).toBeGreaterThan(2)
      expect(new Set(seen)).toEqual(new Set([text]))
      expect(yield* takeWhen(vhost, "jobs", 1)).toMatchObject([{ text }])
    })()
  )
})

describe.concurrent("text", () => {
  it.live(
    "arrives exactly, and what is not UTF-8 is a dead letter with its bytes",
    inService(function* (vhost) {
      const queue = jobs({ codec: Codec.text })
      const texts = ["", "\ufeffnaïve 🐇\r\n", "\0"]
      const seen = yield* consume(queue)
      yield* vhost.client.publish("jobs", notUtf8)
      expect((yield* Effect.flip(Publisher.publish(queue, [1, 2]))).reason._tag).toBe("Unencodable")
      yield* Publisher.publishAll(queue, texts)
      yield* eventuallyEqual(valuesOf(seen), texts)
      expect(seen[0].contentType).toBe("text/plain")
      expect(yield* takeWhen(vhost, "jobs_dlq", 1)).toMatchObject([{ content: notUtf8 }])
    })
  )
})

describe.concurrent("a codec of the user's own", () => {
  it.live(
    "from two functions fails a publish, or dead-letters a message, by throwing",
    inService(function* (vhost) {
      const decode = (body) => gunzipSync(body).toString()
      const queue = jobs({ codec: Codec.make({ contentType: "application/gzip", encode: gzipSync, decode }) })
      const seen = yield* consume(queue)
      expect((yield* Effect.flip(Publisher.publish(queue, 7))).reason._tag).toBe("Unencodable")
      yield* vhost.client.publish("jobs", "not gzip")
      yield* Publisher.publish(queue, "hello")
      yield* eventuallyEqual(valuesOf(seen), ["hello"])
      expect(seen[0].contentType).toBe("application/gzip")
      expect(yield* takeWhen(vhost, "jobs_dlq", 1)).toMatchObject([{ text: "not gzip" }])
    })
  )

  it.live(
    "may encode every value into the same buffer",
    inService(function* (vhost) {
      const scratch = Buffer.alloc(16)
      const write = (text) => scratch.subarray(0, scratch.write(text))
      const queue = jobs({ codec: Codec.make({ contentType: "text/plain", encode: write, decode: String }) })
      yield* Effect.all([Publisher.publish(queue, "one"), Publisher.publish(queue, "two")], { concurrency: 2 })
      expect((yield* takeWhen(vhost, "jobs", 2)).map(({ text }) => text).toSorted()).toEqual(["one", "two"])
    })
  )

  it.live(
    "may give a view of the body, which the handler can change or transfer without harm to its dead letter",
    inService(function* (vhost) {
      const queue = jobs({
        codec: Codec.make({ contentType: "a/b", encode: (body) => body, decode: (body) => body.subarray(1) })
      })
      const bodies = [Buffer.from("abc"), Buffer.alloc(400_000, "abc")]
      yield* consume(queue, (view) => {
        if (view.length < 3) view.fill(0)
        else structuredClone(view, { transfer: [view.buffer] })
        return new Transient()
      })
      yield* Publisher.publishAll(queue, bodies)
      const dead = (yield* takeWhen(vhost, "jobs_dlq", 2)).map(({ content }) => content).toSorted(Buffer.compare)
      expect(dead.map((content, index) => content.equals(bodies[index]))).toEqual([true, true])
    })
  )

  it.live(
    "may wait, use services and read the delivery, and messages keep their order",
    inService(function* () {
      const Key = Context.Service("Key")
      const mask = (bytes) =>
        Effect.delay(
          Key.useSync((key) => bytes.map((byte) => byte ^ key)),
          bytes.length
        )
      const queue = jobs({
        codec: {
          contentType: "application/x-masked",
          encode: (text) => mask(Buffer.from(text)),
          decode: (body, { type }) => Effect.map(mask(body), (bytes) => `${type} ${bytes}`)
        }
      })
      const texts = ["a".repeat(30), "b", "c".repeat(10)]
      yield* Publisher.publishAll(queue, texts, { type: "note" }).pipe(Effect.provideService(Key, 42))
      const seen = yield* consume(queue, undefined, { prefetch: 3 }).pipe(Effect.provideService(Key, 42))
      yield* eventuallyEqual(
        valuesOf(seen),
        texts.map((text) => `note ${text}`)
      )
      expect(String(seen[1].body)).toBe("H")
    })
  )

  it.live(
    "gets a retry by failing with Transient, and by nothing else",
    inService(function* (vhost) {
      const failures = { down: new Transient(), bad: new Permanent(), other: new Error("no") }
      const decode = (body, { retryCount }) =>
        retryCount === 0 ? Effect.fail(failures[body]) : Effect.succeed(String(body))
      const seen = yield* consume(jobs({ codec: { ...Codec.text, decode } }))
      yield* vhost.client.publishAll("jobs", Object.keys(failures))
      yield* eventuallyEqual(valuesOf(seen), ["down"])
      expect((yield* takeWhen(vhost, "jobs_dlq", 2)).map(({ text }) => text).toSorted()).toEqual(["bad", "other"])
    })
  )
})
