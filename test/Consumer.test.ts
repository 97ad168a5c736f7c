import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Schema } from "effect"
import { Broker, Consumer, Permanent, Publisher, Requeue, Transient, WorkQueue } from "effect-rabbitmq"
import { captureLogs, eventuallyEqual, freshVhost } from "./support/index.ts"

const Jobs = WorkQueue.make("jobs", { schema: Schema.String, retry: { delays: ["50 millis", "100 millis"] } })

describe("Consumer.run", () => {
  it.live("settles each kind of outcome as the table says", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const logs = captureLogs()
      const attempts = {}
      const handler = (kind, delivery) =>
        Effect.suspend(() => {
          attempts[kind] = (attempts[kind] ?? 0) + 1
          if (kind === "permanent") return new Permanent({ message: "no such asset" })
          if (kind === "transient" || (kind === "flaky" && delivery.retryCount === 0)) return new Transient()
          if (kind === "requeue") return new Requeue()
          if (kind === "throws") throw new Error("boom")
          if (kind === "interrupts") return Effect.interrupt
          return kind === "hangs" ? Effect.never : Effect.void
        })
      const kinds = ["good", "flaky", "permanent", "transient", "requeue", "throws", "interrupts", "hangs"]

      yield* Effect.gen(function* () {
        yield* Publisher.publishAll(Jobs, kinds)
        yield* vhost.client.publish("jobs", "{cut off")
        const worker = yield* Effect.forkChild(Consumer.run(Jobs, handler, { concurrency: 4, timeout: "100 millis" }))
        yield* eventuallyEqual(vhost.client.depth("jobs_dlq"), 7)
        yield* Fiber.interrupt(worker)
      }).pipe(Effect.provide(Broker.layer({ url: vhost.url })), Effect.provide(logs.layer))

      expect(attempts).toEqual({
        good: 1,
        flaky: 2,
        permanent: 1,
        transient: 3,
        requeue: 6,
        throws: 3,
        interrupts: 3,
        hangs: 3
      })
      expect(yield* vhost.counts("jobs")).toEqual({ ready: 0, unacked: 0 })
      expect(logs.at("ERROR").filter((line) => line.includes("dead-letter queue"))).toHaveLength(7)
    })
  )
})
