import { describe, expect, it } from "@effect/vitest"
import { Deferred, Effect, Exit, Fiber, Layer, Schema, Scope } from "effect"
import { Broker, Consumer, Failure, Publisher, Transient, WorkQueue } from "effect-rabbitmq"
import { TestClock } from "effect/testing"
import { eventually, eventuallyEqual } from "./support/index.ts"
import { onBroker, onVhost } from "./support/scene.ts"

const Jobs = WorkQueue.make("jobs", { schema: Schema.String })
const Results = WorkQueue.make("results", { schema: Schema.String })

/** A handler that notes its body, waits for `release`, and then does `next`. */
const gated = (next = () => Effect.void) => {
  const gate = Deferred.makeUnsafe()
  const started = []
  return {
    started,
    handler: (body) => (started.push(body), Effect.andThen(Deferred.await(gate), () => next(body))),
    release: Deferred.succeed(gate, undefined)
  }
}

const stopLater = (worker) => Effect.forkScoped(Fiber.interrupt(worker))

describe.concurrent("shutdown", () => {
  it.live(
    "cancels, hands back, waits, interrupts, flushes, and closes channels before connections",
    onVhost(function* ({ frames, holds, logs, proxy, sent, vhost }) {
      const { handler, release, started } = gated((body) => (body === "stuck" ? Effect.never : Effect.void))
      const worker = yield* Effect.gen(function* () {
        yield* Publisher.publishAll(Jobs, ["quick", "stuck", "waiting"], (messageId) => ({ messageId }))
        return yield* Consumer.run(Jobs, handler, { concurrency: 2, prefetch: 3, drainTimeout: "3 seconds" })
      }).pipe(Effect.provide(Broker.layer({ url: proxy.url, depthInterval: Infinity })), Effect.forkScoped)
      yield* eventuallyEqual(vhost.counts("jobs"), { ready: 0, unacked: 3 })
      yield* eventually(() => started.length === 2)
      frames.length = 0
      const stopping = yield* stopLater(worker)
      yield* eventually(() => sent("basic.nack").length)
      yield* release
      yield* Fiber.join(stopping)

      const steps = sent().slice(sent().indexOf("basic.cancel"))
      expect(steps.slice(0, 5)).toEqual(["basic.cancel", "basic.nack", "basic.ack", "basic.nack", "channel.close"])
      expect(steps.slice(5).sort()).toEqual(["channel.close", "connection.close", "connection.close"])
      expect(steps.at(-1)).toBe("connection.close")
      expect(started).toEqual(["quick", "stuck"])
      expect(logs.at("ERROR")).toEqual([expect.stringMatching(/did not drain in 3000 ms.*may run again: stuck$/)])
      yield* holds({ jobs: 2 })
      yield* eventually(() => proxy.openLinks() === 0)
    })
  )

  it.effect(
    "gives handlers 20 seconds by default, then runs their finalizers and spends no retry",
    onBroker(function* ({ client, holds, sent }) {
      let finalized = false
      const { handler, release, started } = gated(() =>
        Effect.andThen(
          Effect.addFinalizer(() => Effect.sync(() => (finalized = true))),
          Effect.never
        )
      )
      yield* release
      yield* Publisher.publish(Jobs, "a")
      const worker = yield* Effect.forkScoped(Consumer.run(Jobs, handler))
      yield* eventually(() => started.length)
      const stopping = yield* stopLater(worker)
      yield* eventually(() => sent("basic.cancel").length)
      yield* TestClock.adjust(19_999)
      expect(finalized).toBe(false)
      yield* TestClock.adjust(1)
      yield* Fiber.join(stopping)
      expect(finalized).toBe(true)
      yield* holds({ jobs: 1 })
      expect((yield* client.takeAll("jobs"))[0].properties.headers).not.toHaveProperty("x-retry-count")
    })
  )

  it.effect(
    "lets a handler run to completion under an infinite deadline",
    onBroker(
      function* ({ holds, sent }) {
        const { handler, release, started } = gated()
        yield* Publisher.publish(Jobs, "a")
        const worker = yield* Effect.forkScoped(Consumer.run(Jobs, handler, { drainTimeout: Infinity }))
        yield* eventually(() => started.length)
        const stopping = yield* stopLater(worker)
        yield* eventually(() => sent("basic.cancel").length)
        yield* TestClock.adjust("30 days")
        yield* release
        yield* Fiber.join(stopping)
        yield* holds({})
      },
      { depthInterval: Infinity }
    )
  )

  it.live(
    "ends even if a handler cannot be interrupted",
    onBroker(function* ({ holds }) {
      const { handler, release, started } = gated()
      yield* Publisher.publish(Jobs, "a")
      const stubborn = (body) => Effect.uninterruptible(handler(body))
      const worker = yield* Effect.forkScoped(Consumer.run(Jobs, stubborn, { drainTimeout: 0 }))
      yield* eventually(() => started.length)
      yield* Fiber.interrupt(worker)
      yield* release
      yield* holds({ jobs: 1 })
    })
  )

  it.live(
    "waits for the confirm of a retry copy that is on its way, and then acks",
    onBroker(function* ({ holds, proxy, sent }) {
      const { handler, release, started } = gated(() => new Transient({ retryAfter: "1 hour" }))
      yield* Publisher.publish(Jobs, "a")
      const worker = yield* Effect.forkScoped(Consumer.run(Jobs, handler))
      yield* eventually(() => started.length)
      proxy.stall("broker")
      yield* release
      const stopping = yield* stopLater(worker)
      yield* eventually(() => sent("basic.cancel").length)
      proxy.resume()
      yield* Fiber.join(stopping)
      yield* holds({ jobs_retry_1h: 1 })
    })
  )

  const forms = {
    "Consumer.run": (handler) => Consumer.run(Jobs, handler),
    "Consumer.layer": (handler) => Effect.provide(Consumer.awaitFailure, Consumer.layer(Jobs, handler)),
    "a forked consumer": (handler) => Effect.andThen(Effect.forkDetach(Consumer.run(Jobs, handler)), Effect.never)
  }

  it.live.each(Object.keys(forms))("of a program with %s lets its last handler publish", (form) =>
    onVhost(function* ({ holds, proxy, sent }) {
      const { handler, release, started } = gated((body) => Failure.transient(Publisher.publish(Results, body)))
      const program = yield* Publisher.publish(Jobs, "a").pipe(
        Effect.andThen(forms[form](handler)),
        Effect.provide(Broker.layer({ url: proxy.url })),
        Effect.forkScoped
      )
      yield* eventually(() => started.length)
      const stopping = yield* stopLater(program)
      yield* eventually(() => sent("basic.cancel").length)
      yield* release
      yield* Fiber.join(stopping)
      yield* holds({ results: 1 })
    })()
  )

  it.live(
    "of the Broker fails a consumer that outlives it with Closed",
    onVhost(function* ({ vhost }) {
      const worker = yield* Effect.forkChild(Consumer.run(Jobs, () => Effect.void)).pipe(
        Effect.tap(eventually(vhost.consumers, (consumers) => consumers.length)),
        Effect.provide(Broker.layer({ url: vhost.url }))
      )
      expect((yield* Effect.flip(Fiber.join(worker))).reason._tag).toBe("Closed")
    })
  )
})

