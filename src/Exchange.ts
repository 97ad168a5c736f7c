/** An exchange as a plain value: publishers send typed events to it, and queues bind to it. */
import type * as Codec from "./Codec.ts"
import type { Headers } from "./Headers.ts"
import { bodiesOf } from "./internal/format/bodies.ts"
import * as Check from "./internal/options.ts"

/** How an exchange routes. */
export type Type = "direct" | "topic" | "fanout" | "headers"

/** All that a binding needs to know of an exchange. */
export interface Any {
  readonly _tag: "Exchange"
  readonly name: string
  readonly type: Type
  readonly durable: boolean
  readonly arguments: Headers
  readonly declare: boolean
}

/** An exchange that carries values of type `A`. */
export interface Exchange<A, RD = never, RE = never> extends Any {
  readonly codec: Codec.Codec<A, RD, RE>
  readonly maxBodySize: number
  readonly routingKey: ((value: A) => string) | undefined
}

/** The settings of `make`, beside `schema` or `codec`. */
export interface Options<A> {
  readonly type: Type
  /** The routing key of a value, for publishes that give none. */
  readonly routingKey?: ((value: A) => string) | undefined
  /** Default: true. */
  readonly durable?: boolean | undefined
  /** Such as `alternate-exchange`. */
  readonly arguments?: Headers | undefined
  /** False for an exchange that someone else declares. Default: true, but false for the broker's own `amq.*`. */
  readonly declare?: boolean | undefined
  /** Larger bodies are refused on publish. Default: 16 MiB. */
  readonly maxBodySize?: number | undefined
}

/**
 * Defines an exchange, without I/O. Throws `InvalidOption` for an impossible definition.
 *
 * @example `Exchange.make("orders", { type: "topic", schema: OrderEvent, routingKey: (event) => event.kind })`
 */
export const make = <A, RD = never, RE = never>(
  name: string,
  options: Codec.Source<A, RD, RE> & Options<NoInfer<A>>
): Exchange<A, RD, RE> => ({
  _tag: "Exchange",
  name: Check.name("name", name),
  type: Check.oneOf("type", options.type, ["direct", "topic", "fanout", "headers"]),
  durable: options.durable ?? true,
  arguments: Check.table("arguments", options.arguments ?? {}),
  declare: options.declare ?? !name.startsWith("amq."),
  routingKey: options.routingKey,
  ...bodiesOf(options)
})
