// Two subscribers to one topic. Billing fails through an outage, and its dead letters are replayed afterwards without
// the audit seeing any event twice. Needs RABBITMQ_URL.
import { NodeRuntime } from "@effect/platform-node"
import { Console, Effect, Layer, Queue, References, Schedule, Schema } from "effect"
import { Broker, Consumer, DeadLetters, Exchange, Publisher, Transient, WorkQueue } from "effect-rabbitmq"

const OrderEvent = Schema.Struct({ kind: Schema.Literals(["placed", "cancelled", "shipped"]), order: Schema.Int })
type OrderEvent = typeof OrderEvent.Type

const Orders = Exchange.make("orders", { type: "topic", schema: OrderEvent, routingKey: ({ kind }) => `order.${kind}` })

const Audit = WorkQueue.make("orders_audit", {
  schema: OrderEvent,
  bindings: [{ exchange: Orders, keys: ["order.*"] }]
})

const Billing = WorkQueue.make("orders_billing", {
  schema: OrderEvent,
  bindings: [{ exchange: Orders, keys: ["order.placed", "order.cancelled"] }],
  retry: { delays: ["100 millis", "200 millis"] },
  deadLetter: "annotated"
})

const story = Effect.gen(function* () {
  let gatewayUp = false
  const handled = yield* Queue.unbounded<void>()
  const done = (who: string, { kind, order }: OrderEvent) =>
    Effect.andThen(Console.log(`${who}: order ${order} ${kind}`), Queue.offer(handled, undefined))

  // In production these are two services. A built Layer has subscribed, so no event below misses its queue.
  yield* Layer.build(
    Layer.merge(
      Consumer.layer(Audit, (event) => done("audit", event)),
      Consumer.layer(Billing, (event) =>
        gatewayUp ? done("billing", event) : Effect.fail(new Transient({ message: "the payment gateway is down" }))
      )
    )
  )

  yield* Publisher.publishAll(Orders, [
    { kind: "placed", order: 1 },
    { kind: "shipped", order: 1 },
    { kind: "cancelled", order: 2 }
  ])
  yield* Effect.replicateEffect(Queue.take(handled), 3)

  yield* Effect.repeat(DeadLetters.count(Billing), { until: (count) => count >= 2, schedule: Schedule.spaced(100) })
  for (const { attempts, error, routingKey } of yield* DeadLetters.peek(Billing)) {
    yield* Console.log(`dead letter: ${routingKey} after ${attempts} attempts: ${error?.message}`)
  }

  gatewayUp = true
  yield* Console.log("The gateway is back")
  const replayed = yield* DeadLetters.replay(Billing)
  yield* Effect.replicateEffect(Queue.take(handled), replayed)
  yield* Console.log(`Replayed ${replayed} dead letters`)
})

story.pipe(
  Effect.scoped,
  Effect.provide(Broker.layerConfig()),
  // The library logs each retry and dead letter too, which would tell the story twice.
  Effect.provideService(References.MinimumLogLevel, "Fatal"),
  NodeRuntime.runMain
)
