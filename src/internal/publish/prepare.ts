// Turns a value and its options into a message and a route, without I/O. What is impossible throws.
import * as Effect from "effect/Effect"
import { randomUUID } from "node:crypto"
import type { Headers } from "../../Headers.ts"
import type * as Publisher from "../../Publisher.ts"
import type { Topology } from "../../Topology.ts"
import type * as WorkQueue from "../../WorkQueue.ts"
import { tooLarge } from "../format/bodies.ts"
import { deathMarks, PERSISTENT } from "../format/copy.ts"
import { MAX_DELAY_MILLIS } from "../format/delays.ts"
import { Header } from "../format/headers.ts"
import { exchangeTopology, layoutOf, type Route } from "../format/layout.ts"
import { MAX_TTL_MILLIS } from "../format/limits.ts"
import { isTrusted } from "../format/ownership.ts"
import * as Table from "../format/table.ts"
import * as Check from "../options.ts"
import { TRACEPARENT } from "../telemetry/tracing.ts"
import type { Outgoing } from "../transport/transport.ts"

export type AnyOptions = Publisher.QueueOptions & Publisher.ExchangeOptions

/** What the message takes from the publishing fiber. */
export interface Ambient {
  /** Milliseconds since 1970. */
  readonly now: number
  readonly correlationId: string | undefined
  readonly traceparent: string | undefined
}

export interface Prepared {
  readonly messageId: string
  readonly message: Outgoing
  readonly topology: Topology | undefined
}

/** Bytes of the library's own, already there unless the codec is asynchronous. A codec that throws has failed. */
export const encode = <A, R>(target: Publisher.Target<A, R>, value: A): Effect.Effect<Uint8Array, unknown, R> => {
  try {
    const encoded = target.codec.encode(value)
    if (isTrusted(target.codec.encode)) return encoded
    // `prepare` refuses what is not copied.
    return Effect.mapEager(encoded, (body) =>
      body instanceof Uint8Array && body.length <= target.maxBodySize ? Buffer.from(body) : body
    )
  } catch (error) {
    return Effect.fail(error)
  }
}

interface Way {
  readonly route: Route
  readonly marks?: Headers
}

const queueWay = (queue: WorkQueue.Any, { delay, expiration, routingKey, to }: AnyOptions, now: number): Way => {
  const layout = layoutOf(queue)
  if (routingKey !== undefined) throw Check.invalid("routingKey", "a queue has its own. Publish to an Exchange instead")
  if (delay === undefined && to === undefined) return { route: layout.entry }
  const field = to === undefined ? "delay" : "to"
  if (expiration !== undefined)
    throw Check.invalid(field, "an expiration would cut the wait short. Give only one of them")
  if (to === undefined) {
    const millis = Check.millis(field, delay ?? 0, 0, MAX_DELAY_MILLIS)
    return { route: millis === 0 ? layout.entry : layout.delay(millis) }
  }
  if (delay !== undefined) throw Check.invalid(field, "give either a delay or a place")
  if (to !== "deadLetters") {
    if (queue.retry.maxRetries === 0) throw Check.invalid("to.retry", "the queue has no retries")
    const retry = Check.integer("to.retry", to.retry, 1, queue.retry.maxRetries)
    return { route: layout.retry(retry - 1, Math.random()), marks: { [Header.retryCount]: retry } }
  }
  if (layout.deadLetters === undefined)
    throw Check.invalid(field, "only the broker's policy knows the dead-letter route")
  return { route: layout.deadLetters, marks: deathMarks(queue.name, "published", now) }
}

const wayOf = <A, R>(target: Publisher.Target<A, R>, value: A, options: AnyOptions, now: number): Way => {
  if (target._tag === "WorkQueue") return queueWay(target, options, now)
  if (options.delay !== undefined || options.to !== undefined) {
    throw Check.invalid(options.to === undefined ? "delay" : "to", "it needs a WorkQueue, not an exchange")
  }
  return {
    route: {
      exchange: Check.shortString("exchange", target.name),
      routingKey: Check.shortString("routingKey", options.routingKey ?? target.routingKey?.(value) ?? ""),
      topology: target.declare ? exchangeTopology(target) : undefined
    }
  }
}

const headersOf = (
  headers: Headers | undefined,
  marks: Headers | undefined,
  traceparent: string | undefined
): Buffer | undefined => {
  if (headers === undefined && marks === undefined && traceparent === undefined) return undefined
  for (const name of ["CC", "BCC"]) {
    // The broker would close the channel.
    if (headers?.[name] !== undefined && !Array.isArray(headers[name]))
      throw Check.invalid(`headers.${name}`, "expected a list of routing keys")
  }
  if (marks === undefined && traceparent === undefined) return Table.encode(headers ?? {})
  return Table.encode({
    ...Check.table("headers", headers ?? {}),
    ...marks,
    ...(traceparent && { [TRACEPARENT]: traceparent })
  })
}

export const prepare = <A, R>(
  target: Publisher.Target<A, R>,
  value: A,
  body: Uint8Array,
  options: AnyOptions,
  ambient: Ambient
): Prepared => {
  if (!(body instanceof Uint8Array)) throw new TypeError("the codec did not give a Uint8Array")
  if (body.length > target.maxBodySize) throw tooLarge(body.length, target.maxBodySize)
  const { marks, route } = wayOf(target, value, options, ambient.now)
  const messageId = Check.shortString("messageId", options.messageId) ?? randomUUID()
  const expiration =
    options.expiration === undefined
      ? route.expiration
      : Check.millis("expiration", options.expiration, 0, MAX_TTL_MILLIS)
  const seconds = Math.floor((options.timestamp?.getTime() ?? ambient.now) / 1000)
  return {
    messageId,
    topology: route.topology,
    message: {
      exchange: route.exchange,
      routingKey: route.routingKey,
      mandatory: options.mandatory ?? true,
      body,
      properties: {
        contentType: Check.shortString("contentType", options.contentType) ?? target.codec.contentType,
        contentEncoding: Check.shortString("contentEncoding", options.contentEncoding),
        headers: headersOf(options.headers, marks, ambient.traceparent),
        deliveryMode: options.persistent === false ? 1 : PERSISTENT,
        priority: options.priority === undefined ? undefined : Check.integer("priority", options.priority, 0, 255),
        correlationId: Check.shortString("correlationId", options.correlationId ?? ambient.correlationId),
        replyTo: Check.shortString("replyTo", options.replyTo),
        expiration: expiration?.toString(),
        messageId,
        timestamp: Check.integer("timestamp", seconds, 0),
        type: Check.shortString("type", options.type),
        userId: undefined,
        appId: Check.shortString("appId", options.appId),
        undecoded: undefined
      }
    }
  }
}
