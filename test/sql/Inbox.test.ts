import { describe, expect, it } from "@effect/vitest"
import { Deferred, Effect, Fiber, Layer, Metric, Schema } from "effect"
import { Broker, Consumer, Permanent, Publisher, Transient, WorkQueue } from "effect-rabbitmq"
import { Inbox, Outbox } from "effect-rabbitmq/sql"
import { SqlClient } from "effect/sql"
import { captureLogs, eventually, eventuallyEqual, freshVhost } from "../support/index.ts"
import { connectTo, databases } from "../support/postgres.ts"

const freshDatabase = databases()

const Orders = WorkQueue.make("orders", { schema: Schema.Int, retry: { delays: ["50 millis"] } })
const Refunds = WorkQueue.make("refunds", { schema: Schema.Int })

/** A test with a database that has an inbox and a table of results. */
const test = (name, body) =>
  it.live(name, () =>
    Effect.gen(function* () {
      const database = yield* freshDatabase
      const { sql } = database
      const logs = captureLogs()
      yield* sql`CREATE TABLE results (n integer CHECK (n >= 0))`
      const tools = {
        save: (n) => sql`INSERT INTO results VALUES (${n})`,
        results: Effect.map(sql`SELECT n FROM results ORDER BY n`.values, (rows) => rows.flat()),
        keys: Effect.map(sql`SELECT key FROM effect_rabbitmq_inbox ORDER BY key`.values, (rows) => rows.flat())
      }
      yield* Effect.gen(() => body({ ...database, ...tools, logs })).pipe(
        Effect.scoped,
        Effect.provide(Layer.mergeAll(Layer.provideMerge(Inbox.layer(), database.layer), logs.layer)),
        Effect.provideService(Metric.MetricRegistry, new Map())
      )
    })
  )

const deliver = (handle, messageId = "m", options = {}) => Inbox.handler(Orders, handle, options)(1, { messageId })
const failureOf = (...args) => Effect.flip(deliver(...args))

