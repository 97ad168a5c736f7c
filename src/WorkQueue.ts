/** A queue's definition as a plain value, shared by those who publish to it and those who consume it. */
import type * as Config from "effect/Config"
import type * as Duration from "effect/Duration"
import type * as Codec from "./Codec.ts"
import type * as Exchange from "./Exchange.ts"
import type { Headers } from "./Headers.ts"
import { queueConfig } from "./internal/config/queue.ts"
import { bodiesOf } from "./internal/format/bodies.ts"
import { settingsOf } from "./internal/format/definition.ts"

/** When a message that failed with `Transient` is tried again. */
export interface RetryOptions {
  /** The wait before each retry. `[]` means no retries. Default: 10 seconds, 1 minute, 10 minutes. */
  readonly delays?: ReadonlyArray<Duration.Input> | undefined
  /** Retries beyond the ladder repeat its last delay. Default: one for each delay. */
  readonly maxRetries?: number | undefined
  /** Shortens each delay by up to this fraction, from 0 to 1, to spread a burst. Default: 0. */
  readonly jitter?: number | undefined
}

/** Subscribes a queue to an exchange. */
export interface BindingOptions {
  /** An `Exchange`, which is declared with the queue, or the name of one that exists. */
  readonly exchange: Exchange.Any | string
  /** Binding keys, or patterns for a topic exchange. Fanout and headers exchanges need none. */
  readonly keys?: ReadonlyArray<string> | undefined
  /** For a headers exchange: the headers to match. */
  readonly headers?: Headers | undefined
  /** Whether all of `headers` must match, or any. Default: `"all"`. */
  readonly match?: "all" | "any" | undefined
}

/** Where dead letters go, and what they carry. */
export interface DeadLetterOptions {
  /** Dead letters carry the error and the attempts in their headers. Default: false. */
  readonly annotated?: boolean | undefined
  /** A broker policy routes dead letters, so no dead-letter arguments and no DLQ are declared. Default: false. */
  readonly policy?: boolean | undefined
  /** The dead-letter queue. Several definitions may share one. Default: the queue's name with `_dlq`. */
  readonly queue?: string | undefined
  /** An `Exchange`, which is declared with the queue, or the name of one that exists. */
  readonly exchange?: Exchange.Any | string | undefined
  /** Default: the name of the dead-letter queue. */
  readonly routingKey?: string | undefined
  /** False where someone else declares the dead-letter queue and binds it to `exchange`. Default: true. */
  readonly declare?: boolean | undefined
}

/** The bounds of one pack. */
export interface PackingOptions {
  /** Default: 64. */
  readonly maxItems?: number | undefined
  /** Default: 64 KiB. */
  readonly maxBytes?: number | undefined
}

/** The settings of `make`, beside `schema` or `codec`. */
export interface Options {
  readonly retry?: RetryOptions | undefined
  /** Default: `"quorum"`. For an external queue, the type of its retry queues and its DLQ. */
  readonly type?: "quorum" | "classic" | undefined
  readonly bindings?: ReadonlyArray<BindingOptions> | undefined
  /**
   * The exchange that publishes go through: a direct one, to which the queue is bound by its name, or `""` for the
   * default exchange. The indexed layout needs one. Default: the queue's name with `_routes`.
   */
  readonly exchange?: string | undefined
  /** `"indexed"` names retry queues `_retry_0`, `_retry_1`…, as some Go services do. Default: `"standard"`. */
  readonly layout?: "standard" | "indexed" | undefined
  /** `"annotated"` and `"policy"` are short for those options set to true. */
  readonly deadLetter?: "annotated" | "policy" | DeadLetterOptions | undefined
  /** More arguments for the main queue, such as `x-max-length`. RabbitMQ cannot change them later; a policy can. */
  readonly arguments?: Headers | undefined
  /** One consumer gets all messages while the others stand by. Switching it needs a new queue. Default: false. */
  readonly singleActiveConsumer?: boolean | undefined
  /** False where every queue, exchange and binding is ready-made. Default: true. */
  readonly declare?: boolean | undefined
  /** What becomes of valid JSON that the Schema refuses. `"retry"` suits rolling deploys. Default: `"deadLetter"`. */
  readonly onSchemaMismatch?: "deadLetter" | "retry" | undefined
  /** Larger bodies are refused on publish and dead-lettered on consume. Default: 16 MiB. */
  readonly maxBodySize?: number | undefined
  /** Publishes many small items in one AMQP message. This changes the wire format. Default: false. */
  readonly packing?: boolean | PackingOptions | undefined
}

/** A checked definition with its defaults filled in, apart from the format of its bodies. */
export interface Any {
  readonly _tag: "WorkQueue"
  readonly name: string
  readonly external: boolean
  readonly type: "quorum" | "classic"
  readonly layout: "standard" | "indexed"
  readonly exchange: string | undefined
  /** `delays` are in milliseconds. */
  readonly retry: { readonly delays: ReadonlyArray<number>; readonly maxRetries: number; readonly jitter: number }
  readonly bindings: ReadonlyArray<BindingOptions>
  readonly deadLetter: DeadLetterOptions
  readonly arguments: Headers
  readonly singleActiveConsumer: boolean
  readonly declare: boolean
  readonly onSchemaMismatch: "deadLetter" | "retry"
  readonly packing: { readonly maxItems: number; readonly maxBytes: number } | undefined
}

/** A queue of values of type `A`. `RD` and `RE` are the services that decoding and encoding them need. */
export interface WorkQueue<A, RD = never, RE = never> extends Any {
  readonly codec: Codec.Codec<A, RD, RE>
  readonly maxBodySize: number
}

/**
 * Defines a queue with its retry queues and its dead-letter queue, without I/O. Throws `InvalidOption`, which names
 * the field, for an impossible definition.
 *
 * @example `WorkQueue.make("image_resize", { schema: Job, retry: { delays: ["10 seconds", "1 minute"] } })`
 */
export const make = <A, RD = never, RE = never>(
  name: string,
  options: Codec.Source<A, RD, RE> & Options
): WorkQueue<A, RD, RE> => ({ ...settingsOf(name, options, false), ...bodiesOf(options) })

/**
 * Defines a queue that someone else owns. It is never declared. Its retry queues and its dead-letter queue are, and
 * failures reach them by confirmed copy, so nothing depends on the queue's own arguments.
 */
export const external = <A, RD = never, RE = never>(
  name: string,
  options: Codec.Source<A, RD, RE> & Omit<Options, "arguments">
): WorkQueue<A, RD, RE> => ({ ...settingsOf(name, options, true), ...bodiesOf(options) })

/** The settings of `config`. A variable that is set beats the option that it stands for. */
export interface ConfigOptions extends Options {
  /** With `"AI_"`, each `AI_RABBITMQ_*` is read first, and the plain name where that is absent or blank. */
  readonly prefix?: string | undefined
  /** Without it, `RABBITMQ_QUEUE` must be set. */
  readonly name?: string | undefined
  /** Defines the queue as `external` does. Default: false. */
  readonly external?: boolean | undefined
}

/**
 * A definition from `RABBITMQ_QUEUE`, `_EXCHANGE`, `_RETRY_DELAYS` and `_RETRY_JITTER`. A malformed one fails, by name.
 *
 * @example `WorkQueue.config({ prefix: "RESIZE_", name: "image_resize", schema: Job })`
 */
export const config = <A, RD = never, RE = never>(
  options: Codec.Source<A, RD, RE> & ConfigOptions
): Config.Config<WorkQueue<A, RD, RE>> => queueConfig(options, () => bodiesOf(options))
