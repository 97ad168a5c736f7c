import { describe, expect, it } from "@effect/vitest"
import { Effect, Random, Schema } from "effect"
import { Consumer, Publisher, Transient, WorkQueue } from "effect-rabbitmq"
import { eventually } from "./support/index.ts"
import { onBroker } from "./support/scene.ts"

const jobs = (options) => WorkQueue.make("jobs", { schema: Schema.Number, ...options })

const failAlways = Effect.fnUntraced(function* (queue, failure = new Transient()) {
  const attempts = []
  const handler = (_, delivery) => (attempts.push({ ...delivery, at: performance.now() }), failure)
  yield* Effect.forkScoped(Consumer.run(queue, handler))
  return attempts
})

describe.concurrent("retries", () => {
  it.live.each(["quorum", "classic"])("climb the ladder of a %s queue and repeat its last delay", (type) =>
    onBroker(function* ({ holds }) {
      const queue = jobs({ type, retry: { delays: [50, 200], maxRetries: 3 } })
      yield* Publisher.publish(queue, 1, { messageId: "one" })
      const attempts = yield* failAlways(queue)
      yield* holds({ jobs_dlq: 1 })
      expect(attempts.map((one) => [one.retryCount, one.willRetry, one.headers["x-death"]?.[0].queue])).toEqual([
        [0, true, undefined],
        [1, true, "jobs_retry_50ms"],
        [2, true, "jobs_retry_200ms"],
        [3, false, "jobs_retry_200ms"]
      ])
      expect(attempts[3].at - attempts[0].at).toBeGreaterThan(440)
      expect(new Set(attempts.map((one) => one.messageId))).toEqual(new Set(["one"]))
    })()
  )

  it.live.each(["quorum", "classic"])("with a delay of 0 come home to a %s queue", (type) =>
    onBroker(function* ({ holds }) {
      const queue = jobs({ type, retry: { delays: [0], maxRetries: 3 } })
      yield* Publisher.publish(queue, 1)
      const attempts = yield* failAlways(queue)
      yield* holds({ jobs_dlq: 1 })
      expect(attempts).toHaveLength(4)
    })()
  )

  it.live(
    "show the first exchange and routing key on every attempt",
    onBroker(function* ({ client, holds, vhost }) {
      const bindings = [{ exchange: "amq.topic", keys: ["job.*"] }]
      const attempts = yield* failAlways(jobs({ bindings, retry: { delays: [10, 10] } }))
      yield* eventually(vhost.consumers, (consumers) => consumers.length === 1)
      yield* client.publishTo("amq.topic", "job.new", [1])
      yield* holds({ jobs_dlq: 1 })
      expect(attempts).toMatchObject(Array(3).fill({ exchange: "amq.topic", routingKey: "job.new" }))
    })
  )

  it.live(
    "wait as long as retryAfter asks, rounded up to the grid, and by the ladder if it is no duration",
    onBroker(function* ({ holds }) {
      const queue = jobs()
      const waits = ["11 minutes", "45 days", NaN]
      yield* Publisher.publishAll(queue, [0, 1, 2])
      yield* Effect.forkScoped(Consumer.run(queue, (index) => new Transient({ retryAfter: waits[index] })))
      yield* holds({ jobs_retry_12m: 1, jobs_retry_720h: 1, jobs_retry_10s: 1 })
    })
  )

  it.live(
    'are given to valid JSON of the wrong shape under onSchemaMismatch: "retry", but not to broken JSON',
    onBroker(function* ({ client, holds }) {
      const queue = jobs({ onSchemaMismatch: "retry", retry: { delays: ["1 hour"] } })
      yield* Publisher.publish(queue, 1)
      yield* client.publishAll("jobs", [{ version: 2 }, "{"])
      yield* Effect.forkScoped(Consumer.run(queue, () => Effect.void))
      yield* holds({ jobs_retry_1h: 1, jobs_dlq: 1 })
    })
  )

  it.live(
    "hold the original unacked, and its handler still, until a refused copy is accepted",
    onBroker(function* ({ holds, logs, sent, vhost }) {
      const queue = jobs({ type: "classic", retry: { delays: ["1 hour"] } })
      yield* vhost.setPolicy("full", "_retry_", { "max-length": 0, overflow: "reject-publish" })
      yield* Publisher.publish(queue, 1)
      const attempts = yield* failAlways(queue)
      yield* eventually(() => sent("basic.publish").length >= 4)
      expect(sent("basic.ack", "basic.nack")).toEqual([])
      expect(logs.at("ERROR")[0]).toContain('held unacked until its copy to "jobs_retry_1h"')
      yield* vhost.clearPolicy("full")
      yield* holds({ jobs_retry_1h: 1 })
      expect(attempts).toHaveLength(1)
    })
  )

  it.live(
    "of 500 messages that fail together are spread, with at most 35% in any tenth of the jitter's window",
    onBroker(function* () {
      const queue = jobs({ retry: { delays: ["5 seconds"], jitter: 0.5 } })
      const failedAt = new Map()
      const waits = []
      const handler = (job) => {
        if (failedAt.has(job)) return Effect.sync(() => waits.push(performance.now() - failedAt.get(job)))
        failedAt.set(job, performance.now())
        return new Transient()
      }
      yield* Publisher.publishAll(queue, Array(500).keys())
      yield* Effect.forkScoped(Consumer.run(queue, handler, { concurrency: 500 }).pipe(Random.withSeed("burst")))
      yield* eventually(() => waits.length === 500, undefined, { timeout: "45 seconds" })
      const tenths = Array(200).fill(0)
      for (const wait of waits) tenths[Math.floor(wait / 250)]++
      expect(Math.min(...waits)).toBeGreaterThan(2490)
      expect(Math.max(...tenths)).toBeLessThanOrEqual(175)
    })
  )
})
