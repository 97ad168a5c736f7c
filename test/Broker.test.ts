import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect, Fiber, Layer, Schedule, Schema } from "effect"
import { Broker, Consumer, Publisher, Topology, WorkQueue } from "effect-rabbitmq"
import { TestClock } from "effect/testing"
import { inspect } from "node:util"
import { eventually, eventuallyEqual } from "./support/index.ts"
import { onBroker, onVhost } from "./support/scene.ts"

const Jobs = WorkQueue.make("jobs", { schema: Schema.Number })
const consume = Consumer.run(Jobs, () => Effect.void)
const logged = (logs, text) => logs.entries.filter((entry) => entry.text.includes(text)).length

describe.concurrent("a Broker", () => {
  it.live.each([
    [{}, "effect-rabbitmq", 10],
    [{ name: "api", heartbeat: "2500 millis" }, "api", 3]
  ])("owns two named connections with a heartbeat, until its scope closes: %j", ([options, name, heartbeat]) =>
    onVhost(function* ({ vhost }) {
      const connections = yield* eventually(vhost.connections, (all) => all.length >= 2).pipe(
        Effect.provide(Broker.layer({ url: vhost.url, ...options }))
      )
      expect(connections.toSorted((a, b) => a.name.localeCompare(b.name))).toMatchObject([
        { name: `${name} (consuming)`, heartbeat },
        { name: `${name} (publishing)`, heartbeat }
      ])
      yield* eventuallyEqual(vhost.connections, [])
    })()
  )

  it.live(
    "publishes on one connection and consumes on the other",
    onBroker(function* ({ client, holds, logs, sent, vhost }) {
      yield* Layer.build(Consumer.layer(Jobs, () => Effect.void))
      yield* vhost.closeConnections("publishing")
      yield* eventually(() => logged(logs, "Restored the publishing"))
      yield* client.publish("jobs", 1)
      yield* holds({})
      expect(sent("basic.consume")).toHaveLength(1)
    })
  )

  it.live.each(["refuse", "mute"])(
    "fails its layer, with no socket left and no password told, behind a proxy set to %s",
    (fault) =>
      onVhost(function* ({ logs, proxy }) {
        proxy[fault]()
        const options = { url: proxy.url, password: "hunter2", connectTimeout: "200 millis" }
        const error = yield* Effect.flip(Layer.build(Broker.layer(options)))
        expect(error).toMatchObject({ _tag: "BrokerError", reason: { _tag: "Unreachable" }, isRetryable: true })
        expect(error.message).toContain(`:${proxy.port}`)
        expect(inspect(error, { depth: 10 }) + logs.text()).not.toContain("hunter2")
        yield* eventually(() => proxy.openLinks() === 0)
      })()
  )

  it.live(
    "waits for the broker at start if it is told to",
    onVhost(function* ({ holds, proxy }) {
      proxy.refuse()
      const broker = Broker.layer({ url: proxy.url, waitAtStart: "50 seconds" })
      const program = yield* Effect.forkScoped(Effect.provide(Publisher.publish(Jobs, 1), broker))
      yield* eventually(() => proxy.dials() >= 4)
      proxy.accept()
      yield* Fiber.join(program)
      yield* holds({ jobs: 1 })
    })
  )

  it.live(
    "refuses all work with Closed once its scope has closed",
    onVhost(function* ({ vhost }) {
      const stale = yield* Effect.scoped(Layer.build(Broker.layer({ url: vhost.url })))
      const errorOf = (effect) => Effect.flip(Effect.provide(effect, stale))
      expect((yield* errorOf(consume)).reason._tag).toBe("Closed")
      expect((yield* errorOf(Topology.declare(Jobs))).reason._tag).toBe("Closed")
      expect(yield* errorOf(Publisher.publish(Jobs, 1))).toMatchObject({
        isRetryable: false,
        reason: { _tag: "NotSent", cause: { reason: { _tag: "Closed" } } }
      })
    })
  )

  it.live(
    "replaces a channel that the broker has closed",
    onBroker(function* ({ client, holds, proxy }) {
      yield* Publisher.publish(Jobs, 1)
      yield* client.withChannel((channel) => channel.deleteExchange("jobs_routes"))
      yield* Publisher.publish(Jobs, 2)
      yield* holds({ jobs: 2 })
      expect(proxy.dials()).toBe(2)
    })
  )
})

describe.concurrent("reconnecting", () => {
  it.live.each([
    ["a publisher", Publisher.publish(Jobs, 1)],
    ["a consumer", Layer.build(Consumer.layer(Jobs, () => Effect.void))],
    ["Topology.declare", Topology.declare(Jobs)]
  ])("declares again what %s has declared", ([, declare]) =>
    onBroker(function* ({ client, proxy, vhost }) {
      yield* declare
      yield* client.deleteQueue("jobs_dlq")
      proxy.reset()
      yield* eventually(vhost.queue("jobs_dlq"))
    })()
  )

  it.live.each([
    ["its Schedule ends", Schedule.recurs(2), 4],
    ["it is switched off", false, 0]
  ])("fails consumers and publishes with GaveUp when %s", ([, reconnect, attempts]) =>
    onBroker(
      function* ({ logs, proxy, vhost }) {
        const worker = yield* Effect.forkScoped(Effect.flip(consume))
        yield* eventually(vhost.consumers, (all) => all.length)
        proxy.refuse()
        proxy.reset()
        expect(yield* Fiber.join(worker)).toMatchObject({ reason: { _tag: "GaveUp" }, isRetryable: false })
        yield* eventually(() => logged(logs, "connection is down for good") === 2)
        const error = yield* Effect.flip(Publisher.publish(Jobs, 1, { whenDisconnected: "wait" }))
        expect(error).toMatchObject({ isRetryable: false, reason: { cause: { reason: { _tag: "GaveUp" } } } })
        expect(proxy.dials()).toBe(2 + attempts)
      },
      { reconnect }
    )()
  )

  it.effect("is by default at once, then after 1 s doubling to 30 s, with jitter and without limit", () =>
    Effect.gen(function* () {
      const step = yield* Schedule.toStep(Broker.backoff())
      const waits = yield* Effect.replicateEffect(
        Effect.map(
          Effect.suspend(() => step(0, undefined)),
          ([, wait]) => Duration.toMillis(wait)
        ),
        2000
      )
      const full = (attempt) => [0, 1000, 2000, 4000, 8000, 16_000][attempt] ?? 30_000
      expect(waits.filter((wait, attempt) => !(wait >= 0.8 * full(attempt) && wait <= full(attempt)))).toEqual([])
      expect(new Set(waits).size).toBeGreaterThan(100)
    })
  )

  it.effect(
    "starts its back-off over only after a connection has held",
    onBroker(function* ({ logs, proxy, vhost }) {
      const cut = Effect.fnUntraced(function* (times) {
        yield* eventually(vhost.closeConnections("publishing"))
        yield* eventually(() => logged(logs, "Lost the") === times)
      })
      const restored = (times) => eventually(() => logged(logs, "Restored the") === times)
      yield* cut(1)
      yield* restored(1)
      yield* cut(2)
      yield* TestClock.adjust(799)
      yield* eventually(vhost.connections, (all) => all.length === 1)
      expect(proxy.dials()).toBe(3)
      yield* TestClock.adjust(201)
      yield* restored(2)
      yield* TestClock.adjust("5 seconds")
      yield* cut(3)
      yield* restored(3)
    })
  )
})
