import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Latch, Layer, Logger, Stream, Tracer } from "effect"
import { Consumer, Permanent, Publisher, Transient } from "effect-rabbitmq"
import { eventually, eventuallyEqual, freshVhost, proxyTo } from "../support/index.ts"
import {
  emptied,
  enqueue,
  failOnce,
  jobs,
  jobsOfKind,
  queueKinds,
  serviceBehindProxy,
  startService,
  takeDeadLetters
} from "../support/failureRig.ts"

/** The settlements that the worker sends from now on, and the channels that the broker closes. */
const watchWire = (proxy) => {
  const wire = { settlements: [], refusals: 0 }
  proxy.intercept(({ from, method }) => {
    if (from === "client" && /^basic\.(ack|nack|reject)$/.test(method)) wire.settlements.push(method)
    if (from === "broker" && method?.endsWith(".close")) wire.refusals++
  })
  return wire
}

describe.concurrent("a handler from before a reconnect", () => {
  for (const [ending, outcome] of Object.entries({ succeeds: Effect.void, fails: Effect.fail(new Permanent()) })) {
    it.live(`keeps its slot, and when it ${ending} settles nothing of the new delivery with its tag`, () =>
      Effect.gen(function* () {
        const { proxy, service, vhost } = yield* serviceBehindProxy()
        const [stale, fresh] = [Latch.makeUnsafe(), Latch.makeUnsafe()]
        const handler = (_, { redelivered }) => (redelivered ? fresh.await : Effect.andThen(stale.await, outcome))
        const worker = yield* service.consume(jobs(), handler)
        const wire = watchWire(proxy)
        yield* enqueue(vhost, ["job"])
        yield* worker.called(1)
        proxy.reset()
        yield* Effect.promise(
          () => new Promise((seen) => proxy.intercept(({ type }) => void (type === "body" && seen())))
        )
        yield* service.run(Publisher.publish(jobs({}, "other"), "a round trip"))
        expect(worker.calls).toHaveLength(1)

        yield* stale.open
        yield* worker.called(2)
        yield* service.run(Publisher.publish(jobs({}, "other"), "a round trip"))
        expect(yield* vhost.counts("jobs")).toEqual({ ready: 0, unacked: 1 })
        yield* fresh.open
        yield* emptied(vhost)
        expect(wire).toEqual({ settlements: ["basic.ack"], refusals: 0 })
      })
    )
  }
})

// Vitest fails the run on an uncaught exception or an unhandled rejection.
describe.concurrent("a socket that resets", () => {
  for (const verdict of ["cut", "passThenCut"]) {
    it.live(
      `${verdict === "cut" ? "before" : "after"} any step of a worker's life throws nothing and loses nothing`,
      () =>
        Effect.gen(function* () {
          const vhost = yield* freshVhost
          const starting = ["queue.declare", "basic.consume", "confirm.select", "basic.publish", "basic.ack"]
          const stopping = [
            "basic.cancel",
            "basic.cancel-ok",
            "channel.close",
            "channel.close-ok",
            "connection.close",
            "connection.close-ok"
          ]
          for (const step of [...starting, ...stopping]) {
            const { proxy, service } = yield* serviceBehindProxy({}, vhost)
            let cut = false
            const arm = () => proxy.cutWhen(({ method }) => (cut = method === step), verdict)
            if (starting.includes(step)) arm()
            const worker = yield* service.consume(jobs({ type: "classic" }), failOnce)
            yield* enqueue(vhost, [step])
            yield* eventually(() => worker.calls.some(({ body, retryCount }) => body === step && retryCount === 1))
            if (stopping.includes(step)) arm()
            yield* service.close
            yield* eventuallyEqual(() => ({ step, cut, sockets: proxy.openLinks() }), { step, cut: true, sockets: 0 })
          }
        })
    )
  }
})

describe.concurrent("bodies that do not decode", () => {
  for (const kind of queueKinds) {
    it.live(`each reach the DLQ of a ${kind} queue once with the same bytes, and the next message is handled`, () =>
      Effect.gen(function* () {
        const { proxy, service, vhost } = yield* serviceBehindProxy()
        const worker = yield* service.consume(yield* jobsOfKind(vhost, kind))
        const texts = ["", '"cut of', '{"wrong":"shape"}', "null", "\0", "[".repeat(100_000)]
        const bodies = [...texts.map((text) => Buffer.from(text)), Buffer.of(0x22, 0xff, 0xfe, 0x22)]
        // amqplib always writes a header table, so these go out with no properties at all.
        yield* vhost.client.withChannel(async (channel) => {
          for (const body of [...bodies, Buffer.from('"good"')]) {
            channel.pushConfirmCallback()
            channel.connection.sendMessage(channel.ch, 0x3c0028, { exchange: "", routingKey: "jobs" }, 60, {}, body)
          }
          // A quorum queue can drop what is unconfirmed when the channel closes.
          await channel.waitForConfirms()
        })
        expect(yield* worker.called(1)).toEqual(["good"])
        yield* emptied(vhost)
        const letters = yield* takeDeadLetters(vhost, bodies.length)
        expect(letters.map(({ content }) => content).toSorted(Buffer.compare)).toEqual(bodies.toSorted(Buffer.compare))
        expect(proxy.dials()).toBe(2)
      })
    )
  }
})

