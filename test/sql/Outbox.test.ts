import { describe, expect, it } from "@effect/vitest"
import { Deferred, Duration, Effect, Fiber, Layer, Metric, Schema } from "effect"
import { Broker, Codec, Correlation, Exchange, WorkQueue } from "effect-rabbitmq"
import { Outbox } from "effect-rabbitmq/sql"
import { randomBytes } from "node:crypto"
import { captureLogs, eventually, eventuallyEqual, freshVhost, proxyTo } from "../support/index.ts"
import { connectTo, databases } from "../support/postgres.ts"

const freshDatabase = databases()

const Jobs = WorkQueue.make("jobs", { schema: Schema.Int })
const Others = WorkQueue.make("others", { schema: Schema.Int })
const Events = Exchange.make("events", { type: "topic", schema: Schema.Int })

const range = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index)
const backlog = Effect.map(Outbox.stats, (stats) => stats.backlog)
const drained = eventuallyEqual(backlog, 0, { timeout: "40 seconds" })
const metric = (name, labels = {}) =>
  Effect.map(
    Metric.snapshot,
    (all) =>
      all.find(
        ({ attributes, id }) =>
          id === `effect_rabbitmq_${name}` && Object.entries(labels).every(([key, value]) => attributes[key] === value)
      )?.state
  )

/** A test with a database, an outbox on it and a vhost. It starts its relays itself. */
const test = (name, body) =>
  it.live(name, () =>
    Effect.gen(function* () {
      const [database, vhost] = yield* Effect.all([freshDatabase, freshVhost], { concurrency: 2 })
      const logs = captureLogs()
      const startRelay = (options = {}, broker = {}) =>
        Outbox.relay({ pollInterval: "20 millis", ...options }).pipe(
          Effect.provide(Broker.layer({ url: vhost.url, ...broker })),
          Effect.forkScoped
        )
      const numbers = (queue) => Effect.map(vhost.client.takeAll(queue), (all) => all.map(({ text }) => Number(text)))
      const subscribe = (queue, key, args = {}) =>
        vhost.client.withChannel(async (channel) => {
          await channel.assertExchange("events", "topic")
          await channel.assertQueue(queue, { arguments: args })
          await channel.bindQueue(queue, "events", key)
        })
      yield* Effect.gen(() => body({ ...database, vhost, logs, startRelay, numbers, subscribe })).pipe(
        Effect.scoped,
        Effect.provide(Layer.mergeAll(Layer.provideMerge(Outbox.layer(), database.layer), logs.layer)),
        Effect.provideService(Metric.MetricRegistry, new Map())
      )
    })
  )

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

const holdOpen = Effect.fnUntraced(function* (sql, statements) {
  const [ran, release] = [yield* Deferred.make(), yield* Deferred.make()]
  const steps = Effect.all([statements, Deferred.succeed(ran, undefined), Deferred.await(release)])
  const fiber = yield* Effect.forkScoped(sql.withTransaction(steps))
  yield* Effect.raceFirst(Deferred.await(ran), Fiber.join(fiber))
  return { commit: Effect.andThen(Deferred.succeed(release, undefined), Fiber.join(fiber)) }
})

