/** Publishing. By default a message is persistent, mandatory and confirmed, with a deadline, an id and a timestamp. */
import * as Cause from "effect/Cause"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Pull from "effect/Pull"
import * as Sink from "effect/Sink"
import type { PublishDefaults } from "./Broker.ts"
import * as Codec from "./Codec.ts"
import type * as Exchange from "./Exchange.ts"
import type { Headers } from "./Headers.ts"
import type { Broker } from "./internal/connection/core.ts"
import { DEFAULT_MAX_BODY_BYTES } from "./internal/format/limits.ts"
import * as Check from "./internal/options.ts"
import { Bulk, type OptionsFor } from "./internal/publish/bulk.ts"
import { type AnyOptions, encode } from "./internal/publish/prepare.ts"
import { Sender } from "./internal/publish/sender.ts"
import { resultNow } from "./internal/runtime/eager.ts"
import { PublishError } from "./PublishError.ts"
import type * as WorkQueue from "./WorkQueue.ts"

/** Where values of type `A` can be published. `R` is what encoding them needs. */
export type Target<A, R = never> = WorkQueue.WorkQueue<A, unknown, R> | Exchange.Exchange<A, unknown, R>

/** What can be set on any message. */
export interface Options extends PublishDefaults {
  /** Default: a random UUID. */
  readonly messageId?: string | undefined
  /** Default: the fiber's, from `Correlation.withId` or from the message being handled. */
  readonly correlationId?: string | undefined
  readonly type?: string | undefined
  /** At most 64 KiB, nested at most 32 levels. */
  readonly headers?: Headers | undefined
  /**
   * 0 to 255. A classic queue needs `x-max-priority` to heed it. A quorum queue ignores it on RabbitMQ 3, and from
   * 4.0 to 4.2 has two levels: 5 and above is high.
   */
  readonly priority?: number | undefined
  /** A message that waits longer than this in its queue is dead-lettered by the broker. */
  readonly expiration?: Duration.Input | undefined
  /** Default: now. */
  readonly timestamp?: Date | undefined
  /** Default: the codec's. */
  readonly contentType?: string | undefined
  readonly contentEncoding?: string | undefined
  readonly replyTo?: string | undefined
  readonly appId?: string | undefined
  /** False lets a classic queue lose the message in a restart. Default: true. */
  readonly persistent?: boolean | undefined
}

/** What can be set on a publish to a queue. */
export interface QueueOptions extends Options {
  /** Delivers no sooner than this, up to 30 days, and at most a quarter or a second later. Not with `expiration`. */
  readonly delay?: Duration.Input | undefined
  /** Straight to the dead-letter queue, or to the wait before retry number `retry`, counted from 1. */
  readonly to?: "deadLetters" | { readonly retry: number } | undefined
}

/** What can be set on a publish to an exchange. */
export interface ExchangeOptions extends Options {
  /** Default: the exchange's `routingKey` of the value, or else empty. */
  readonly routingKey?: string | undefined
  /** False lets the broker drop an event that no queue subscribes to. Default: true. */
  readonly mandatory?: boolean | undefined
}

/** The options of many publishes: the same for all, which rules out an id, or computed for each. */
export type EachOptions<A> =
  | (QueueOptions & ExchangeOptions & { readonly messageId?: undefined })
  | ((value: A, index: number) => QueueOptions & ExchangeOptions)

const noOptions: AnyOptions = {}

const send = <A, R>(
  sender: Sender<A, R>,
  value: A,
  encoded: Exit.Exit<Uint8Array, unknown>,
  options: AnyOptions
): Effect.Effect<string, PublishError> =>
  Effect.callback(
    (resume) => {
      const ticket = sender.send(value, encoded, options, (reason, messageId) =>
        resume(
          reason === undefined
            ? Effect.succeed(messageId)
            : Effect.fail(new PublishError({ reason, destination: sender.destination }))
        )
      )
      return Effect.sync(() => ticket?.cancel())
    },
    { blockedOn: sender }
  )

/**
 * Publishes one value, and gives its message id once the broker has confirmed that a queue holds it. The target is
 * declared first. Any number of fibers may call this; they wait while too many publishes are unconfirmed.
 *
 * @example `Publisher.publish(Resize, job, { messageId: job.job_id })`
 */
