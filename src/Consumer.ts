/** Consuming. A consumer runs until it is interrupted, and then drains. */
import * as Arr from "effect/Array"
import type * as Config from "effect/Config"
import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Layer from "effect/Layer"
import type * as Result from "effect/Result"
import type * as Schedule from "effect/Schedule"
import type * as Scope from "effect/Scope"
import type * as Stream from "effect/Stream"
import type { BrokerError } from "./BrokerError.ts"
import type { Delivery } from "./Delivery.ts"
import type { Failure } from "./Failure.ts"
import { consumerConfig } from "./internal/config/consumer.ts"
import { type Broker, coreOf } from "./internal/connection/core.ts"
import type { Invoke, Works } from "./internal/consume/handler.ts"
import { manualStream } from "./internal/consume/manual.ts"
import type { RunningConsumer } from "./internal/consume/pipeline.ts"
import { startWorker, type WorkerSpec } from "./internal/consume/worker.ts"
import { applyResults, batchSettings } from "./internal/flow/batches.ts"
import type * as WorkQueue from "./WorkQueue.ts"

/** Handles one message, in a Scope of its own that closes before the message is settled. */
export type Handler<A, R = never> = (body: A, delivery: Delivery) => Effect.Effect<unknown, Failure, R>

/** Nothing, if every message succeeded; else one entry for each message, in order, where `undefined` is a success. */
export type BatchResults = void | ReadonlyArray<
  Failure | Result.Result<unknown, Failure> | Exit.Exit<unknown, Failure> | undefined | void
>

/** Handles many messages at once. Failing fails them all. */
export type BatchHandler<A, R = never> = (
  bodies: Arr.NonEmptyArray<A>,
  deliveries: Arr.NonEmptyArray<Delivery>
) => Effect.Effect<BatchResults, Failure, R>

/** The settings of `stream`, which every other form has too. */
export interface StreamOptions {
  /** How many unsettled messages the broker hands out. Default: the concurrency; twice that suits short handlers. */
  readonly prefetch?: number | undefined
  /** How long a stop waits for handlers and copies. `Infinity` lets them finish. Default: 20 seconds. */
  readonly drainTimeout?: Duration.Input | undefined
  /** The consumer's name on the broker. Default: the host name and the process id. */
  readonly consumerTag?: string | undefined
  /** Runs messages that keep coming back unsettled one at a time, and dead-letters the one that kills. Default: true. */
  readonly isolateCrashes?: boolean | undefined
}

/** The settings that do not depend on the type of a body. */
export interface Settings extends StreamOptions {
  /** How many handlers run at once. 1 keeps the queue's order. Default: 1. */
  readonly concurrency?: number | undefined
  /** A handler that takes longer is interrupted, and counts as `Transient`. Default: none. */
  readonly timeout?: Duration.Input | undefined
  /** Pauses the consumer through an outage, so that the backlog keeps its retries. Default: none. */
  readonly breaker?: BreakerOptions | undefined
  /** Default: none. */
  readonly rateLimit?: RateLimitOptions | undefined
  /** Tries a transient failure again in its slot, so that nothing overtakes it. When this ends, the ladder begins. */
  readonly retryInPlace?: Schedule.Schedule<unknown, unknown> | undefined
}

/** When a breaker pauses its consumer, and for how long. */
export interface BreakerOptions {
  /** Transient failures in a row. */
  readonly failures: number
  /** The pause before each probe, which is one message. A probe that fails spends no retry. */
  readonly cooldown: Duration.Input
}

/** At most `messages` start in each `per`, evenly spaced, in this consumer. */
export interface RateLimitOptions {
  readonly messages: number
  readonly per: Duration.Input
}

/** Names the messages that must not run side by side. */
export type KeyOf<A> = (body: A, delivery: Delivery) => string | number | bigint

/** The settings of `run` and `layer`. */
export interface Options<A = unknown> extends Settings {
  /** Messages with one key run one at a time, in arrival order. The default prefetch is then 16 for each slot. */
  readonly orderBy?: KeyOf<A> | undefined
}

/** The settings of `runBatch`. The concurrency counts batches, and the default prefetch is two batches for each. */
export interface BatchOptions<A = unknown> extends Options<A> {
  /** The most messages in a batch. */
  readonly size: number
  /** How long the first message of a batch waits for it to fill. */
  readonly within: Duration.Input
}

/**
 * Settings from `RABBITMQ_CONSUMER_CONCURRENCY`, `_PREFETCH_COUNT` and `_CONSUMER_TAG`, over those given. With a
 * `prefix`, the prefixed names are read first. Spread the result to add `orderBy`, or the size of a batch.
 *
 * @example `Consumer.config({ prefix: "RESIZE_", concurrency: 4, timeout: "30 seconds" })`
 */
export const config: (options?: Settings & { readonly prefix?: string | undefined }) => Config.Config<Settings> =
  consumerConfig

/** What a consumer needs: the Broker, and what its codec and its handler ask for. */
export type Needs<R> = Broker | Exclude<R, Scope.Scope>

// The handler's services are in the context that the consumer captures when it starts, which `Needs` makes sure of.
const erase = <A>(invoke: (works: Works<A>) => Effect.Effect<unknown, Failure, unknown>): Invoke<A> =>
  invoke as Invoke<A>

const single = <A, RD, R>(
  queue: WorkQueue.WorkQueue<A, RD, unknown>,
  handler: Handler<A, R>,
  options: Options<A>
): WorkerSpec<A, RD> => ({
  queue,
  options,
  batch: undefined,
  invoke: erase((works) => handler(works[0].body, works[0].delivery))
})

