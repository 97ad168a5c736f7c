import { expect, it } from "@effect/vitest"
import { Clock, Effect, Schema } from "effect"
import { Consumer, Publisher, Transient, WorkQueue } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"

const Emails = WorkQueue.make("emails", {
  schema: Schema.String,
  retry: { delays: ["1 minute", "30 minutes", "12 hours"] }
})

it.effect("retries an email three times, then dead-letters it", () =>
  Effect.gen(function* () {
    const minutes: Array<number> = []
    const send = Effect.fn(function* () {
      minutes.push((yield* Clock.currentTimeMillis) / 60_000)
      return yield* new Transient({ message: "The mailbox is full" })
    })
    yield* Effect.forkChild(Consumer.run(Emails, send))
    yield* Publisher.publish(Emails, "full@example.com")

    yield* MemoryBroker.playOut

    expect(minutes).toEqual([0, 1, 31, 751])
    expect(yield* MemoryBroker.deadLetters(Emails)).toEqual(["full@example.com"])
  }).pipe(Effect.provide(MemoryBroker.layer()))
)
