import { describe, expect, it } from "@effect/vitest"
import { Data, Effect, Layer, Option, Tracer } from "effect"
import { Codec, Consumer, Exchange, Failure, Publisher, Transient, WorkQueue } from "effect-rabbitmq"
import { eventually, eventuallyEqual } from "./support/index.ts"
import { consume, inService, takeWhen } from "./support/service.ts"

const codec = Codec.text
const Orders = Exchange.make("orders", { type: "topic", codec })
const Jobs = WorkQueue.make("jobs", { codec, retry: { delays: [20] }, bindings: [{ exchange: Orders, keys: ["#"] }] })
const Next = WorkQueue.make("next", { codec, retry: { delays: [] } })

const traceId = "0af7651916cd43dd8448eb211c80319c"
const spanId = "b7ad6b7169203331"
const traceparent = `00-${traceId}-${spanId}-01`

const recorder = () => {
  const spans = []
  const tracer = Tracer.make({ span: (options) => spans[spans.push(new Tracer.NativeSpan(options)) - 1] })
  const named = (name) => spans.filter((span) => span.name === name && span.status._tag === "Ended")
  return {
    traced: Effect.withTracer(tracer),
    spans,
    ended: (name, count = 1) =>
      eventually(
        () => named(name),
        (found) => found.length === count
      )
  }
}

const parentOf = (span) => Option.getOrUndefined(span.parent)
const attributesOf = (span) => Object.fromEntries(span.attributes)

