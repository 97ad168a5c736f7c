// A copy has the original's bytes, id, timestamp and application headers, and nothing that changes where it goes, how
// long it lives, or whether the broker accepts it.
import type { Headers } from "../../Headers.ts"
import { describe } from "../telemetry/causes.ts"
import { shorten } from "../telemetry/printable.ts"
import type { Envelope, Outgoing } from "../transport/transport.ts"
import { Header } from "./headers.ts"
import type { Route } from "./layout.ts"
import { ownHeaders, type Trail } from "./message.ts"
import * as Table from "./table.ts"

export const PERSISTENT: number = 2

/** `marks` are the only headers of the library's that the copy gets. */
export const copyOf = (original: Envelope, route: Route, marks: Headers): Outgoing => {
  const own = ownHeaders(original)
  const added = Table.encode(marks)
  const { properties } = original
  return {
    exchange: route.exchange,
    routingKey: route.routingKey,
    mandatory: true,
    body: original.body,
    properties: {
      contentType: properties.contentType,
      contentEncoding: properties.contentEncoding,
      headers: own.length === 0 ? added : Buffer.concat([own, added]),
      deliveryMode: PERSISTENT,
      priority: properties.priority,
      correlationId: properties.correlationId,
      replyTo: properties.replyTo,
      expiration: route.expiration?.toString(),
      messageId: properties.messageId,
      timestamp: properties.timestamp,
      type: properties.type,
      userId: undefined,
      appId: properties.appId,
      undecoded: properties.undecoded
    }
  }
}

/** Where the message came from. A replay carries only these, and so has a fresh budget. */
export const originMarks = (trail: Trail): Headers => ({
  [Header.exchange]: trail.exchange,
  [Header.routingKey]: trail.routingKey,
  [Header.userId]: trail.userId
})

/** The whole trail, for a copy that carries on from it. */
export const trailMarks = (trail: Trail): Headers => ({
  [Header.exchange]: trail.exchange,
  [Header.routingKey]: trail.routingKey,
  [Header.userId]: trail.userId,
  [Header.retryCount]: trail.retryCount || undefined,
  [Header.requeueCount]: trail.requeueCount || undefined,
  [Header.suspect]: trail.suspect,
  [Header.firstFailedAt]: trail.firstFailedAt
})

/** `published` is a message that an application sent straight to the DLQ. */
export type DeadReason = "permanent" | "exhausted" | "malformed" | "crashed" | "published"

/** What the broker's x-death says for a nacked message. */
export const deathMarks = (queue: string, reason: DeadReason, now: number): Headers => ({
  [Header.deadQueue]: queue,
  [Header.deadReason]: reason,
  [Header.deadAt]: now
})

export const annotationMarks = (trail: Trail, error: unknown, now: number): Headers => {
  const { message, tag } = describe(error)
  return {
    [Header.attempts]: trail.retryCount + trail.requeueCount + 1,
    [Header.firstFailedAt]: trail.firstFailedAt ?? now,
    [Header.errorTag]: shorten(tag, 80),
    [Header.errorMessage]: shorten(message, 1000)
  }
}
