// Runs in a project of its own, where "effect-rabbitmq" is the installed package.
import { Deferred, Effect, Schema } from "effect"
import { Broker, Consumer, Permanent, Publisher, Transient, WorkQueue } from "effect-rabbitmq"

const Jobs = WorkQueue.make("jobs", {
  schema: Schema.Struct({ kind: Schema.String }),
  retry: { delays: ["200 millis"] }
})

const main = Effect.gen(function* () {
  const retried = yield* Deferred.make()
  const handle = Effect.fnUntraced(function* ({ kind }, { retryCount }) {
    console.log(`handled ${kind} ${retryCount}`)
    if (kind === "broken") return yield* Effect.fail(new Permanent({ cause: new Error("broken for good") }))
    if (kind !== "flaky") return
    if (retryCount === 0) return yield* Effect.fail(new Transient({ cause: new Error("try again") }))
    yield* Deferred.succeed(retried, undefined)
  })

  for (const kind of ["good", "broken", "flaky"]) yield* Publisher.publish(Jobs, { kind })
  yield* Effect.raceFirst(Consumer.run(Jobs, handle), Deferred.await(retried))
})

await Effect.runPromise(Effect.provide(main, Broker.layer({ url: process.env.RABBITMQ_URL })))
