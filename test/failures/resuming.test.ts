import { describe, expect, it } from "@effect/vitest"
import { Effect, Layer, Schema } from "effect"
import { Broker, Consumer, Permanent, WorkQueue } from "effect-rabbitmq"
import { eventually } from "../support/index.ts"
import { onBroker } from "../support/scene.ts"

const Jobs = WorkQueue.make("jobs", { schema: Schema.Number, retry: { delays: ["1 hour"] } })
const reconnect = Broker.backoff({ initialDelay: 50, maxDelay: 50 })

/** Makes a change on the broker while the consumer is away. */
const duringOutage = Effect.fnUntraced(function* ({ frames, proxy }, change) {
  proxy.refuse()
  proxy.reset()
  yield* change
  frames.length = 0
  proxy.accept()
})

describe.concurrent("a consumer that resumes after a reconnect", () => {
  it.live(
    "subscribes only once a deleted DLQ is back",
    onBroker(
      function* (scene) {
        const { client, holds, sent } = scene
        yield* Layer.build(Consumer.layer(Jobs, () => new Permanent()))
        yield* duringOutage(scene, Effect.andThen(client.deleteQueue("jobs_dlq"), client.publishAll("jobs", [1])))
        yield* holds({ jobs_dlq: 1 })
        expect(sent("queue.bind", "basic.consume").slice(0, 4)).toEqual([
          ...Array(3).fill("queue.bind"),
          "basic.consume"
        ])
      },
      { reconnect }
    )
  )

  it.live(
    "restores a deleted queue with its bindings",
    onBroker(
      function* (scene) {
        const seen = []
        yield* Layer.build(Consumer.layer(Jobs, (n) => Effect.sync(() => seen.push(n))))
        yield* duringOutage(scene, scene.client.deleteQueue("jobs"))
        yield* eventually(() => scene.frames.some(({ method }) => method === "basic.consume-ok"))
        yield* scene.client.publishTo("jobs_routes", "jobs", [7])
        yield* eventually(() => seen.length)
        expect(seen).toEqual([7])
      },
      { reconnect }
    )
  )

  it.live(
    "waits for four answers, not for one to each declaration",
    onBroker(
      function* (scene) {
        const retry = { delays: ["1 hour", "2 hours", "3 hours", "4 hours"] }
        yield* Layer.build(Consumer.layer(WorkQueue.make("jobs", { schema: Schema.Number, retry }), () => Effect.void))
        yield* duringOutage(scene, Effect.void)
        const answers = () =>
          scene.frames
            .filter(({ channel, from, method }) => from !== "client" && channel > 0 && method)
            .map(({ method }) => method)
        yield* eventually(answers, (methods) => methods.includes("basic.consume-ok"))
        expect(answers()).toEqual(["channel.open-ok", "basic.qos-ok", "basic.qos-ok", "basic.consume-ok"])
      },
      { reconnect, depthInterval: Infinity }
    )
  )

  it.live.each(["jobs", "jobs_dlq"])("takes nothing if %s has come back with other arguments", (queue) =>
    onBroker(
      function* (scene) {
        const { client, holds, sent } = scene
        const context = yield* Layer.build(Consumer.layer(Jobs, () => new Permanent()))
        const replace = [client.deleteQueue(queue), client.declareQueue(queue), client.publishAll("jobs", [1])]
        yield* duringOutage(scene, Effect.all(replace))
        const error = yield* Effect.flip(Effect.provide(Consumer.awaitFailure, context))
        expect([error.reason._tag, sent("basic.consume")]).toEqual(["Conflict", []])
        yield* holds({ jobs: 1 })
      },
      { reconnect }
    )()
  )
})

it.live(
  "a consumer that resumes after a pause takes nothing if its queue was replaced by one that would drop a nack",
  onBroker(function* ({ client, holds }) {
    const context = yield* Layer.build(Consumer.layer(Jobs, () => new Permanent()))
    yield* Consumer.pause(Jobs)
    yield* Effect.all([client.deleteQueue("jobs"), client.declareQueue("jobs"), client.publishAll("jobs", [1])])
    yield* Consumer.resume(Jobs)
    const error = yield* Effect.flip(Effect.provide(Consumer.awaitFailure, context))
    expect(error.reason._tag).toBe("Conflict")
    yield* holds({ jobs: 1 })
  })
)
