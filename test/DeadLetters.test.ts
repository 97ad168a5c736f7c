import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Result, Schema, Stream } from "effect"
import { Consumer, DeadLetters, Permanent, Publisher, Transient, WorkQueue } from "effect-rabbitmq"
import { bury, Jobs, numbersIn, upTo, withQueues } from "./support/deadLetters.ts"
import { captureLogs, eventuallyEqual } from "./support/index.ts"

const isEven = (letter) => Number(Buffer.from(letter.body)) % 2 === 0

describe.concurrent("DeadLetters", () => {
  it.live("peek says where, when and why each died, whether it was nacked or copied", () => {
    const Noted = WorkQueue.make("noted", { schema: Schema.Number, retry: Jobs.retry, deadLetter: "annotated" })
    return withQueues([Jobs, Noted], function* (vhost) {
      const start = Date.now() - 1000
      for (const queue of [Jobs, Noted]) {
        yield* Publisher.publish(queue, 7, { messageId: "seven", headers: { tenant: "a" } })
        const worker = yield* Consumer.run(queue, () => new Transient({ message: "disk full" })).pipe(
          Effect.provide(captureLogs().layer),
          Effect.forkChild
        )
        yield* eventuallyEqual(DeadLetters.count(queue), 1)
        yield* Fiber.interrupt(worker)
      }
      const [[nacked], [copied]] = [yield* DeadLetters.peek(Jobs), yield* DeadLetters.peek(Noted)]
      const both = { messageId: "seven", attempts: 2, retryCount: 1, decoded: Result.succeed(7) }
      expect(nacked).toMatchObject({ ...both, queue: "jobs", reason: "rejected", error: undefined })
      expect(copied).toMatchObject({ ...both, queue: "noted", reason: "exhausted" })
      expect(copied.error.message).toContain("disk full")
      for (const letter of [nacked, copied]) {
        expect(letter.deadAt.getTime()).toBeGreaterThanOrEqual(start)
        expect(letter.headers.tenant).toBe("a")
      }
      expect(yield* vhost.counts("jobs_dlq")).toEqual({ ready: 1, unacked: 0 })
    })
  })

  it.live("count, peek, stream and purge obey a filter and a limit", () =>
    withQueues([Jobs], function* (vhost) {
      yield* bury(vhost, 150, (index) => ({ "x-dead-at": 1000 - index }))
      const firstEven = yield* DeadLetters.peek(Jobs, { filter: isEven, limit: 3 })
      expect(firstEven.map((letter) => letter.messageId)).toEqual(["id-4", "id-2", "id-0"])
      expect(yield* DeadLetters.peek(Jobs)).toHaveLength(100)
      expect(yield* DeadLetters.count(Jobs)).toBe(150)
      expect(yield* DeadLetters.count(Jobs, { filter: isEven })).toBe(75)
      expect(yield* Stream.runCount(Stream.take(DeadLetters.stream(Jobs), 20))).toBe(20)
      expect(yield* DeadLetters.purge(Jobs, { filter: isEven, dryRun: true })).toBe(75)
      expect(yield* DeadLetters.purge(Jobs, { filter: isEven })).toBe(75)
      expect(yield* DeadLetters.count(Jobs, { filter: isEven })).toBe(0)
      expect(yield* DeadLetters.purge(Jobs, { limit: 5 })).toBe(5)
      expect(yield* DeadLetters.purge(Jobs)).toBe(70)
      expect(yield* vhost.counts("jobs_dlq")).toEqual({ ready: 0, unacked: 0 })
    })
  )

  it.live("replay moves the matches, once each, and leaves the rest", () =>
    withQueues([Jobs], function* (vhost) {
      yield* bury(vhost, 300)
      expect(yield* DeadLetters.replay(Jobs, { dryRun: true })).toBe(300)
      expect(yield* DeadLetters.replay(Jobs, { filter: isEven })).toBe(150)
      expect(yield* numbersIn(vhost, "jobs")).toEqual(upTo(150).map((n) => 2 * n))
      expect(yield* DeadLetters.replay(Jobs, { limit: 20 })).toBe(20)
      yield* eventuallyEqual(vhost.counts("jobs_dlq"), { ready: 130, unacked: 0 })
      expect(yield* vhost.client.depth("jobs")).toBe(20)
    })
  )

  it.live("replay stops at its starting depth while messages die again", () =>
    withQueues([Jobs], function* (vhost) {
      yield* bury(vhost, 60)
      const seen = []
      const handler = (n) => Effect.suspend(() => (seen.push(n), new Permanent()))
      yield* Effect.forkChild(Effect.provide(Consumer.run(Jobs, handler, { concurrency: 8 }), captureLogs().layer))
      expect(yield* DeadLetters.replay(Jobs, { rate: 200 })).toBe(60)
      yield* eventuallyEqual(vhost.counts("jobs_dlq"), { ready: 60, unacked: 0 })
      expect(seen.toSorted((a, b) => a - b)).toEqual(upTo(60))
    })
  )
})
