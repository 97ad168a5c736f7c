import { Effect, Layer, Metric, type Scope } from "effect"
import { Broker, Consumer, type Delivery, type WorkQueue } from "effect-rabbitmq"
import { freshVhost, type Vhost } from "./broker.ts"
import { eventuallyEqual } from "./eventually.ts"
import { captureLogs } from "./logs.ts"

/** Runs an Effect on a Broker of its own, with its own metrics. What it starts ends before the Broker does. */
export const withBroker =
  (options: Broker.Options) =>
  <A, E, R>(self: Effect.Effect<A, E, R>) =>
    self.pipe(
      Effect.scoped,
      Effect.provide(Broker.layer(options), { local: true }),
      Effect.provideService(Metric.MetricRegistry, new Map())
    )

type Body = (
  vhost: Vhost,
  logs: ReturnType<typeof captureLogs>
) => Generator<Effect.Effect<unknown, unknown, Broker.Broker | Scope.Scope>, void>

/** The body of a test that needs an empty vhost, a Broker on it, and what was logged. */
export const inService = (body: Body, options: Broker.Options = {}) =>
  Effect.fnUntraced(function* () {
    const vhost = yield* freshVhost
    const logs = captureLogs()
    yield* Effect.gen(() => body(vhost, logs)).pipe(
      withBroker({ url: vhost.url, ...options }),
      Effect.provide(logs.layer)
    )
  })

/** Subscribes until the scope closes, and gives the growing list of what the handler was called with. */
export const consume = Effect.fnUntraced(function* <A>(
  queue: WorkQueue.WorkQueue<A>,
  handler: Consumer.Handler<A> = () => Effect.void,
  options?: Consumer.Options<A>
) {
  const seen: Array<Delivery & { readonly value: A }> = []
  const record: Consumer.Handler<A> = (value, delivery) => {
    seen.push({ ...delivery, value })
    return handler(value, delivery)
  }
  yield* Layer.build(Consumer.layer(queue, record, options))
  return seen
})

/** Waits until a queue has this many ready messages, and takes them. */
export const takeWhen = (vhost: Vhost, queue: string, count: number) =>
  Effect.andThen(eventuallyEqual(vhost.counts(queue), { ready: count, unacked: 0 }), vhost.client.takeAll(queue))
