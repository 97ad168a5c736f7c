/** The connections to RabbitMQ, as a scoped service that reconnects by itself. */
import type * as Config from "effect/Config"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type * as Redacted from "effect/Redacted"
import type * as Schedule from "effect/Schedule"
import type * as Scope from "effect/Scope"
import type { ConnectionOptions } from "node:tls"
import type { BrokerError } from "./BrokerError.ts"
import { brokerConfig } from "./internal/config/broker.ts"
import { assemble } from "./internal/connection/assemble.ts"
import { Broker } from "./internal/connection/core.ts"
import { reconnectSchedule } from "./internal/connection/settings.ts"
import { amqplibTransport } from "./internal/transport/amqplib/connection.ts"

export { Broker }

/** Text that never appears in a log or an error. */
export type Secret = string | Redacted.Redacted<string>

/** A login. */
export interface Credentials {
  readonly username: string
  readonly password: Secret
}

/** Node's TLS options. Certificates are PEM text, not paths. */
export interface TlsOptions extends Pick<
  ConnectionOptions,
  "ca" | "cert" | "pfx" | "servername" | "rejectUnauthorized" | "minVersion" | "ciphers"
> {
  readonly key?: Secret | Buffer | undefined
  readonly passphrase?: Secret | undefined
}

/** How publishes behave. Each publish can override these. */
export interface PublishDefaults {
  /** False ends a publish once it is sent; a later failure is only logged. Copies always wait. Default: true. */
  readonly confirm?: boolean | undefined
  /** The deadline of a publish, from the call to the confirm. Default: 10 seconds. */
  readonly timeout?: Duration.Input | undefined
  /** `"wait"` waits for a connection until the deadline. Default: `"fail"`, at once, with a retryable error. */
  readonly whenDisconnected?: "fail" | "wait" | undefined
}

/** The settings of a Broker. `port`, `username`, `password` and `vhost` override those in `url`. */
export interface Options<R = never> {
  /** `amqp://user:password@host:5672/vhost`, or `amqps://`. With a list, the hosts are tried in turn. */
  readonly url?: Secret | ReadonlyArray<Secret> | undefined
  /** One host or several, in place of `url`. One written as `host:port` keeps that port. Default: `localhost`. */
  readonly host?: string | ReadonlyArray<string> | undefined
  /** Default: 5672, or 5671 with TLS. */
  readonly port?: number | undefined
  /** Default: `guest`. */
  readonly username?: string | undefined
  /** Default: `guest`. */
  readonly password?: Secret | undefined
  /** Default: `/`. */
  readonly vhost?: string | undefined
  /** Runs at each connect, so rotated credentials are picked up. */
  readonly credentials?: Effect.Effect<Credentials, unknown, R> | undefined
  /** Switches TLS on, even for an `amqp://` URL. */
  readonly tls?: boolean | TlsOptions | undefined
  /** `"certificate"` logs in with the client certificate (SASL EXTERNAL). Default: `"password"`. */
  readonly auth?: "password" | "certificate" | undefined
  /** Names the connections on the broker, and labels their metrics. Default: `effect-rabbitmq`. */
  readonly name?: string | undefined
  /**
   * A silent peer is given up within three of these. Rounded up to seconds; 0 is off, and a bare number up to 999 is
   * refused as ambiguous. Default: 10 seconds.
   */
  readonly heartbeat?: Duration.Input | undefined
  /** For one attempt at one host. Default: 10 seconds. */
  readonly connectTimeout?: Duration.Input | undefined
  /** How long the layer keeps trying to reach the broker at first. A refused login fails at once. Default: 0. */
  readonly waitAtStart?: Duration.Input | undefined
  /**
   * When to try again after a connection is lost, or false for never. It starts over once a connection has held for
   * 5 seconds. When it ends, consumers and publishes fail with `GaveUp`. Default: `Broker.backoff()`.
   */
  readonly reconnect?: Schedule.Schedule<unknown, BrokerError> | boolean | undefined
  /** False where every queue, exchange and binding is ready-made. Default: true. */
  readonly declare?: boolean | undefined
  readonly publish?: PublishDefaults | undefined
  /** Publishes wait while this many to one exchange are unconfirmed. Default: 1024. */
  readonly maxUnconfirmed?: number | undefined
  /** How often consumers refresh the depth metrics; `Infinity` for never. Default: 15 seconds. */
  readonly depthInterval?: Duration.Input | undefined
}

/** The shape of the default reconnect schedule. */
export interface BackoffOptions {
  /** Default: 1 second. */
  readonly initialDelay?: Duration.Input | undefined
  /** Default: 30 seconds. */
  readonly maxDelay?: Duration.Input | undefined
  /** Default: 0, which is without limit. */
  readonly maxAttempts?: number | undefined
}

/** Tries at once, then after `initialDelay`, doubling up to `maxDelay`. Jitter takes up to a fifth off each wait. */
export const backoff: (options?: BackoffOptions) => Schedule.Schedule<number, unknown> = reconnectSchedule

/** Opens one connection for publishing and one for consuming. Closing the scope drains every consumer first. */
export const make = <R = never>(
  options: Options<R> = {}
): Effect.Effect<Broker["Service"], BrokerError, Scope.Scope | R> => assemble(amqplibTransport, options)

/**
 * The Broker as a Layer. It fails if the first connection does.
 *
 * @example `Broker.layer({ url: "amqp://localhost" })`
 */
export const layer = <R = never>(options: Options<R> = {}): Layer.Layer<Broker, BrokerError, Exclude<R, Scope.Scope>> =>
  Layer.effect(Broker, make(options))

/** The settings of `config` and `layerConfig`. A variable that is set beats the option that it stands for. */
export interface ConfigOptions<R = never> extends Options<R> {
  /** With `"AI_"`, each `AI_RABBITMQ_*` is read first, and the plain name where that is absent or blank. */
  readonly prefix?: string | undefined
}

/** The options for `make` or `layer`, from `RABBITMQ_URL` and the other variables. A malformed one fails, by name. */
export const config = <R = never>(options: ConfigOptions<R> = {}): Config.Config<Options<R>> => brokerConfig(options)

/**
 * `layer` with the options of `config`.
 *
 * @example `Broker.layerConfig({ prefix: "AI_", name: "ai-worker" })`
 */
export const layerConfig = <R = never>(
  options: ConfigOptions<R> = {}
): Layer.Layer<Broker, BrokerError | Config.ConfigError, Exclude<R, Scope.Scope>> =>
  Layer.effect(Broker, Effect.flatMap(config(options), make))
