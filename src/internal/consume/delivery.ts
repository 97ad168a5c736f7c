// A message as users see it. Its bytes are their own, since a retry or a dead letter is made from the message's.
import type { Delivery } from "../../Delivery.ts"
import type { Message } from "../format/message.ts"
import { dateOf } from "../format/table.ts"
import { willRetry } from "./decide.ts"

/** A larger body is copied when it is first read. Few handlers read it, but a getter costs more than a small copy. */
const MAX_SMALL_BYTES = 2048

const held = Symbol("body")

interface Holder {
  readonly [held]: { readonly body: Uint8Array; copy?: Uint8Array }
}

// Shared, because V8 keeps an accessor in its old space: a closure would hold each body until a full collection.
const copyOnRead: PropertyDescriptor = {
  get(this: Holder): Uint8Array {
    return (this[held].copy ??= Buffer.from(this[held].body))
  },
  set(this: Holder, next: Uint8Array): void {
    this[held].copy = next
  }
}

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
  return small
    ? delivery
    : Object.defineProperty(Object.defineProperty(delivery, held, { value: { body } }), "body", copyOnRead)
}