describe.concurrent("the relay", () => {
  test("keeps the order of a destination over many batches", function* (t) {
    yield* Outbox.publishAll(Jobs, range(600))
    yield* t.startRelay({ batchSize: 25 })
    yield* drained
    expect(yield* t.numbers("jobs")).toEqual(range(600))
    yield* eventuallyEqual(
      Effect.map(metric("outbox_rows_total", { destination: "jobs", outcome: "published" }), (state) => state.count),
      600
    )
  })

  test("sends a row that commits late, and ahead of what is written after that", function* (t) {
    const late = yield* holdOpen(t.sql, Outbox.publish(Jobs, -1))
    yield* Outbox.publishAll(Jobs, range(200))
    yield* t.startRelay({ batchSize: 2 })
    yield* eventually(backlog, (left) => left < 170)
    yield* late.commit
    yield* Outbox.publish(Jobs, -2)
    yield* drained
    expect((yield* t.numbers("jobs")).filter((number) => number < 0)).toEqual([-1, -2])
  })

  test("sends each row once when several run at once", function* (t) {
    for (let relays = 0; relays < 3; relays++) yield* t.startRelay({ batchSize: 10, concurrency: 2 })
    yield* Effect.forEach(range(12), (part) => Outbox.publishAll(Jobs, range(50, part * 50)), { concurrency: 2 })
    yield* drained
    expect((yield* t.numbers("jobs")).sort((a, b) => a - b)).toEqual(range(600))
  })

  test("wakes for a commit of its own process without waiting for a poll", function* (t) {
    yield* Effect.gen(function* () {
      const polls = t.sql`SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'WITH RECURSIVE%'`
      yield* eventually(polls, (rows) => rows.length > 0)
      yield* t.sql.withTransaction(Outbox.publish(Jobs, 1))
      yield* drained
    }).pipe(
      Effect.provide(Layer.provide(Outbox.layerRelay({ pollInterval: "1 hour" }), Broker.layer({ url: t.vhost.url })))
    )
    expect(yield* t.numbers("jobs")).toEqual([1])
  })

  test("passes bodies that are empty, or larger than the driver reads at once", function* (t) {
    const Files = WorkQueue.make("files", { codec: Codec.bytes, type: "classic" })
    const bodies = [0, 20_000, 16 * 1024 * 1024, 3].map((size) => randomBytes(size))
    yield* Outbox.publishAll(Files, bodies)
    yield* t.startRelay()
    yield* drained
    const messages = yield* t.vhost.client.takeAll("files")
    expect(messages.map(({ content }, index) => content.equals(bodies[index]))).toEqual([true, true, true, true])
  })

  test("keeps a row until its confirm, and sends it again under the same id", function* (t) {
    const proxy = yield* proxyTo(t.vhost.url)
    yield* t.startRelay({}, { url: proxy.url })
    yield* Outbox.publish(Jobs, 0)
    yield* drained
    proxy.stall("broker")
    const id = yield* Outbox.publish(Jobs, 1)
    yield* eventuallyEqual(t.vhost.client.depth("jobs"), 2)
    expect(yield* backlog).toBe(1)
    proxy.reset()
    proxy.resume()
    yield* drained
    const messages = yield* t.vhost.client.takeAll("jobs")
    expect(messages.slice(1).map(({ properties }) => properties.messageId)).toEqual([id, id])
    expect(yield* Outbox.listSetAside()).toEqual([])
  })

  test("finishes its batch when it is stopped", function* (t) {
    yield* Outbox.publishAll(Jobs, range(400))
    const relay = yield* t.startRelay({ batchSize: 5 })
    yield* eventually(backlog, (left) => left < 400)
    yield* Fiber.interrupt(relay)
    expect((yield* t.vhost.client.depth("jobs")) + (yield* backlog)).toBe(400)
  })

  test("outlasts a database that fails it for a while", function* (t) {
    yield* Outbox.publish(Jobs, 1)
    yield* t.sql`ALTER TABLE effect_rabbitmq_outbox RENAME TO away`
    yield* t.startRelay()
    yield* eventually(() => t.logs.at("WARN").some((line) => /keeps trying.*does not exist \(42P01\)/.test(line)))
    yield* t.sql`ALTER TABLE away RENAME TO effect_rabbitmq_outbox`
    yield* drained
    expect(yield* t.numbers("jobs")).toEqual([1])
  })

  test("fails when its Broker has given up", function* (t) {
    const relay = yield* t.startRelay({}, { reconnect: false })
    yield* Outbox.publish(Jobs, 1)
    yield* drained
    yield* t.vhost.closeConnections()
    expect((yield* Effect.flip(Fiber.join(relay))).reason._tag).toBe("GaveUp")
  })

  test("refuses an impossible option", function* (t) {
    const layer = Layer.provide(Outbox.layerRelay({ batchSize: 0 }), Broker.layer({ url: t.vhost.url }))
    expect((yield* Effect.flip(Layer.build(layer))).message).toContain("Invalid batchSize")
  })

  test("reports the backlog and its age as metrics", function* (t) {
    yield* Outbox.publishAll(Jobs, range(3))
    yield* t.sql`UPDATE effect_rabbitmq_outbox SET created_at = now() - interval '1 hour', not_before = 'infinity'`
    yield* t.startRelay({ statsInterval: "20 millis" })
    yield* eventuallyEqual(metric("outbox_backlog", { table: "effect_rabbitmq_outbox" }), { value: 3 })
    expect((yield* metric("outbox_oldest_age_seconds")).value).toBeGreaterThanOrEqual(3600)
    expect(Duration.toHours((yield* Outbox.stats).oldestAge)).toBeCloseTo(1, 1)
    yield* t.sql`UPDATE effect_rabbitmq_outbox SET not_before = now()`
    yield* eventuallyEqual(Effect.all([metric("outbox_backlog"), metric("outbox_oldest_age_seconds")]), [
      { value: 0 },
      { value: 0 }
    ])
  })
})