describe.concurrent.each([Infinity, "50 seconds"])("a handler, with a drain deadline of %s,", (drainTimeout) => {
  const byFiber = (consumer) => Effect.map(Effect.forkDetach(consumer), Fiber.interrupt)
  const byScope = (start) =>
    Effect.flatMap(Scope.make(), (scope) => Effect.as(Scope.provide(start, scope), Scope.close(scope, Exit.void)))
  const run = (handler) => Consumer.run(Jobs, handler, { drainTimeout, concurrency: 2 })
  const layer = (handler) => Consumer.layer(Jobs, handler, { drainTimeout, concurrency: 2 })

  // Each starts a consumer, and gives the Effect that stops it.
  const ways = {
    "Fiber.interrupt": (handler) => byFiber(run(handler)),
    "Fiber.interrupt of a parent": (handler) => byFiber(Effect.flatMap(Effect.forkChild(run(handler)), Fiber.join)),
    "Fiber.interrupt of a race": (handler) => byFiber(Effect.raceFirst(run(handler), Effect.never)),
    "Fiber.interrupt of nested races": (handler) =>
      byFiber([1, 2, 3].reduce((inner) => Effect.raceFirst(inner, Effect.never), run(handler))),
    "Fiber.interrupt in a child fiber": (handler) =>
      Effect.map(byFiber(run(handler)), (stop) => Effect.all([stop, Effect.void], { concurrency: 2 })),
    "Scope.close on a forked run": (handler) => byScope(Effect.forkScoped(run(handler))),
    "Scope.close on a layer": (handler) => byScope(Layer.build(layer(handler))),
    "Scope.close on merged layers": (handler) =>
      byScope(
        Layer.build(
          Layer.merge(
            layer(handler),
            Consumer.layer(Results, () => Effect.void)
          )
        )
      )
  }

  const stopsItself = (start, expected) =>
    function* ({ holds, vhost }) {
      const stop = yield* Deferred.make()
      let stopped = 0
      const { handler, release, started } = gated(() =>
        Effect.map(Effect.flatten(Deferred.await(stop)), () => stopped++)
      )
      yield* Publisher.publishAll(Jobs, ["a", "b", "c"])
      yield* Deferred.succeed(stop, yield* start(handler, vhost))
      yield* eventually(() => started.length === 2)
      yield* release
      yield* eventually(() => stopped === 2)
      yield* eventuallyEqual(vhost.consumers, [])
      yield* holds(expected)
    }

  it.live.each(Object.keys(ways))("can stop its own consumer by %s, and is acked", (way) =>
    onBroker(stopsItself(ways[way], { jobs: 1 }))()
  )

  it.live(
    "can stop the whole program, Broker included, and its message comes back",
    onBroker(
      stopsItself((handler, { url }) => byFiber(Effect.provide(run(handler), Broker.layer({ url }))), { jobs: 3 })
    )
  )
})