describe.concurrent("with a tracer", () => {
  it.live(
    "a publish and each attempt have a span by the OpenTelemetry conventions, in one trace",
    inService(function* (vhost) {
      class StorageDown extends Data.TaggedError("StorageDown") {}
      const { ended, traced } = recorder()
      yield* traced(
        consume(Jobs, (_, { willRetry }) => (willRetry ? new Transient({ cause: new StorageDown() }) : Effect.void))
      )
      const options = { routingKey: "order.7", messageId: "m1", correlationId: "c1" }
      yield* Publisher.publish(Orders, "abc", options).pipe(Effect.withSpan("request"), traced)
      const [[request], [send], attempts] = [
        yield* ended("request"),
        yield* ended("send orders"),
        yield* ended("process jobs", 2)
      ]

      const shared = (operation) => ({
        "messaging.system": "rabbitmq",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.rabbitmq.destination.routing_key": "order.7",
        "messaging.message.id": "m1",
        "messaging.message.conversation_id": "c1",
        "messaging.message.body.size": 3,
        "server.address": new URL(vhost.url).hostname,
        "server.port": Number(new URL(vhost.url).port)
      })
      expect([send.kind, send.status.exit._tag, parentOf(send).spanId]).toEqual(["producer", "Success", request.spanId])
      expect(attributesOf(send)).toEqual({
        ...shared("send"),
        "messaging.destination.template": "orders",
        "messaging.destination.name": "orders:order.7"
      })
      expect(attempts.map(({ status }) => status.exit._tag)).toEqual(["Failure", "Success"])
      for (const [retryCount, span] of attempts.entries()) {
        expect([span.kind, span.traceId, parentOf(span).spanId]).toEqual(["consumer", request.traceId, send.spanId])
        expect(span.links.map((link) => link.span.spanId)).toEqual([send.spanId])
        expect(attributesOf(span)).toEqual({
          ...shared("process"),
          "messaging.destination.template": "jobs",
          "messaging.destination.name": "orders:order.7:jobs",
          "messaging.rabbitmq.message.delivery_tag": retryCount + 1,
          "effect_rabbitmq.retry_count": retryCount,
          ...(retryCount === 0 && { "error.type": "StorageDown" })
        })
      }
    })
  )

  it.live(
    "a message with no trace starts one, which is not the consumer's, and what its handler publishes is in it",
    inService(function* (vhost) {
      const { ended, traced } = recorder()
      const forward = (text) => Failure.transient(Publisher.publish(Next, text))
      yield* consume(Jobs, forward).pipe(Effect.withSpan("start-up"), traced)
      yield* vhost.client.publish("jobs", "a")
      const [[process], [send]] = [yield* ended("process jobs"), yield* ended("send next")]
      const [{ properties }] = yield* takeWhen(vhost, "next", 1)
      expect(parentOf(process)).toBeUndefined()
      expect(attributesOf(process)["messaging.destination.name"]).toBe("jobs")
      expect(parentOf(send).spanId).toBe(process.spanId)
      expect(properties.headers.traceparent).toBe(`00-${process.traceId}-${send.spanId}-01`)
    })
  )

  it.live(
    "a traceparent is followed if it is valid, sampled or not, and ignored if it is not",
    inService(function* (vhost) {
      const { ended, traced } = recorder()
      const valid = [traceparent, ` ${traceparent.toUpperCase()}`, `01-${traceId}-${spanId}-09-more`]
      const unsampled = `00-${traceId}-${spanId}-00`
      const invalid = ["", 7, `ff-${traceId}-${spanId}-01`, `00-${"0".repeat(32)}-${spanId}-01`, `${traceparent}1`]
      const all = [...valid, unsampled, ...invalid]
      yield* traced(consume(Jobs))
      yield* vhost.client.publishAll("jobs", all, (index) => ({ headers: { traceparent: all[index] } }))
      const spans = yield* ended("process jobs", all.length)
      expect(spans.map((span) => [span.traceId === traceId, span.sampled])).toEqual([
        ...valid.map(() => [true, true]),
        [true, false],
        ...invalid.map(() => [false, true])
      ])
    })
  )

  it.live(
    "a publish outside any span carries on the trace in the headers that it is given",
    inService(function* (vhost) {
      const { ended, traced } = recorder()
      yield* traced(Publisher.publish(Next, "a", { headers: { traceparent } }))
      const [[send], [{ properties }]] = [yield* ended("send next"), yield* takeWhen(vhost, "next", 1)]
      expect(properties.headers.traceparent).toBe(`00-${traceId}-${send.spanId}-01`)
    })
  )

  it.live(
    "a publish that fails ends its span with the reason",
    inService(function* () {
      const { ended, traced } = recorder()
      yield* traced(Effect.flip(Publisher.publish(Orders, "nobody subscribes")))
      yield* traced(Effect.flip(Publisher.publish(Orders, "a", { priority: -1 })))
      const spans = yield* ended("send orders", 2)
      expect(spans.map((span) => [span.status.exit._tag, attributesOf(span)["error.type"]])).toEqual([
        ["Failure", "Unroutable"],
        ["Failure", "Unencodable"]
      ])
    })
  )

  it.live(
    "a batch has one span, linked to the publish of each message",
    inService(function* () {
      const { ended, traced } = recorder()
      yield* traced(Publisher.publishAll(Next, ["a", "b", "c"]))
      yield* traced(Layer.build(Consumer.layerBatch(Next, () => Effect.void, { size: 3, within: "1 minute" })))
      const [sends, [batch]] = [yield* ended("send next", 3), yield* ended("process next")]
      expect(batch.links.map(({ span }) => span.spanId)).toEqual(sends.map((span) => span.spanId))
      expect(attributesOf(batch)["messaging.batch.message_count"]).toBe(3)
    })
  )

  it.live(
    "nothing is traced where tracing is switched off",
    inService(function* () {
      const { spans, traced } = recorder()
      const off = (effect) => traced(Effect.withTracerEnabled(effect, false))
      const seen = yield* off(consume(Next))
      yield* off(Publisher.publish(Next, "a"))
      yield* eventually(() => seen.length === 1)
      expect([spans, seen[0].headers]).toEqual([[], {}])
    })
  )

  it.live.each(["span", "attribute", "end"])("a message is handled once although the tracer's %s throws", (method) =>
    inService(function* (vhost) {
      const broken = {
        [method]: () => {
          throw new Error("the exporter is broken")
        }
      }
      const span = (options) => Object.assign(new Tracer.NativeSpan(options), broken)
      const traced = Effect.withTracer(Tracer.make({ span, ...broken }))
      const seen = yield* traced(consume(Next))
      yield* traced(Publisher.publish(Next, "a"))
      yield* eventuallyEqual(vhost.counts("next"), { ready: 0, unacked: 0 })
      expect([seen.length, yield* vhost.client.depth("next_dlq")]).toEqual([1, 0])
    })()
  )
})

describe.concurrent("with no tracer", () => {
  it.live(
    "there is no span and no header, unless a trace has begun, which then passes through",
    inService(function* (vhost) {
      const hadSpan = {}
      yield* consume(Jobs, (text) =>
        Effect.gen(function* () {
          hadSpan[text] = yield* Effect.isSuccess(Effect.currentSpan)
          yield* Failure.transient(Publisher.publish(Next, text))
        })
      )
      yield* Publisher.publish(Jobs, "plain")
      yield* Publisher.publish(Jobs, "begun").pipe(Effect.withParentSpan(Tracer.externalSpan({ traceId, spanId })))
      const [plain, begun] = yield* takeWhen(vhost, "next", 2)
      expect(hadSpan).toEqual({ plain: false, begun: true })
      expect(plain.properties.headers?.traceparent).toBeUndefined()
      expect(begun.properties.headers.traceparent).toMatch(new RegExp(`^00-${traceId}-[\\da-f]{16}-01$`))
    })
  )
})