const batched = <A, RD, R>(
  queue: WorkQueue.WorkQueue<A, RD, unknown>,
  handler: BatchHandler<A, R>,
  options: BatchOptions<A>
): WorkerSpec<A, RD> => ({
  queue,
  options,
  batch: () => batchSettings(options),
  invoke: erase((works) =>
    Effect.flatMap(
      handler(
        Arr.map(works, ({ body }) => body),
        Arr.map(works, ({ delivery }) => delivery)
      ),
      (results) => applyResults(works, results)
    )
  )
})

const runWorker = <A, RD>(spec: WorkerSpec<A, RD>): Effect.Effect<never, BrokerError, Needs<RD>> =>
  Effect.scoped(Effect.flatMap(startWorker(spec), (consumer) => consumer.failure))

/**
 * Consumes until interrupted, then drains. It outlasts lost connections, and fails only when trying again is of no use.
 *
 * @example `Consumer.run(Resize, (job) => resize(job).pipe(Failure.transient), { concurrency: 8 })`
 */
export const run = <A, RD, R>(
  queue: WorkQueue.WorkQueue<A, RD, unknown>,
  handler: Handler<NoInfer<A>, R>,
  options: Options<NoInfer<A>> = {}
): Effect.Effect<never, BrokerError, Needs<RD | R>> => runWorker(single(queue, handler, options))

/**
 * Like `run`, with the messages in batches. A body that does not decode goes to the DLQ alone.
 *
 * @example `Consumer.runBatch(Clicks, (rows) => insertAll(rows).pipe(Failure.transient), { size: 100, within: "50 millis" })`
 */
export const runBatch = <A, RD, R>(
  queue: WorkQueue.WorkQueue<A, RD, unknown>,
  handler: BatchHandler<NoInfer<A>, R>,
  options: BatchOptions<NoInfer<A>>
): Effect.Effect<never, BrokerError, Needs<RD | R>> => runWorker(batched(queue, handler, options))

/** What a consumer's Layer provides: the way to learn that a consumer on its Broker has failed. */
export class Running extends Context.Service<Running, { readonly awaitFailure: Effect.Effect<never, BrokerError> }>()(
  "effect-rabbitmq/Consumer/Running"
) {}

const layerWorker = <A, RD>(spec: WorkerSpec<A, RD>): Layer.Layer<Running, BrokerError, Needs<RD>> =>
  Layer.effect(
    Running,
    Effect.gen(function* () {
      const own = yield* startWorker(spec)
      const { consumers, watch } = yield* coreOf
      // Merged layers leave only one of these services, so each watches all the consumers of its Broker.
      const anyFailed = watch.until(() => [...consumers].find((consumer) => consumer.failed))
      return {
        awaitFailure: Effect.raceFirst(
          own.failure,
          Effect.flatMap(anyFailed, ({ failure }) => failure)
        )
      }
    })
  )

/**
 * `run` as a Layer: built once it has subscribed, and drained when it is released. A built Layer cannot fail, so let
 * the program wait on `awaitFailure` instead of `Layer.launch`.
 */
export const layer = <A, RD, R>(
  queue: WorkQueue.WorkQueue<A, RD, unknown>,
  handler: Handler<NoInfer<A>, R>,
  options: Options<NoInfer<A>> = {}
): Layer.Layer<Running, BrokerError, Needs<RD | R>> => layerWorker(single(queue, handler, options))

/** `runBatch` as a Layer. */
export const layerBatch = <A, RD, R>(
  queue: WorkQueue.WorkQueue<A, RD, unknown>,
  handler: BatchHandler<NoInfer<A>, R>,
  options: BatchOptions<NoInfer<A>>
): Layer.Layer<Running, BrokerError, Needs<RD | R>> => layerWorker(batched(queue, handler, options))

/**
 * Waits until a consumer fails for good, and fails with its error.
 *
 * @example `Consumer.awaitFailure.pipe(Effect.provide(Workers), NodeRuntime.runMain)`
 */
export const awaitFailure: Effect.Effect<never, BrokerError, Running> = Running.use((running) => running.awaitFailure)

/** A delivery to settle by hand. Only the first settlement counts: any other, or one too late, gives false. */
export interface Message<A> {
  readonly body: A
  readonly delivery: Delivery
  readonly ack: Effect.Effect<boolean>
  /** Retries, requeues or dead-letters it, as a handler's failure would. */
  readonly fail: (failure: Failure) => Effect.Effect<boolean>
}

/**
 * Decoded deliveries, for those who settle them themselves. What is unsettled when the Stream ends goes back to the
 * queue. Interrupting a Stream interrupts what runs in it first, so only `run` can let handlers finish.
 */
export const stream = <A, RD>(
  queue: WorkQueue.WorkQueue<A, RD, unknown>,
  options: StreamOptions = {}
): Stream.Stream<Message<A>, BrokerError, Broker | RD> => manualStream(queue, options)

const setPaused = Effect.fnUntraced(function* (queue: WorkQueue.Any, paused: boolean) {
  const { consumers, watch } = yield* coreOf
  const affected: ReadonlyArray<RunningConsumer> = [...consumers].filter(({ parts }) => parts.queue.name === queue.name)
  for (const { valve } of affected) valve.setPaused(paused)
  yield* watch.until(() => !affected.some(({ parts }) => parts.subscription.cancelling))
})

/** Pauses this Broker's consumers of the queue. Running handlers finish, and the other messages go back to the queue. */
export const pause = (queue: WorkQueue.Any): Effect.Effect<void, never, Broker> => setPaused(queue, true)

/** Ends a `pause`. */
export const resume = (queue: WorkQueue.Any): Effect.Effect<void, never, Broker> => setPaused(queue, false)
