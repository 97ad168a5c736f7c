// All that the library asks of a broker. Reconnecting, retrying and draining are written above this line, once.
// What happens for every message is a plain call; what happens now and then is an Effect.
import type * as Effect from "effect/Effect"
import type * as Redacted from "effect/Redacted"
import type { ConnectionOptions } from "node:tls"
import type { BrokerError } from "../../BrokerError.ts"
import type { Topology } from "../../Topology.ts"

export type TextProperty =
  | "contentType"
  | "contentEncoding"
  | "correlationId"
  | "replyTo"
  | "expiration"
  | "messageId"
  | "type"
  | "userId"
  | "appId"

/** AMQP's basic properties. Whoever builds them has checked that each fits its field. */
export interface Properties extends Readonly<Partial<Record<TextProperty, string | undefined>>> {
  /** An encoded field table: see format/table.ts. */
  readonly headers?: Buffer | undefined
  readonly deliveryMode?: number | undefined
  readonly priority?: number | undefined
  /** Seconds. */
  readonly timestamp?: number | bigint | undefined
  /** The bytes behind each text that was not UTF-8, such as a binary correlation id, so that a copy keeps them. */
  readonly undecoded?: ReadonlyMap<TextProperty, Buffer> | undefined
}

export interface Envelope {
  readonly exchange: string
  readonly routingKey: string
  readonly properties: Properties
  readonly body: Uint8Array
}

export interface Outgoing extends Envelope {
  readonly mandatory: boolean
}

export interface Incoming extends Envelope {
  /** Rises with each delivery on a channel. */
  readonly tag: number
  readonly redelivered: boolean
}

/** `oversized`: the properties do not fit one frame of this connection, so nothing was sent. */
export type Confirmation = "confirmed" | "returned" | "nacked" | "oversized"

/** `reject` is a nack into the dead-letter route, and `requeue` a nack back into the queue. */
export type Verdict = "ack" | "reject" | "requeue"

export interface Settlement {
  readonly verdict: Verdict
  readonly tag: number
  /** Covers every unsettled tag up to this one. */
  readonly multiple: boolean
}

export interface QueueState {
  /** Ready messages. Unacked ones are not counted. */
  readonly messages: number
  readonly consumers: number
}

export interface ConsumeOptions {
  readonly queue: string
  readonly tag: string
  readonly prefetch: number
  readonly onMessage: (message: Incoming) => void
}

/** A refused operation ends its channel. On an ended channel Effects fail with the reason, and calls do nothing. */
export interface Channel {
  /** The exchanges, then the queues, then the bindings, up to the first that is refused. */
  declare(topology: Topology): Effect.Effect<void, BrokerError>
  inspect(queue: string): Effect.Effect<QueueState, BrokerError>
  /** Deletes the ready messages, and says how many. */
  purge(queue: string): Effect.Effect<number, BrokerError>
  /**
   * Needs a `confirms` channel. `done` is called at most once, and never after the channel's `onEnd`. The body may be
   * read after this returns, so it must never change.
   */
  publish(message: Outgoing, done: (confirmation: Confirmation) => void): void
  /** Succeeds once the broker has read all that was sent before. */
  readonly ping: Effect.Effect<void, BrokerError>
  /** A cancel by the broker ends the channel. */
  consume(options: ConsumeOptions): Effect.Effect<void, BrokerError>
  /** No message arrives after this has succeeded. */
  cancel(tag: string): Effect.Effect<void, BrokerError>
  /** Sent at once, in order. */
  settle(settlements: ReadonlyArray<Settlement>): void
  /** Gives the unsettled messages back. Ends soon even when the broker does not answer. */
  readonly close: Effect.Effect<void>
}

export interface ChannelOptions {
  readonly confirms: boolean
  /** Called once when an opened channel ends, by `close` too; after its connection's `onEnd` if that is the cause. */
  readonly onEnd: (error: BrokerError) => void
}

export interface Connection {
  openChannel(options: ChannelOptions): Effect.Effect<Channel, BrokerError>
  /** Ends soon even when the broker does not answer, and leaves no socket. */
  readonly close: Effect.Effect<void>
}

export interface Endpoint {
  readonly host: string
  readonly port: number
  readonly vhost: string
  readonly username: string
  readonly password: Redacted.Redacted<string>
  /** Log in with the client certificate instead of the password. */
  readonly external: boolean
  readonly tls: Redacted.Redacted<ConnectionOptions> | undefined
  readonly heartbeatSeconds: number
}

export interface ConnectOptions {
  readonly endpoint: Endpoint
  readonly name: string
  /** The broker's reason while a resource alarm blocks the connection, and `undefined` when it is over. */
  readonly onBlocked: (reason: string | undefined) => void
  /** Called once when an opened connection ends, by `close` too. */
  readonly onEnd: (error: BrokerError) => void
}

export interface Transport {
  /** A failed or interrupted attempt leaves nothing open. */
  connect(options: ConnectOptions): Effect.Effect<Connection, BrokerError>
}
