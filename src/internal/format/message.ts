// Reads a received message: its headers, and the trail that earlier attempts left in them. Any publisher can set any
// header, so each is checked, and one that makes no sense counts as absent.
import * as Predicate from "effect/Predicate"
import type { Headers } from "../../Headers.ts"
import type { Envelope } from "../transport/transport.ts"
import { Header, reserved } from "./headers.ts"
import { isShortString, MAX_HEADER_BYTES, MAX_INT32 } from "./limits.ts"
import * as Table from "./table.ts"

export interface Trail {
  readonly retryCount: number
  readonly requeueCount: number
  /** How often the broker got this copy back unsettled. Only quorum queues count. */
  readonly deliveryCount: number
  /** The mark of a message that may have killed a process. */
  readonly suspect: string | undefined
  /** Milliseconds since 1970. */
  readonly firstFailedAt: number | undefined
  readonly exchange: string
  readonly routingKey: string
  readonly userId: string | undefined
}

export interface Message extends Envelope {
  readonly redelivered: boolean
  readonly headers: Headers
  readonly trail: Trail
  /** Why no handler may see it, if so. */
  readonly unreadable: Error | undefined
}

/** A whole number from 0 up, at any width, or as digits. */
export const wholeNumber = (value: unknown): number | undefined => {
  const readable = typeof value === "number" || typeof value === "bigint" || (isShortString(value) && /\d/.test(value))
  return readable && Number(value) >= 0 ? Math.min(Math.floor(Number(value)), Number.MAX_SAFE_INTEGER) : undefined
}

const count = (value: unknown): number => (value === undefined ? 0 : Math.min(wholeNumber(value) ?? 0, MAX_INT32))

export const shortText = (value: unknown): string | undefined => (isShortString(value) ? value : undefined)

/** The broker's record of the last time that it dead-lettered the message, an expiry in a retry queue included. */
export const lastDeath = (headers: Headers): Readonly<Record<string, unknown>> | undefined => {
  const deaths = headers["x-death"]
  const last: unknown = Array.isArray(deaths) ? deaths[0] : undefined
  return Predicate.isObject(last) ? last : undefined
}

const isSoundDeath = (death: unknown): boolean =>
  Predicate.isObject(death) &&
  Number.isInteger(death["count"]) &&
  ["queue", "reason", "exchange"].every((field) => Predicate.isString(death[field])) &&
  Array.isArray(death["routing-keys"])

/** RabbitMQ 3 trusts the x-death of a message that it dead-letters. A malformed one stops dead-lettering on the node. */
export const hasSoundDeaths = ({ headers, properties, unreadable }: Message): boolean => {
  if (unreadable !== undefined)
    return Table.filter(properties.headers ?? Table.empty, (name) => name === "x-death").length === 0
  const deaths = headers["x-death"]
  return deaths === undefined || (Array.isArray(deaths) && deaths.every(isSoundDeath))
}

const trailOf = (envelope: Envelope, headers: Headers, redelivered: boolean, queue: string): Trail => {
  const last = lastDeath(headers)
  const death = last !== undefined && (last["reason"] !== "expired" || last["queue"] === queue) ? last : undefined
  // A dead letter that someone moved back starts afresh.
  const counters = death !== undefined || headers[Header.deadQueue] !== undefined ? noHeaders : headers
  const deathKeys = death?.["routing-keys"]
  return {
    retryCount: count(counters[Header.retryCount]),
    requeueCount: count(counters[Header.requeueCount]),
    // On a first delivery the header is what an earlier queue wrote.
    deliveryCount: redelivered ? count(headers["x-delivery-count"]) : 0,
    suspect: shortText(counters[Header.suspect]),
    firstFailedAt: wholeNumber(counters[Header.firstFailedAt]),
    exchange: shortText(headers[Header.exchange]) ?? shortText(death?.["exchange"]) ?? envelope.exchange,
    routingKey:
      shortText(headers[Header.routingKey]) ??
      shortText(Array.isArray(deathKeys) ? deathKeys[0] : undefined) ??
      envelope.routingKey,
    userId: envelope.properties.userId ?? shortText(headers[Header.userId])
  }
}

const noHeaders: Headers = Object.freeze({})

/** The application's own headers, byte for byte. */
export const ownHeaders = ({ properties }: Envelope): Buffer =>
  Table.filter(properties.headers ?? Table.empty, (name) => !reserved.has(name))

const headersOf = (envelope: Envelope): Headers | Error => {
  const bytes = envelope.properties.headers
  if (bytes === undefined || bytes.length === 0) return noHeaders
  try {
    if (bytes.length <= MAX_HEADER_BYTES || ownHeaders(envelope).length <= MAX_HEADER_BYTES) {
      return Table.decode(bytes, reserved)
    }
    return Table.tooLarge()
  } catch (error) {
    return error instanceof Error ? error : new Error(String(error))
  }
}

/** `queue` is the main queue of the definition that the message belongs to. */
export const read = (envelope: Envelope, redelivered: boolean, queue: string): Message => {
  const result = headersOf(envelope)
  const headers = result instanceof Error ? noHeaders : result
  return {
    exchange: envelope.exchange,
    routingKey: envelope.routingKey,
    properties: envelope.properties,
    body: envelope.body,
    redelivered,
    headers,
    trail: trailOf(envelope, headers, redelivered, queue),
    unreadable: result instanceof Error ? result : undefined
  }
}