describe.concurrent("Inbox.handler", () => {
  test("acks duplicates without running, retries a failure, and dead-letters a message without an id", function* (t) {
    const vhost = yield* freshVhost
    const ran = []
    const handler = Inbox.handler(Orders, (n, { retryCount }) =>
      Effect.andThen(t.save(n), () => (ran.push(n), n === 2 && retryCount === 0 ? new Transient() : Effect.void))
    )
    yield* Effect.gen(function* () {
      yield* Publisher.publishAll(Orders, [1, 1, 2, 1], (n) => ({ messageId: `order-${n}` }))
      yield* vhost.client.publish("orders", 3)
      yield* Effect.forkChild(Consumer.run(Orders, handler, { concurrency: 4 }))
      yield* eventuallyEqual(t.results, [1, 2])
      yield* eventuallyEqual(vhost.client.depth("orders_dlq"), 1)
      yield* eventuallyEqual(vhost.counts("orders"), { ready: 0, unacked: 0 })
    }).pipe(Effect.provide(Broker.layer({ url: vhost.url })))

    expect(ran.sort()).toEqual([1, 2, 2])
    expect(t.logs.at("ERROR").join()).toContain("it has no message id")
    const duplicates = (yield* Metric.snapshot).find(({ id }) => id === "effect_rabbitmq_inbox_duplicates_total")
    expect(duplicates.state.count).toBe(2)
  })

  test("tells the items of a pack apart, and knows them when the pack comes again", function* (t) {
    const vhost = yield* freshVhost
    const Packed = WorkQueue.make("packed", { schema: Schema.Int, packing: true })
    yield* Effect.gen(function* () {
      yield* Publisher.publishAll(Packed, [1, 2, 3])
      const [pack, ...others] = yield* vhost.client.takeAll("packed")
      expect(others).toEqual([])
      yield* vhost.client.withChannel(async (channel) => {
        for (const _ of [1, 2]) channel.sendToQueue("packed", pack.content, pack.properties)
      })
      yield* eventuallyEqual(vhost.client.depth("packed"), 2)
      yield* Effect.forkChild(Consumer.run(Packed, Inbox.handler(Packed, t.save), { concurrency: 2 }))
      yield* eventuallyEqual(vhost.counts("packed"), { ready: 0, unacked: 0 })
    }).pipe(Effect.provide(Broker.layer({ url: vhost.url })))
    expect(yield* t.results).toEqual([1, 2, 3])
  })

  for (const [ending, end, expected, isolation] of [
    ["succeeds", Effect.void, [1], "READ COMMITTED"],
    ["succeeds", Effect.void, [1], "SERIALIZABLE"],
    ["fails", Effect.fail(new Transient()), [2], "READ COMMITTED"]
  ]) {
    test(`makes a second worker wait for the first, which ${ending}, under ${isolation}`, function* (t) {
      const [started, release] = [yield* Deferred.make(), yield* Deferred.make()]
      const first = yield* Effect.forkChild(
        deliver(() => Effect.all([t.save(1), Deferred.succeed(started, undefined), Deferred.await(release), end]))
      )
      yield* Deferred.await(started)
      const second = yield* deliver(() => t.save(2)).pipe(
        Effect.provideService(SqlClient.BeginTransaction, `BEGIN ISOLATION LEVEL ${isolation}`),
        Effect.forkChild
      )
      const waiting = t.sql`SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`
      yield* eventually(waiting, (rows) => rows.length === 1)
      yield* Deferred.succeed(release, undefined)
      yield* Fiber.await(first)
      yield* Fiber.join(second)
      expect(yield* t.results).toEqual(expected)
    })
  }

  test("leaves nothing of a handler that fails, dies, throws, is interrupted or has a finalizer that dies", function* (t) {
    const throws = () => {
      throw new Error("boom")
    }
    const endings = [
      new Permanent(),
      Effect.die("boom"),
      Effect.interrupt,
      Effect.addFinalizer(() => Effect.die("boom"))
    ]
    for (const handle of [throws, ...endings.map((ending) => () => Effect.andThen(t.save(1), () => ending))]) {
      expect((yield* Fiber.await(yield* Effect.forkChild(deliver(handle))))._tag).toBe("Failure")
    }
    expect([yield* t.results, yield* t.keys]).toEqual([[], []])
  })

  test("does not pass for done after a swallowed SQL error, a ROLLBACK, a failed COMMIT or a lost connection", function* (t) {
    yield* t.sql`CREATE TABLE deferred (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)`
    const after = (statement) => failureOf(() => Effect.andThen(t.save(1), Effect.ignore(statement)))
    const swallowed = yield* after(t.save(-1))
    expect([swallowed._tag, swallowed.message]).toEqual([
      "Transient",
      expect.stringContaining("nested withTransaction")
    ])
    expect((yield* after(t.sql`ROLLBACK`))._tag).toBe("Transient")
    expect((yield* after(t.sql`INSERT INTO deferred VALUES (1), (1)`))._tag).toBe("Permanent")
    expect((yield* after(t.sql`SELECT pg_terminate_backend(pg_backend_pid())`))._tag).toBe("Transient")
    expect([yield* t.results, yield* t.keys]).toEqual([[], []])

    yield* deliver(() => Effect.andThen(Effect.ignore(t.sql.withTransaction(t.save(-1))), t.save(1)))
    expect(yield* t.results).toEqual([1])
  })

  test("commits by itself in a consumer that was started inside a transaction", function* (t) {
    yield* Effect.flip(t.sql.withTransaction(Effect.andThen(deliver(t.save), Effect.fail("rolled back"))))
    expect(yield* t.results).toEqual([1])
  })

  test("refuses a handler that would write through another client", function* (t) {
    const other = yield* connectTo(t.url)
    const exit = yield* deliver(t.save).pipe(Effect.provide(other.layer), Effect.exit)
    expect(String(exit)).toContain("another SqlClient")
    expect(yield* t.results).toEqual([])
  })

  test("commits the handler's outbox rows with its record, once", function* () {
    yield* Effect.gen(function* () {
      expect((yield* failureOf(() => Outbox.publish(Refunds, "not a number")))._tag).toBe("Permanent")
      yield* Effect.replicateEffect(
        deliver((n) => Outbox.publish(Refunds, n)),
        2
      )
      expect(yield* Outbox.stats).toMatchObject({ backlog: 1 })
    }).pipe(Effect.provide(Outbox.layer()))
  })
})