describe.concurrent("a row that the broker does not take", () => {
  const full = { "x-max-length": 5, "x-overflow": "reject-publish" }

  test("is set aside where no queue is bound, and can be listed, retried and discarded", function* (t) {
    yield* t.subscribe("known", "known")
    const keys = ["lost", "known", "lost", "never"]
    yield* Outbox.publishAll(Events, range(4), (number) => ({ routingKey: keys[number], messageId: `m${number}` }))
    yield* t.startRelay()
    yield* drained

    const rows = yield* Outbox.listSetAside()
    expect(rows.map(({ messageId }) => messageId)).toEqual(["m0", "m2", "m3"])
    expect(rows[0]).toMatchObject({ destination: "events", routingKey: "lost", attempts: 1, bodySize: 1 })
    expect(rows[0].error).toContain("no queue is bound")
    expect(yield* Outbox.listSetAside({ after: rows[0].id, limit: 1 })).toEqual([rows[1]])
    expect(yield* Outbox.listSetAside({ destination: "jobs" })).toEqual([])
    expect(yield* metric("outbox_set_aside")).toEqual({ value: 3 })
    yield* eventually(() => t.logs.at("ERROR").some((line) => line.includes("set aside row 1 and 2 more")))
    expect(yield* t.numbers("known")).toEqual([1])

    expect((yield* Effect.flip(Outbox.discardSetAside({}))).message).toContain("which rows")
    expect((yield* Effect.flip(Outbox.retrySetAside({ ids: ["m0"] }))).message).toContain("not the message id")
    expect(yield* Outbox.discardSetAside({ ids: [] })).toBe(0)
    expect(yield* Outbox.discardSetAside({ ids: [rows[2].id] })).toBe(1)
    yield* t.subscribe("found", "lost")
    expect(yield* Outbox.retrySetAside()).toBe(2)
    yield* drained
    expect(yield* t.numbers("found")).toEqual([0, 2])
    expect(yield* Outbox.listSetAside()).toEqual([])
  })

  test("is set aside where it was changed by hand into nonsense", function* (t) {
    yield* Outbox.publishAll(Jobs, range(4))
    yield* t.sql`UPDATE effect_rabbitmq_outbox SET envelope = 'null' WHERE id = 1`
    yield* t.sql`UPDATE effect_rabbitmq_outbox SET headers = 'nonsense' WHERE id = 2`
    yield* t.sql`UPDATE effect_rabbitmq_outbox SET envelope = '{"exchange": 7}' WHERE id = 3`
    yield* t.startRelay()
    yield* drained
    expect((yield* Outbox.listSetAside()).map(({ id }) => id)).toEqual(["1", "2", "3"])
    expect(yield* t.numbers("jobs")).toEqual([3])
  })

  test("is tried again for a missing exchange, and set aside only after maxAttempts", function* (t) {
    const Missing = Exchange.make("missing", { type: "fanout", schema: Schema.Int, declare: false })
    yield* Outbox.publishAll(Missing, range(2))
    yield* Outbox.publish(Jobs, 1)
    yield* t.startRelay({ maxAttempts: 2 })
    yield* drained
    const rows = yield* Outbox.listSetAside()
    expect(rows.map(({ attempts }) => attempts)).toEqual([2, 2])
    expect(rows[0].error).toContain("missing")
    expect(yield* t.numbers("jobs")).toEqual([1])
  })

  test("does not hold up newer rows where its own definition conflicts with the queue", function* (t) {
    yield* t.startRelay({ maxAttempts: 1 })
    yield* Outbox.publish(Jobs, 1)
    yield* drained
    const Old = WorkQueue.make("jobs", { schema: Schema.Int, type: "classic" })
    yield* t.sql.withTransaction(Effect.all([Outbox.publish(Old, 2), Outbox.publish(Jobs, 3)]))
    yield* drained
    expect(yield* t.numbers("jobs")).toEqual([1, 3])
    expect(yield* Outbox.listSetAside()).toHaveLength(1)
  })

  test("waits for a full queue without holding up another queue", function* (t) {
    const Full = WorkQueue.make("full", { schema: Schema.Int, type: "classic", arguments: full })
    yield* Outbox.publishAll(Full, range(20))
    yield* Outbox.publishAll(Others, range(20))
    yield* t.startRelay({ batchSize: 4, concurrency: 1, maxAttempts: 1 })
    yield* eventuallyEqual(t.vhost.client.depth("others"), 20)
    yield* eventually(() => t.logs.at("WARN").some((line) => line.includes('keeps its rows for "full"')))
    expect(yield* Outbox.stats).toMatchObject({ setAside: 0 })

    const taken = []
    yield* eventually(
      Effect.map(t.numbers("full"), (numbers) => taken.push(...numbers)),
      (count) => count >= 20,
      { timeout: "40 seconds" }
    )
    expect(taken.sort((a, b) => a - b)).toEqual(range(20))
  })

  test("waits for a full queue without holding up other keys of its exchange", function* (t) {
    yield* t.subscribe("full", "full", full)
    yield* t.subscribe("free", "free")
    yield* Outbox.publishAll(Events, range(10), { routingKey: "full" })
    yield* Outbox.publishAll(Events, range(10), { routingKey: "free" })
    yield* t.startRelay({ batchSize: 2, maxAttempts: 1 })
    yield* eventuallyEqual(t.vhost.client.depth("free"), 10)
    const first = yield* t.numbers("full")
    yield* drained
    expect([...first, ...(yield* t.numbers("full"))].sort()).toEqual(range(10))
  })
})
