// A message as users see it. Its bytes are their own, since a retry or a dead letter is made from the message's.
import type { Delivery } from "../../Delivery.ts"
import type { Message } from "../format/message.ts"
import { dateOf } from "../format/table.ts"
import { willRetry } from "./decide.ts"

/** A larger body is copied when it is first read. Few handlers read it, but a getter costs more than a small copy. */
const MAX_SMALL_BYTES = 2048

export const deliveryOf = (
  { body, headers, properties, redelivered, trail }: Message,
  maxRetries: number
): Delivery => {
  const small = body.length <= MAX_SMALL_BYTES
  const delivery: Delivery = {
    messageId: properties.messageId,
    correlationId: properties.correlationId,
    type: properties.type,
    contentType: properties.contentType,
    contentEncoding: properties.contentEncoding,
    replyTo: properties.replyTo,
    appId: properties.appId,
    userId: trail.userId,
    priority: properties.priority,
    timestamp: properties.timestamp === undefined ? undefined : dateOf(properties.timestamp),
    headers,
    body: small ? Buffer.from(body) : body,
    exchange: trail.exchange,
    routingKey: trail.routingKey,
    redelivered,
    retryCount: trail.retryCount,
    willRetry: willRetry(trail, maxRetries)
  }
  return small ? delivery : copyOnRead(delivery, body)
}

const copyOnRead = (delivery: Delivery, body: Uint8Array): Delivery => {
  let copy: Uint8Array | undefined
  return Object.defineProperty(delivery, "body", {
    get: () => (copy ??= Buffer.from(body)),
    set: (next: Uint8Array) => {
      copy = next
    }
  })
}
