// A worker as a user would write it, with one consumer for each queue. It records each handler's start and end.
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { Consumer, type Delivery, type Failure, Permanent, Requeue, Transient } from "effect-rabbitmq"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Schema from "effect/Schema"
import { brokerFor, define } from "./definitions.ts"
import { journalWriter, now } from "./ledger.ts"
import {
  assignment,
  type Body,
  CHOSEN_DELAY_MILLIS,
  concurrency,
  type QueueName,
  type Result,
  resultOf,
  scripts
} from "./workload.ts"

const own = assignment()
const record = journalWriter(own.journal)
const scriptOf = scripts(own)
const Job = Schema.Struct({ id: Schema.Int, sentAt: Schema.Finite })

/** What the guarded queue's handler depends on is down for a part of every five seconds. */
const inOutage = (): boolean => now() % 5000 < 400

/** The queues that have had a handler start since their last pause. */
const active = new Set<QueueName>()

/** One call of a handler. Its end is in the ledger before it returns, and so before anything is settled. */
const work = (queue: QueueName, bodies: ReadonlyArray<Body>, deliveries: ReadonlyArray<Delivery>) =>
  Effect.suspend(() => {
    const attempts = bodies.map((body, index) => ({ ...body, retryCount: deliveries[index]?.retryCount ?? 0 }))
    const ends = attempts.map((attempt, index) => {
      const { headers, willRetry } = deliveries[index] ?? {}
      const { fate } = scriptOf(attempt.id)
      const result: Result =
        queue === "guarded" && fate !== "permanent" && willRetry && inOutage()
          ? "transient"
          : resultOf(fate, attempt.retryCount, headers?.["x-requeue-count"] !== undefined)
      return { ...attempt, result }
    })
    const millis = Math.max(...bodies.map(({ id }) => scriptOf(id).millis))
    active.add(queue)
    record(queue, { _tag: "Started", attempts })
    return Effect.onExit(Effect.as(millis === 0 ? Effect.void : Effect.sleep(millis), ends), (exit) => {
      const ended = Exit.isSuccess(exit) ? ends : ends.map((end) => ({ ...end, result: "interrupted" as const }))
      return Effect.sync(() => record(queue, { _tag: "Ended", attempts: ended }))
    })
  })

const exitOf = (result: Result | undefined): Exit.Exit<void, Failure.Failure> => {
  if (result === "succeeded") return Exit.void
  if (result === "transient") return Exit.fail(new Transient())
  if (result === "retryAfter") return Exit.fail(new Transient({ retryAfter: CHOSEN_DELAY_MILLIS }))
  if (result === "requeue") return Exit.fail(new Requeue())
  return result === "permanent" ? Exit.fail(new Permanent()) : Exit.die("a defect, as planned")
}

const run = (queue: QueueName, options: Consumer.Options<Body>) =>
  Consumer.run(
    define(queue, Job),
    (body, delivery) => Effect.flatMap(work(queue, [body], [delivery]), ([end]) => exitOf(end?.result)),
    { concurrency: concurrency[queue], ...options }
  )

const pauseNowAndThen = (queue: QueueName) =>
  Effect.forever(
    Effect.gen(function* () {
      yield* Effect.sleep("3 seconds")
      // Where subscribing takes longer than that, pausing by the clock alone would let nothing through.
      if (!active.delete(queue)) return
      yield* Consumer.pause(define(queue, Job))
      record(queue, { _tag: "Paused" })
      yield* Effect.sleep("200 millis")
      record(queue, { _tag: "Resumed" })
      yield* Consumer.resume(define(queue, Job))
    })
  )

const consumers = {
  plain: run("plain", { prefetch: 96 }),
  packed: run("packed", { prefetch: 32 }),
  ordered: run("ordered", { orderBy: ({ id }) => scriptOf(id).key }),
  guarded: run("guarded", { prefetch: 32, breaker: { failures: 3, cooldown: "200 millis" } }),
  throttled: Effect.raceFirst(
    run("throttled", { prefetch: 32, rateLimit: { messages: 300, per: "1 second" } }),
    pauseNowAndThen("throttled")
  ),
  batched: Consumer.runBatch(
    define("batched", Job),
    (bodies, deliveries) =>
      Effect.map(work("batched", bodies, deliveries), (ends) => ends.map(({ result }) => exitOf(result))),
    { concurrency: concurrency.batched, size: 25, within: "20 millis" }
  )
}

Effect.forEach(own.queues, (queue) => consumers[queue], { concurrency: "unbounded" }).pipe(
  Effect.provide(brokerFor(own)),
  NodeRuntime.runMain
)
