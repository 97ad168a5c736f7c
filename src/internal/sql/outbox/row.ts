// A message as the columns of a row, and back. Stored format.
import * as Schema from "effect/Schema"
import { createHash } from "node:crypto"
import type { Headers } from "../../../Headers.ts"
import type { Topology } from "../../../Topology.ts"
import { memoize } from "../../format/layout.ts"
import { isShortString } from "../../format/limits.ts"
import * as Table from "../../format/table.ts"
import * as Check from "../../options.ts"
import type { Outgoing } from "../../transport/transport.ts"

export interface Columns {
  /** JSON: the route, and every property but the headers. */
  readonly envelope: string
  /** An AMQP field table, which keeps the types that JSON would lose. */
  readonly headers: Uint8Array
  readonly body: Uint8Array
}

export const toColumns = ({ body, exchange, mandatory, properties, routingKey }: Outgoing): Columns => ({
  envelope: JSON.stringify({ exchange, routingKey, mandatory, ...properties, headers: undefined }),
  headers: properties.headers ?? Table.empty,
  body
})

const text = (name: string, value: unknown): string => {
  if (isShortString(value)) return value
  throw Check.invalid(`envelope.${name}`, "expected text of at most 255 bytes")
}

const optionalText = (name: string, value: unknown): string | undefined =>
  value === undefined ? undefined : text(name, value)

const optionalInteger = (name: string, value: unknown, max?: number): number | undefined =>
  value === undefined ? undefined : Check.integer(`envelope.${name}`, Number(value), 0, max)

/** Throws for a row that was changed by hand into one that would break the frame, and the connection with it. */
export const toMessage = ({ body, envelope, headers }: Columns): Outgoing => {
  const stored: Readonly<Record<string, unknown>> = JSON.parse(envelope)
  const table = headers.length === 0 ? undefined : Buffer.from(headers.buffer, headers.byteOffset, headers.length)
  if (table !== undefined) Table.decode(table)
  return {
    exchange: text("exchange", stored["exchange"]),
    routingKey: text("routingKey", stored["routingKey"]),
    mandatory: stored["mandatory"] !== false,
    body,
    properties: {
      contentType: optionalText("contentType", stored["contentType"]),
      contentEncoding: optionalText("contentEncoding", stored["contentEncoding"]),
      headers: table,
      deliveryMode: optionalInteger("deliveryMode", stored["deliveryMode"], 2),
      priority: optionalInteger("priority", stored["priority"], 255),
      correlationId: optionalText("correlationId", stored["correlationId"]),
      replyTo: optionalText("replyTo", stored["replyTo"]),
      expiration: optionalText("expiration", stored["expiration"]),
      messageId: text("messageId", stored["messageId"]),
      timestamp: optionalInteger("timestamp", stored["timestamp"]),
      type: optionalText("type", stored["type"]),
      userId: undefined,
      appId: optionalText("appId", stored["appId"]),
      undecoded: undefined
    }
  }
}

/** Each `arguments` is a field table in base64. */
const StoredTopology = Schema.Struct({
  exchanges: Schema.Array(
    Schema.Struct({
      name: Schema.String,
      type: Schema.Literals(["direct", "topic", "fanout", "headers"]),
      durable: Schema.Boolean,
      arguments: Schema.String
    })
  ),
  queues: Schema.Array(Schema.Struct({ name: Schema.String, arguments: Schema.String })),
  bindings: Schema.Array(
    Schema.Struct({
      exchange: Schema.String,
      queue: Schema.String,
      routingKey: Schema.String,
      arguments: Schema.String
    })
  )
})

export interface TopologyRow {
  readonly hash: string
  readonly topology: string
}

const written = (item: { readonly arguments: Headers }): object => ({
  ...item,
  arguments: Table.encode(item.arguments).toString("base64")
})

const read = <A extends { readonly arguments: string }>(item: A): Omit<A, "arguments"> & { arguments: Headers } => ({
  ...item,
  arguments: Table.decode(Buffer.from(item.arguments, "base64"))
})

export const toTopologyRow: (topology: Topology) => TopologyRow = memoize(({ bindings, exchanges, queues }) => {
  const topology = JSON.stringify({
    exchanges: exchanges.map(written),
    queues: queues.map(written),
    bindings: bindings.map(written)
  })
  return { hash: createHash("sha256").update(topology).digest().toString("base64url", 0, 16), topology }
})

/** Throws for text that is not a topology. */
export const toTopology = (json: string): Topology => {
  const { bindings, exchanges, queues } = Schema.decodeUnknownSync(StoredTopology)(JSON.parse(json))
  return { exchanges: exchanges.map(read), queues: queues.map(read), bindings: bindings.map(read) }
}