const broken = () => {
  throw new Error("broken telemetry")
}
const spanWithBroken = (method) => (options) => Object.assign(new Tracer.NativeSpan(options), { [method]: broken })
const tracing = (span) => Layer.succeed(Tracer.Tracer, Tracer.make({ span }))
const brokenTelemetry = {
  "a logger throws": Logger.layer([Logger.make(broken)]),
  "a tracer throws on starting a span": tracing(broken),
  "a tracer throws on an attribute": tracing(spanWithBroken("attribute")),
  "a tracer throws on ending a span": tracing(spanWithBroken("end"))
}

describe.concurrent("one settlement is sent, and the channel stays open,", () => {
  it.live("when a delivery is settled again", () =>
    Effect.gen(function* () {
      const { proxy, service, vhost } = yield* serviceBehindProxy()
      const wire = watchWire(proxy)
      const results = []
      const settleThrice = ({ ack, body, fail }) => {
        const attempts = body === "bad" ? [fail(new Permanent()), ack, ack] : [ack, ack, fail(new Transient())]
        return Effect.map(Effect.all(attempts), (result) => results.push(result))
      }
      yield* service.run(Publisher.publishAll(jobs(), ["good", "bad", "good"]))
      const consuming = yield* Effect.forkChild(service.run(Stream.runForEach(Consumer.stream(jobs()), settleThrice)))
      yield* emptied(vhost)
      yield* Fiber.interrupt(consuming)
      expect(results).toEqual(Array.from({ length: 3 }, () => [true, false, false]))
      expect(wire).toEqual({ settlements: ["basic.ack", "basic.nack", "basic.ack"], refusals: 0 })
    })
  )

  for (const [fault, layer] of Object.entries(brokenTelemetry)) {
    it.live(`when ${fault}`, () =>
      Effect.gen(function* () {
        const vhost = yield* freshVhost
        const proxy = yield* proxyTo(vhost.url)
        const service = yield* startService({ url: proxy.url }, layer)
        const handler = (body, delivery) => (body === "bad" ? Effect.fail(new Permanent()) : failOnce(body, delivery))
        const worker = yield* service.consume(jobs(), handler)
        proxy.reset()
        yield* eventuallyEqual(proxy.dials, 4)
        yield* service.healthy
        const wire = watchWire(proxy)
        yield* service.run(Publisher.publishAll(jobs(), ["bad", "flaky"]))
        expect(yield* worker.called(3)).toEqual(["bad", "flaky", "flaky"])
        yield* emptied(vhost)
        expect(yield* takeDeadLetters(vhost, 1)).toHaveLength(1)
        expect(wire).toEqual({ settlements: ["basic.nack", "basic.ack", "basic.ack"], refusals: 0 })
      })
    )
  }
})

describe.concurrent("a changed definition", () => {
  it.live("with another ladder runs beside the old one, and strands no waiting retry", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* serviceBehindProxy()
      const old = yield* service.consume(jobs({ retry: { delays: [50, 50, 1500] } }), () =>
        Effect.fail(new Transient())
      )
      yield* enqueue(vhost, ["job"])
      yield* old.called(3)
      yield* emptied(vhost)
      const next = yield* startService({ url: vhost.url })
      const shorter = jobs({ retry: { delays: [200], jitter: 0.5 } })
      const worker = yield* next.consume(shorter)
      expect([(yield* service.health).healthy, (yield* next.health).healthy]).toEqual([true, true])
      yield* old.stop
      yield* eventually(() => old.calls.length + worker.calls.length === 4)
      expect([...old.calls, ...worker.calls].at(-1)).toMatchObject({ body: "job", retryCount: 3 })
      for (const { name } of yield* vhost.queues) if (name !== "jobs_dlq") yield* emptied(vhost, name)
    })
  )

  const conflict = (queue) => expect.stringMatching(new RegExp(`"${queue}".*x-[a-z-]+.*(external|delete)`, "is"))

  for (const queue of ["jobs", "jobs_retry_100ms", "jobs_dlq"]) {
    it.live(`that conflicts with ${queue} gives one error with the queue, the argument and the remedy`, () =>
      Effect.gen(function* () {
        const { proxy, service, vhost } = yield* serviceBehindProxy()
        yield* vhost.client.declareQueue(queue, { "x-queue-type": "classic" })
        const wire = watchWire(proxy)
        const error = yield* Effect.flip(service.consume(jobs()))
        expect(error).toMatchObject({ message: conflict(queue), reason: { _tag: "Conflict", resource: queue } })
        expect([wire.refusals, proxy.dials(), service.logs.at("ERROR").length]).toEqual([1, 2, 1])
        const refused = yield* Effect.flip(service.run(Publisher.publish(jobs(), "job")))
        expect(refused).toMatchObject({ message: conflict(queue), isRetryable: false })
      })
    )
  }

  it.live("that conflicts only after a reconnect stops the consumer with that error", () =>
    Effect.gen(function* () {
      const { proxy, service, vhost } = yield* serviceBehindProxy()
      const worker = yield* service.consume(jobs())
      proxy.refuse()
      proxy.reset()
      yield* vhost.client.deleteQueue("jobs")
      yield* vhost.client.declareQueue("jobs", { "x-queue-type": "classic" })
      proxy.accept()
      expect((yield* worker.failure).message).toEqual(conflict("jobs"))
      expect((yield* service.health).healthy).toBe(false)
    })
  )
})
