// A worker whose jobs say how they end. It prints a line for each attempt: the job's id and its retry count.
import { NodeRuntime } from "@effect/platform-node"
import { Effect, References, Schema } from "effect"
import { Broker, Consumer, Permanent, Transient, WorkQueue } from "effect-rabbitmq"

const Jobs = WorkQueue.make("jobs", {
  schema: Schema.Struct({ id: Schema.Int, kind: Schema.String }),
  retry: { delays: ["100 millis", "300 millis"], maxRetries: 3 }
})

const worker = Consumer.run(
  Jobs,
  Effect.fnUntraced(function* ({ id, kind }, { retryCount }) {
    yield* Effect.sleep(5)
    console.log(id, retryCount)
    if (kind === "throwing") throw new Error("a bug")
    if (kind === "permanent") return yield* new Permanent()
    if (kind === "always failing" || (kind === "failing twice" && retryCount < 2)) return yield* new Transient()
  }),
  { concurrency: 50, prefetch: 100 }
)

worker.pipe(
  Effect.provide(Broker.layer({ url: process.argv[2], reconnect: Broker.backoff({ maxDelay: "500 millis" }) })),
  Effect.provideService(References.MinimumLogLevel, "None"),
  NodeRuntime.runMain
)