export const publish: {
  <A, R>(
    queue: WorkQueue.WorkQueue<A, unknown, R>,
    value: NoInfer<A>,
    options?: QueueOptions
  ): Effect.Effect<string, PublishError, Broker | R>
  <A, R>(
    exchange: Exchange.Exchange<A, unknown, R>,
    value: NoInfer<A>,
    options?: ExchangeOptions
  ): Effect.Effect<string, PublishError, Broker | R>
} = <A, R>(
  target: Target<A, R>,
  value: A,
  options: AnyOptions = noOptions
): Effect.Effect<string, PublishError, Broker | R> =>
  Effect.withFiber((fiber) => {
    const sender = new Sender(target, fiber.context)
    const encoded = encode(target, value)
    const result = resultNow(encoded)
    return result !== undefined
      ? send(sender, value, result, options)
      : Effect.flatMap(Effect.exit(encoded), (exit) => send(sender, value, exit, options))
  })

const withBulk = <A, R, E>(
  target: Target<A, R>,
  options: OptionsFor<A>,
  feed: (bulk: Bulk<A, R>) => Effect.Effect<unknown, E, R>
): Effect.Effect<number, PublishError | E, Broker | R> =>
  Effect.withFiber((fiber) => {
    const bulk = new Bulk(target, options, fiber.context)
    return Effect.onError(
      Effect.suspend(() => feed(bulk)).pipe(
        // When the source of the values fails, those that came before are still published.
        Effect.tapCause(() => Effect.ignore(bulk.finish)),
        Effect.andThen(bulk.finish)
      ),
      () => Effect.sync(() => bulk.cancel())
    )
  })

/**
 * Publishes the values in order, with confirms pipelined, and gives their number. An item that is refused does not
 * hold up the rest; a lost connection does. The error's `progress` says which items failed. It is not a transaction.
 */
export const publishAll = <A, R>(
  target: Target<A, R>,
  values: Iterable<NoInfer<A>>,
  options: EachOptions<NoInfer<A>> = {}
): Effect.Effect<number, PublishError, Broker | R> => withBulk(target, options, (bulk) => bulk.offer(values))

/**
 * A Sink that publishes a Stream in order, with backpressure, and gives the number published. It pulls no more after
 * the first failure, and ends once all that it sent has an answer.
 *
 * @example `Stream.run(jobs, Publisher.sink(Resize))`
 */
export const sink = <A, R>(
  target: Target<A, R>,
  options: EachOptions<NoInfer<A>> = {}
): Sink.Sink<number, A, never, PublishError, Broker | R> =>
  Sink.fromTransform((upstream) =>
    withBulk(target, options, (bulk) =>
      upstream.pipe(
        Effect.flatMap((values) => bulk.offer(values)),
        Effect.flatMap(() => (bulk.failed ? Cause.done() : Effect.void)),
        Effect.forever({ disableYield: true }),
        Pull.catchDone(() => Effect.void),
        Effect.raceFirst(bulk.firstFailure)
      )
    ).pipe(Effect.map((count) => [count] as const))
  )

/** A message with no definition behind it. */
export interface RawMessage extends ExchangeOptions {
  /** `""` is the default exchange, where the routing key is a queue's name. */
  readonly exchange: string
  readonly routingKey: string
  readonly body: Uint8Array
  /** Default: 16 MiB. */
  readonly maxBodySize?: number | undefined
}

/** Publishes bytes to any exchange, with the same guarantees and nothing declared. */
export const publishRaw = (message: RawMessage): Effect.Effect<string, PublishError, Broker> => {
  const maxBodySize = message.maxBodySize ?? DEFAULT_MAX_BODY_BYTES
  // No definition has checked this limit. Thrown by the codec, its error is an Unencodable, as any other option's is.
  const checked = (body: Uint8Array): Effect.Effect<Uint8Array> => {
    Check.integer("maxBodySize", maxBodySize, 1)
    return Effect.succeed(body)
  }
  const exchange: Exchange.Exchange<Uint8Array> = {
    _tag: "Exchange",
    name: message.exchange,
    type: "direct",
    durable: true,
    arguments: {},
    declare: false,
    codec: { ...Codec.bytes, encode: checked },
    maxBodySize,
    routingKey: undefined
  }
  return publish(exchange, message.body, message)
}
