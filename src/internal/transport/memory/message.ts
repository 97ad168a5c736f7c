// A message on the broker's side, and the headers that the broker writes into it.
import type { Headers } from "../../../Headers.ts"
import * as Table from "../../format/table.ts"
import * as PropertyCodec from "../amqplib/properties.ts"
import type { Envelope, Properties } from "../transport.ts"
import { preconditionFailed } from "./replies.ts"

export type DeathReason = "rejected" | "expired" | "maxlen" | "delivery_limit"

interface Death extends Headers {
  readonly queue: string
  readonly reason: DeathReason
  readonly count: number
}

/** Never changed, so the queues that it is routed to share it. */
export interface Stored extends Envelope {
  /** The routing key, then those of the CC and BCC headers. */
  readonly keys: ReadonlyArray<string>
  /** The latest first. As on RabbitMQ 4, an x-death that a client sends is not believed. */
  readonly deaths: ReadonlyArray<Death>
}

/** What RabbitMQ's default frame of 128 KiB leaves for the properties. */
const MAX_PROPERTY_BYTES = 128 * 1024 - 20

const sizeAtMost = ({ headers }: Properties): number => PropertyCodec.MAX_SIZE_WITHOUT_HEADERS + (headers?.length ?? 0)

// Room taken from Node's pool would live as long as the small buffers beside it.
const scratch = Buffer.allocUnsafeSlow(16 * 1024)

const encodeProperties = (properties: Properties): Buffer => {
  const size = sizeAtMost(properties)
  const room = size <= scratch.length ? scratch : Buffer.allocUnsafe(size)
  return Buffer.from(room.subarray(0, PropertyCodec.encode(room, 0, properties)))
}

export const fitsFrame = ({ properties }: Envelope): boolean =>
  sizeAtMost(properties) <= MAX_PROPERTY_BYTES || encodeProperties(properties).length <= MAX_PROPERTY_BYTES

/** What the other end of a socket would get. It shares no byte with the original. */
export const transmitted = ({ body, exchange, properties, routingKey }: Envelope): Envelope => ({
  exchange,
  routingKey,
  properties: PropertyCodec.decode(encodeProperties(properties), 0),
  body: Buffer.from(body)
})

const noHeaders: Headers = {}

export const headersOf = ({ properties }: Envelope): Headers =>
  properties.headers === undefined ? noHeaders : Table.decode(properties.headers)

/** An `undefined` removes its header. The others keep their bytes. */
export const withHeaders = (properties: Properties, changes: Headers): Properties => ({
  ...properties,
  headers: Buffer.concat([
    Table.filter(properties.headers ?? Table.empty, (name) => !Object.hasOwn(changes, name)),
    Table.encode(changes)
  ])
})

const keysIn = (headers: Headers, name: "CC" | "BCC"): Array<string> => {
  const keys = headers[name] ?? []
  if (!Array.isArray(keys)) throw preconditionFailed(`invalid message: {unacceptable_type_in_header,"${name}"}`)
  return keys.filter((key) => typeof key === "string")
}

export const store = (envelope: Envelope): Stored => {
  const { properties, routingKey } = envelope
  const headers = headersOf(envelope)
  return {
    ...envelope,
    properties: "BCC" in headers ? withHeaders(properties, { BCC: undefined }) : properties,
    keys: [routingKey, ...keysIn(headers, "CC"), ...keysIn(headers, "BCC")],
    deaths: []
  }
}

export interface DeadLettering {
  readonly queue: string
  readonly reason: DeathReason
  readonly time: Date
  readonly exchange: string
  /** Without one, the message keeps its own. */
  readonly routingKey: string | undefined
}

export const deadLettered = (message: Stored, { exchange, queue, reason, routingKey, time }: DeadLettering): Stored => {
  const earlier = message.deaths.find((death) => death.queue === queue && death.reason === reason)
  const latest: Death =
    earlier === undefined
      ? {
          count: 1,
          reason,
          queue,
          time,
          exchange: message.exchange,
          "routing-keys": [message.routingKey, ...keysIn(headersOf(message), "CC")],
          "original-expiration": message.properties.expiration
        }
      : { ...earlier, count: earlier.count + 1 }
  const deaths = [latest, ...message.deaths.filter((death) => death !== earlier)]
  const summary = (which: "first" | "last"): Headers => ({
    [`x-${which}-death-queue`]: queue,
    [`x-${which}-death-reason`]: reason,
    [`x-${which}-death-exchange`]: message.exchange
  })
  const properties = withHeaders(message.properties, {
    "x-death": deaths,
    ...(message.deaths.length === 0 && summary("first")),
    ...summary("last"),
    ...(routingKey !== undefined && { CC: undefined })
  })
  return {
    exchange,
    routingKey: routingKey ?? message.routingKey,
    keys: routingKey === undefined ? message.keys : [routingKey],
    properties: { ...properties, expiration: undefined },
    body: message.body,
    deaths
  }
}

/** Whether it would come back to a queue with no client having rejected it on the way, and so go round for ever. */
export const wouldCycle = ({ deaths }: Stored, queue: string): boolean => {
  const left = deaths.findIndex((death) => death.queue === queue)
  return left !== -1 && deaths.slice(0, left + 1).every((death) => death.reason !== "rejected")
}
