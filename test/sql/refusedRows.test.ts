import { describe, expect } from "@effect/vitest"
import { Effect, Schema } from "effect"
import { Exchange, WorkQueue } from "effect-rabbitmq"
import { Outbox } from "effect-rabbitmq/sql"
import { eventually, eventuallyEqual } from "../support/index.ts"
import { drained, Events, Jobs, metric, outboxTests, range } from "./outboxRig.ts"

const test = outboxTests()

const Others = WorkQueue.make("others", { schema: Schema.Int })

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
