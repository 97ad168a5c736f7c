import { describe, expect } from "@effect/vitest"
import { Effect, Layer } from "effect"
import { Correlation } from "effect-rabbitmq"
import { Outbox } from "effect-rabbitmq/sql"
import { connectTo } from "../support/postgres.ts"
import { backlog, drained, Events, holdOpen, Jobs, outboxTests } from "./outboxRig.ts"

const test = outboxTests()

describe.concurrent("Outbox.publish", () => {
  test("sends what commits, to a queue that nobody has declared, and nothing that rolls back", function* (t) {
    yield* Effect.flip(t.sql.withTransaction(Effect.andThen(Outbox.publish(Jobs, 1), Effect.fail("no"))))
    const id = yield* t.sql.withTransaction(Outbox.publish(Jobs, 2))
    yield* Outbox.publish(Jobs, 3, { messageId: "outside a transaction" })
    yield* t.startRelay()
    yield* drained

    const messages = yield* t.vhost.client.takeAll("jobs")
    expect(messages.map(({ properties, text }) => [text, properties.messageId])).toEqual([
      ["2", id],
      ["3", "outside a transaction"]
    ])
    expect(yield* t.vhost.queue("jobs")).toMatchObject({
      type: "quorum",
      arguments: { "x-delivery-limit": 2 ** 31 - 1 }
    })
    expect(yield* t.vhost.queue("jobs_dlq")).not.toBeNull()
    expect(yield* t.sql`SELECT hash FROM effect_rabbitmq_outbox_topologies`).toHaveLength(1)
  })

  test("carries the options, the correlation id and the trace, in text that PostgreSQL cannot hold", function* (t) {
    const options = {
      messageId: "a\0'\"\\😀",
      type: "t\0",
      priority: 3,
      replyTo: "r",
      appId: "a",
      contentEncoding: "e"
    }
    const headers = { "n\0": "v\0", bytes: Buffer.from([0, 255]), nested: { list: [1, true] } }
    yield* t.subscribe("all", "#")
    const span = yield* Outbox.publish(Events, 1, {
      ...options,
      headers,
      routingKey: "k\0",
      expiration: "1 hour",
      timestamp: new Date(5000)
    }).pipe(Effect.andThen(Effect.currentSpan), Correlation.withId("request-1"), Effect.withSpan("request"))
    yield* t.startRelay()
    yield* drained

    const [message] = yield* t.vhost.client.takeAll("all")
    expect(message.fields.routingKey).toBe("k\0")
    expect(message.properties).toMatchObject({
      ...options,
      correlationId: "request-1",
      contentType: "application/json",
      deliveryMode: 2,
      expiration: "3600000",
      timestamp: 5,
      headers: { ...headers, traceparent: `00-${span.traceId}-${span.spanId}-01` }
    })
  })

  test("sends a delayed message through a delay queue that the relay declares", function* (t) {
    yield* Outbox.publish(Jobs, 1, { delay: "1 hour" })
    yield* t.startRelay()
    yield* drained
    expect(yield* t.numbers("jobs_retry_1h")).toEqual([1])
    expect(yield* t.numbers("jobs")).toEqual([])
  })

  test("fails the transaction for a value or an option that does not encode, and writes no part of it", function* (t) {
    const failures = [
      yield* Effect.flip(t.sql.withTransaction(Effect.andThen(Outbox.publish(Jobs, 1), Outbox.publish(Jobs, 1.5)))),
      yield* Effect.flip(Outbox.publishAll(Jobs, [1, 2, "three"])),
      yield* Effect.flip(Outbox.publish(Jobs, 1, { messageId: "x".repeat(256) }))
    ]
    expect(failures.map(({ reason }) => reason._tag)).toEqual(["Unencodable", "Unencodable", "Unencodable"])
    expect(failures[2].message).toContain("messageId")
    expect(yield* Outbox.publishAll(Jobs, [])).toBe(0)
    expect(yield* backlog).toBe(0)
  })

  test("refuses to write beside a transaction of another client", function* (t) {
    const other = yield* connectTo(t.url)
    const exit = yield* other.sql
      .withTransaction(Outbox.publish(Jobs, 1))
      .pipe(Effect.provide(other.layer), Effect.exit)
    expect(String(exit)).toContain("another SqlClient")
    expect(yield* backlog).toBe(0)
  })

  test("does not make one transaction wait for another that is the first to use a definition", function* (t) {
    const other = yield* holdOpen(t.sql, Outbox.publish(Jobs, 1))
    yield* t.sql.withTransaction(Outbox.publish(Jobs, 2))
    yield* other.commit
    expect(yield* backlog).toBe(2)
  })

  test("works on a client that renames columns", function* (t) {
    const shout = (name) => name.toUpperCase()
    const { layer } = yield* connectTo(t.url, { transformResultNames: shout, transformQueryNames: shout })
    yield* Effect.all([Outbox.publish(Jobs, 1), t.startRelay(), drained]).pipe(
      Effect.provide(Layer.provideMerge(Outbox.layer(), layer))
    )
    expect(yield* t.numbers("jobs")).toEqual([1])
  })
})
