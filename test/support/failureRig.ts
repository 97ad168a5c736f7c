// What the failure cases have in common: one queue named `jobs`, and an application that works on it.
import { Effect, Exit, Layer, Schedule, Schema, Scope } from "effect"
import { Broker, Consumer, type Delivery, Health, Transient, WorkQueue } from "effect-rabbitmq"
import { freshVhost, proxyTo, type Vhost } from "./broker.ts"
import { eventually, eventuallyEqual } from "./eventually.ts"
import { captureLogs } from "./logs.ts"

/** One call of a handler. `at` is from `performance.now()`. */
export interface Call<A> extends Omit<Delivery, "body"> {
  readonly body: A
  readonly at: number
}

const defaults = { schema: Schema.String, retry: { delays: [100] } }

/** The queue `jobs`, of JSON strings, with one retry after 100 ms unless the options say otherwise. */
export const jobs = (options: WorkQueue.Options = {}, name = "jobs") =>
  WorkQueue.make(name, { ...defaults, ...options })

/** The kinds of queue that settle differently. */
export const queueKinds = ["quorum", "classic", "external"] as const

/** `jobs` of one kind. An external queue is declared here, as its owner would. */
export const jobsOfKind = (vhost: Vhost, kind: (typeof queueKinds)[number], options: WorkQueue.Options = {}) =>
  kind === "external"
    ? Effect.as(vhost.client.declareQueue("jobs"), WorkQueue.external("jobs", { ...defaults, ...options }))
    : Effect.succeed(jobs({ type: kind, ...options }))

/** A handler that fails its first attempt at each message. */
export const failOnce: Consumer.Handler<unknown> = (_, { retryCount }) =>
  retryCount === 0 ? Effect.fail(new Transient()) : Effect.void

/** Publishes strings to a queue as another program would, each with itself as its id. */
export const enqueue = ({ client }: Vhost, bodies: ReadonlyArray<string>, queue = "jobs") =>
  client.publishAll(
    queue,
    bodies.map((body) => JSON.stringify(body)),
    (index) => ({ messageId: bodies[index] ?? "" })
  )

/** Takes the strings that are ready in `jobs`. */
export const stored = ({ client }: Vhost) =>
  Effect.map(client.takeAll("jobs"), (all): Array<string> => all.map(({ text }) => JSON.parse(text)))

/** `prefix-0`, `prefix-1` and so on. */
export const numbered = (prefix: string, length: number) => Array.from({ length }, (_, index) => `${prefix}-${index}`)

/** Waits until a queue holds nothing, ready or unacked. */
export const emptied = (vhost: Vhost, queue = "jobs") =>
  eventuallyEqual(vhost.counts(queue), { ready: 0, unacked: 0 }, { timeout: "30 seconds" })

/** Waits for this many dead letters, and takes all that there are. */
export const takeDeadLetters = (vhost: Vhost, count: number, queue = "jobs_dlq") =>
  Effect.andThen(
    eventually(vhost.counts(queue), (counts) => counts !== null && counts.ready >= count, {
      description: `${count} messages in ${queue}`,
      timeout: "30 seconds"
    }),
    vhost.client.takeAll(queue)
  )

/** An application in this process: a Broker that reconnects quickly, with its logs captured. It ends with the test. */
export const startService = Effect.fnUntraced(function* (
  options: Broker.Options,
  extra: Layer.Layer<never> = Layer.empty
) {
  const logs = captureLogs()
  const scope = yield* Scope.fork(yield* Effect.scope)
  const broker = Broker.layer({ reconnect: Schedule.spaced(20), ...options })
  const context = yield* Layer.buildWithScope(Layer.provideMerge(broker, Layer.merge(logs.layer, extra)), scope)
  const run = <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.provideContext(effect, context)
  const health = run(Health.check)

  return {
    logs,
    run,
    health,
    healthy: eventually(health, (report) => report.healthy, { timeout: "30 seconds" }),
    close: Scope.close(scope, Exit.void),
    /** Subscribes, and records each call of the handler. */
    consume: Effect.fnUntraced(function* <A>(
      queue: WorkQueue.WorkQueue<A>,
      handler: Consumer.Handler<A> = () => Effect.void,
      settings: Consumer.Options<A> = {}
    ) {
      const calls: Array<Call<A>> = []
      const recording: Consumer.Handler<A> = (body, delivery) => {
        calls.push({ ...delivery, body, at: performance.now() })
        return handler(body, delivery)
      }
      const own = yield* Scope.fork(scope)
      const running = yield* run(Layer.buildWithScope(Consumer.layer(queue, recording, settings), own))
      const bodies = () => calls.map(({ body }) => body)
      return {
        calls,
        bodies,
        called: (times: number) =>
          eventually(bodies, ({ length }) => length >= times, { description: `${times} calls`, timeout: "30 seconds" }),
        failure: Effect.flip(Effect.provideContext(Consumer.awaitFailure, running)),
        stop: Scope.close(own, Exit.void)
      }
    })
  }
})

/** A service on a vhost, by default a fresh one, which it reaches through a proxy. */
export const serviceBehindProxy = Effect.fnUntraced(function* (options: Broker.Options = {}, on?: Vhost) {
  const vhost = on ?? (yield* freshVhost)
  const proxy = yield* proxyTo(vhost.url)
  return { vhost, proxy, service: yield* startService({ url: proxy.url, ...options }) }
})
