import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Latch, Schema } from "effect"
import { Exchange, Permanent, Publisher, Topology, Transient } from "effect-rabbitmq"
import { eventually, eventuallyEqual, freshVhost } from "../support/index.ts"
import {
  emptied,
  enqueue,
  failOnce,
  jobs,
  jobsOfKind,
  numbered,
  queueKinds,
  serviceBehindProxy,
  startService,
  takeDeadLetters
} from "../support/failureRig.ts"

const Events = Exchange.make("events", { type: "direct", schema: Schema.String })
const subscribed = { bindings: [{ exchange: Events, keys: ["created"] }] }
const outcomeOf = (publish) => Effect.match(publish, { onSuccess: () => "ok", onFailure: ({ reason }) => reason._tag })

describe.concurrent("a worker without write permission", () => {
  for (const kind of ["quorum", "classic"]) {
    it.live(`keeps a failed message on a ${kind} queue, says why, does not spin, and moves on later`, () =>
      Effect.gen(function* () {
        const vhost = yield* freshVhost
        const user = yield* vhost.addUser()
        const service = yield* startService({ url: user.url })
        const worker = yield* service.consume(jobs({ type: kind }), failOnce)
        yield* user.setPermissions({ write: "^$" })
        yield* enqueue(vhost, ["job"])

        yield* eventually(() => service.logs.at("ERROR").filter((line) => /job.*refused/is.test(line)).length >= 2)
        expect(yield* vhost.counts("jobs")).toEqual({ ready: 0, unacked: 1 })
        expect(worker.calls).toHaveLength(1)
        expect(yield* service.health).toMatchObject({ healthy: false, consumers: [{ stuck: 1 }] })

        yield* user.setPermissions({})
        yield* worker.called(2)
        yield* emptied(vhost)
        expect(worker.calls.map(({ retryCount }) => retryCount)).toEqual([0, 1])
        yield* service.healthy
      })
    )
  }
})

const deletions = {
  "its retry queue and its DLQ": async (channel) => {
    await channel.deleteQueue("jobs_retry_100ms")
    await channel.deleteQueue("jobs_dlq")
  },
  "its routes exchange": (channel) => channel.deleteExchange("jobs_routes"),
  "the bindings of its retry queue and its DLQ": async (channel) => {
    for (const queue of ["jobs_retry_100ms", "jobs_dlq"]) await channel.unbindQueue(queue, "jobs_routes", queue)
  },
  "the binding that brings retries home": (channel) => channel.unbindQueue("jobs", "jobs_routes", "jobs")
}

describe.concurrent.each(queueKinds)("a live worker on a %s queue", (kind) => {
  for (const [what, remove] of Object.entries(deletions)) {
    it.live(`loses nothing to the deletion of ${what}`, () =>
      Effect.gen(function* () {
        const { service, vhost } = yield* serviceBehindProxy()
        const handler = (body, delivery) => (body === "bad" ? Effect.fail(new Permanent()) : failOnce(body, delivery))
        const worker = yield* service.consume(yield* jobsOfKind(vhost, kind), handler)
        yield* enqueue(vhost, ["warm"])
        yield* worker.called(2)

        yield* vhost.client.withChannel(remove)
        yield* enqueue(vhost, ["flaky"])
        yield* worker.called(4)
        yield* vhost.client.withChannel(remove)
        yield* enqueue(vhost, ["bad"])

        expect((yield* takeDeadLetters(vhost, 1)).map(({ text }) => text)).toEqual(['"bad"'])
        expect(worker.bodies()).toEqual(["warm", "warm", "flaky", "flaky", "bad"])
      })
    )
  }

  it.live("gets every attempt of a message that passes through one retry queue three times", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* serviceBehindProxy()
      const queue = yield* jobsOfKind(vhost, kind, { retry: { delays: [100], maxRetries: 3 } })
      const worker = yield* service.consume(queue, () => Effect.fail(new Transient()))
      yield* enqueue(vhost, ["job"])
      expect(yield* takeDeadLetters(vhost, 1)).toHaveLength(1)
      expect(worker.calls.map(({ retryCount }) => retryCount)).toEqual([0, 1, 2, 3])
    })
  )

  it.live("retries without a second copy for another queue that is bound to the same key", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* serviceBehindProxy()
      const worker = yield* service.consume(yield* jobsOfKind(vhost, kind, subscribed), failOnce)
      yield* service.run(Topology.declare(jobs(subscribed, "audit")))
      yield* service.run(Publisher.publish(Events, "event", { routingKey: "created" }))
      yield* worker.called(2)
      expect(worker.calls[1]).toMatchObject({ exchange: "events", routingKey: "created" })
      expect(yield* vhost.client.takeAll("audit")).toHaveLength(1)
    })
  )
})

