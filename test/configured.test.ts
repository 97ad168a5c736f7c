import { describe, expect, it } from "@effect/vitest"
import { Effect, Schema } from "effect"
import { Broker, Consumer, Health, Publisher, Transient, WorkQueue } from "effect-rabbitmq"
import { withEnvironment } from "./support/environment.ts"
import { captureLogs, eventuallyEqual, freshVhost, proxyTo } from "./support/index.ts"

const quietly = Effect.provide(captureLogs().layer)

/** Publishes one message that always fails, and gives its number of attempts once it is dead-lettered. */
const failToTheEnd = Effect.fnUntraced(function* (vhost, prefix) {
  const queue = yield* WorkQueue.config({ prefix, schema: Schema.String })
  let attempts = 0
  const handler = () => Effect.suspend(() => (attempts++, new Transient()))
  yield* Publisher.publish(queue, "job")
  yield* Effect.forkChild(Consumer.run(queue, handler, yield* Consumer.config({ prefix })))
  yield* eventuallyEqual(vhost.client.depth(`${queue.name}_dlq`), 1)
  return attempts
})

const queueNames = (vhost) => Effect.map(vhost.queues, (queues) => queues.map(({ name }) => name))

describe.concurrent("a service configured by its environment", () => {
  it.live("shows each variable on the broker", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const user = yield* vhost.addUser()
      const environment = {
        RABBITMQ_HOST: "127.0.0.1",
        RABBITMQ_PORT: new URL(vhost.url).port,
        RABBITMQ_USER: user.name,
        RABBITMQ_PASSWORD: `${user.password}\n`,
        RABBITMQ_VHOST: vhost.name,
        RABBITMQ_TLS: "FALSE",
        RABBITMQ_HEARTBEAT: "30",
        RABBITMQ_QUEUE: '"resize"',
        RABBITMQ_EXCHANGE: "work",
        RABBITMQ_RETRY_DELAYS: "20ms, 0.05 seconds",
        RABBITMQ_PREFETCH_COUNT: "7\r",
        RABBITMQ_CONSUMER_TAG: "worker-1"
      }
      yield* Effect.gen(function* () {
        expect(yield* failToTheEnd(vhost)).toBe(3)
        expect(yield* vhost.consumers).toMatchObject([{ queue: "resize", tag: "worker-1", prefetch: 7 }])
        const own = (yield* vhost.connections).filter(({ name }) => name.startsWith("api"))
        expect(own.map((each) => [each.user, each.heartbeat])).toEqual(Array.from({ length: 2 }, () => [user.name, 30]))
      }).pipe(Effect.provide(Broker.layerConfig({ name: "api" })), withEnvironment(environment), quietly)

      expect(yield* queueNames(vhost)).toEqual(["resize", "resize_dlq", "resize_retry_20ms", "resize_retry_50ms"])
      yield* vhost.client.publishTo("work", "resize", ["routed by the named exchange"])
    })
  )

  it.live("runs two ladders on one broker, and a third queue on another", () =>
    Effect.gen(function* () {
      const [main, ai] = yield* Effect.all([freshVhost, freshVhost])
      const environment = {
        RABBITMQ_URL: main.url,
        RABBITMQ_QUEUE: "resize",
        RABBITMQ_RETRY_DELAYS: "10ms",
        MAIL_RABBITMQ_QUEUE: "mail",
        MAIL_RABBITMQ_RETRY_DELAYS: "20ms,30ms",
        AI_RABBITMQ_URL: ai.url,
        AI_RABBITMQ_QUEUE: "infer"
      }
      const onAi = Effect.provide(failToTheEnd(ai, "AI_"), Broker.layerConfig({ prefix: "AI_" }))
      const attempts = yield* Effect.all([failToTheEnd(main), failToTheEnd(main, "MAIL_"), onAi], {
        concurrency: 3
      }).pipe(Effect.provide(Broker.layerConfig()), withEnvironment(environment), quietly)

      expect(attempts).toEqual([2, 3, 2])
      expect(yield* queueNames(ai)).toEqual(["infer", "infer_dlq", "infer_retry_10ms"])
      expect((yield* queueNames(main)).filter((name) => name.includes("retry"))).toEqual([
        "mail_retry_20ms",
        "mail_retry_30ms",
        "resize_retry_10ms"
      ])
    })
  )

  it.live("connects by a Kubernetes Service's variable, and gives up after the stated attempts", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const proxy = yield* proxyTo(vhost.url)
      const environment = {
        RABBITMQ_PORT: `tcp://127.0.0.1:${proxy.port}`,
        RABBITMQ_VHOST: vhost.name,
        RABBITMQ_RECONNECT_MAX_ATTEMPTS: "3",
        RABBITMQ_RECONNECT_INITIAL_DELAY: "10ms"
      }
      const options = yield* withEnvironment(environment)(Broker.config())
      expect(options).toMatchObject({ host: "127.0.0.1", port: proxy.port })
      yield* Effect.gen(function* () {
        proxy.refuse()
        proxy.reset()
        const states = Effect.map(Health.check, ({ consuming, publishing }) => [publishing.state, consuming.state])
        yield* eventuallyEqual(states, ["ended", "ended"])
      }).pipe(Effect.provide(Broker.layer(options)), quietly)
      expect(proxy.dials()).toBe(2 + 2 * 3)
    })
  )

  it.live("stops at a malformed variable before it dials", () =>
    Effect.gen(function* () {
      const proxy = yield* proxyTo((yield* freshVhost).url)
      const error = yield* Effect.void.pipe(
        Effect.provide(Broker.layerConfig()),
        withEnvironment({ RABBITMQ_URL: proxy.url, RABBITMQ_RECONNECT_MAX_DELAY: "30" }),
        Effect.flip
      )
      expect(error.message).toMatch(/RABBITMQ_RECONNECT_MAX_DELAY: it has a number without a unit/)
      expect(proxy.dials()).toBe(0)
    })
  )
})
