import { expect, it } from "@effect/vitest"
import { Effect, Schema } from "effect"
import { Consumer, Publisher, WorkQueue } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { inMemory } from "../support/memory.ts"

it.effect(
  "the in-memory broker holds 100,000 messages through a delay, and delivers them in order",
  inMemory(function* () {
    const Numbers = WorkQueue.make("numbers", { schema: Schema.Number })
    let next = 0
    yield* Publisher.publishAll(Numbers, Array(100_000).keys(), { delay: "1 minute" })
    const count = (n) => Effect.sync(() => (next += Number(n === next)))
    yield* Effect.forkChild(Consumer.run(Numbers, count, { prefetch: 1000 }))
    yield* MemoryBroker.playOut
    expect(next).toBe(100_000)
  })
)