describe.concurrent("a publish", () => {
  it.live("fails only if it is itself unroutable, among 100 with one message id and one body", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* serviceBehindProxy()
      yield* service.run(Topology.declare(jobs(subscribed)))
      const keys = Array.from({ length: 100 }, (_, index) => (index % 2 === 0 ? "created" : "nowhere"))
      const publish = (routingKey) => outcomeOf(Publisher.publish(Events, "event", { routingKey, messageId: "same" }))
      const outcomes = yield* service.run(Effect.forEach(keys, publish, { concurrency: "unbounded" }))
      expect(outcomes).toEqual(keys.map((key) => (key === "created" ? "ok" : "Unroutable")))
      expect(yield* vhost.client.depth("jobs")).toBe(50)
    })
  )

  it.live("fails only if it is itself unroutable, where nothing but a header tells 100 apart", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* serviceBehindProxy()
      const ByHeader = Exchange.make("by_header", { type: "headers", schema: Schema.String })
      yield* service.run(Topology.declare(jobs({ bindings: [{ exchange: ByHeader, headers: { wanted: true } }] })))
      const wishes = Array.from({ length: 100 }, (_, index) => index % 2 === 0)
      const publish = (wanted) =>
        outcomeOf(Publisher.publish(ByHeader, "event", { headers: { wanted }, messageId: "same" }))
      const outcomes = yield* service.run(Effect.forEach(wishes, publish, { concurrency: "unbounded" }))
      expect(outcomes).toEqual(wishes.map((wanted) => (wanted ? "ok" : "Unroutable")))
      expect(yield* vhost.client.depth("jobs")).toBe(50)
    })
  )

  it.live("succeeds if it was confirmed before a cut, while an earlier one has an unknown outcome", () =>
    Effect.gen(function* () {
      const { proxy, service } = yield* serviceBehindProxy()
      const publish = (body) => service.run(outcomeOf(Publisher.publish(jobs(), body)))
      yield* publish("warm")
      // The warm-up was number 1. The confirm of number 3 is made to stand for itself alone.
      proxy.intercept(({ bytes, from, method }) => {
        if (from !== "broker" || method !== "basic.ack") return "pass"
        bytes[19] = 0
        return bytes.readBigUInt64BE(11) === 3n ? "passThenCut" : "drop"
      })
      const outcomes = yield* Effect.forEach(["first", "second"], publish, { concurrency: 2 })
      expect(outcomes).toEqual(["OutcomeUnknown", "ok"])
    })
  )
})

describe.concurrent("closing the scope at once", () => {
  it.live("leaves the queue empty after 1,000 handled messages", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* serviceBehindProxy()
      const last = Latch.makeUnsafe()
      const handler = () => (worker.calls.length === 1000 ? last.open : Effect.void)
      const worker = yield* service.consume(jobs(), handler, { concurrency: 50 })
      const closing = yield* Effect.forkChild(Effect.andThen(last.await, service.close))
      yield* enqueue(vhost, numbered("job", 1000))
      yield* Fiber.join(closing)
      yield* emptied(vhost)
    })
  )

  for (const kind of ["quorum", "classic"]) {
    it.live(`loses no ack and no message of a ${kind} queue, under load with handlers that end out of order`, () =>
      Effect.gen(function* () {
        const vhost = yield* freshVhost
        const queue = jobs({ type: kind })
        const all = numbered("job", 2000)
        const done = []
        for (let round = 1; round <= 5; round++) {
          const service = yield* startService({ url: vhost.url })
          const enough = Latch.makeUnsafe()
          const goal = done.length + 150
          const handler = (body) =>
            Effect.map(
              Effect.sleep((Number(body.slice(4)) * 7) % 11),
              () => done.push(body) >= goal && enough.openUnsafe()
            )
          if (round === 1) yield* service.run(Publisher.publishAll(queue, all))
          yield* service.consume(queue, handler, { concurrency: 32, prefetch: 100 })
          yield* enough.await
          yield* service.close
        }
        yield* eventuallyEqual(vhost.counts("jobs"), { ready: all.length - done.length, unacked: 0 })
        const rest = yield* (yield* startService({ url: vhost.url })).consume(queue, undefined, { prefetch: 500 })
        yield* emptied(vhost)
        expect([...done, ...rest.bodies()].toSorted()).toEqual(all.toSorted())
      })
    )
  }
})