describe.concurrent("a key", () => {
  test("counts for one queue", function* (t) {
    for (const queue of [Orders, Refunds, Orders]) yield* Inbox.handler(queue, t.save)(1, { messageId: "m" })
    expect(yield* t.results).toEqual([1, 1])
  })

  test("of the user's replaces the message id, and may be any text", function* (t) {
    const long = Array.from({ length: 20_000 }, (_, n) => n).join()
    const keys = [7, 8n, "a", "A", "a\0", "a\0b", "\ud800", "\ud801", "\ufffd", `${long}1`, `${long}2`, "'); --"]
    for (const [round, key] of [...keys, ...keys].entries()) yield* deliver(t.save, `m${round}`, { key: () => key })
    expect(yield* t.results).toHaveLength(keys.length)
  })

  test("that is missing is Permanent, and the handler does not run", function* (t) {
    const failures = yield* Effect.all([
      ...[undefined, null, "", " \n", NaN, 2 ** 53, {}].map((key) => failureOf(t.save, "m", { key: () => key })),
      ...["", "\ufffd1"].map((messageId) => failureOf(t.save, messageId))
    ])
    for (const { _tag, message } of failures) {
      expect([_tag, message]).toEqual(["Permanent", expect.stringContaining("cannot tell this message from others")])
    }
    expect(yield* t.results).toEqual([])
  })
})

describe.concurrent("a database error", () => {
  test("is Permanent only where the message's values were refused", function* (t) {
    yield* t.sql`CREATE TABLE parents (n integer PRIMARY KEY)`
    yield* t.sql`CREATE TABLE children (n integer REFERENCES parents)`
    yield* t.sql`CREATE TABLE months (n integer) PARTITION BY RANGE (n)`
    const expected = {
      "INSERT INTO results VALUES (-1)": "Permanent",
      "INSERT INTO parents VALUES (1), (1)": "Permanent",
      "INSERT INTO parents VALUES (NULL)": "Permanent",
      "INSERT INTO results VALUES ('one')": "Permanent",
      "INSERT INTO children VALUES (1)": "Transient",
      "INSERT INTO months VALUES (1)": "Transient",
      "INSERT INTO missing VALUES (1)": "Transient",
      "SELECT missing FROM results": "Transient",
      "SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(30)": "Transient",
      "DO $$ BEGIN RAISE serialization_failure; END $$": "Transient",
      "DO $$ BEGIN RAISE disk_full; END $$": "Transient",
      "DO $$ BEGIN RAISE insufficient_privilege; END $$": "Transient"
    }
    const found = {}
    for (const text of Object.keys(expected)) found[text] = (yield* failureOf(() => t.sql.unsafe(text)))._tag
    expect(found).toEqual(expected)
    expect((yield* failureOf(() => t.save(-1))).message).toMatch(/violates check constraint.*\(23514\)/)
  })

  test("is Transient for a refused login, and for an inbox that is gone", function* (t) {
    const login = connectTo(t.url.replace(/:[^:@]+@/, ":wrong@"))
    const refused = Inbox.classify(yield* Effect.flip(Effect.flatMap(login, ({ sql }) => sql`SELECT 1`)))
    expect([refused._tag, refused.message]).toEqual(["Transient", expect.stringContaining("28P01")])
    yield* t.sql`DROP TABLE effect_rabbitmq_inbox`
    expect((yield* failureOf(t.save))._tag).toBe("Transient")
  })
})

describe.concurrent("retention", () => {
  test("deletes all the records that are older, and no other", function* (t) {
    yield* t.sql`INSERT INTO effect_rabbitmq_inbox
      SELECT 'orders', n::text, now() - interval '25 hours' FROM generate_series(1, 12000) AS n
      UNION ALL SELECT 'orders', 'young', now() - interval '23 hours'`
    yield* Inbox.make({ retention: "1 day" })
    yield* eventuallyEqual(t.keys, ["young"])
  })

  test("goes on as records age", function* (t) {
    yield* Inbox.make({ retention: "1 second" })
    yield* deliver(t.save)
    yield* eventuallyEqual(t.keys, [])
    yield* deliver(t.save)
    expect(yield* t.results).toEqual([1, 1])
  })

  test("must be a duration", function* () {
    for (const retention of [0, "a week"]) {
      expect((yield* Effect.flip(Inbox.make({ retention }))).message).toContain("Invalid retention")
    }
  })
})
