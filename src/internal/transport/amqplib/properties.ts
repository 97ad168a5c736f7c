// AMQP's basic properties: sixteen flag bits, then the fields that are present, in this order.
import { readShortString, writeShortString } from "../../format/shortString.ts"

import type { Properties, TextProperty } from "../transport.ts"
import { readUInt64, writeUInt64 } from "./frames.ts"

const Flag = {
  contentType: 1 << 15,
  contentEncoding: 1 << 14,
  headers: 1 << 13,
  deliveryMode: 1 << 12,
  priority: 1 << 11,
  correlationId: 1 << 10,
  replyTo: 1 << 9,
  expiration: 1 << 8,
  messageId: 1 << 7,
  timestamp: 1 << 6,
  type: 1 << 5,
  userId: 1 << 4,
  appId: 1 << 3
} as const

/** The most that encoded properties take beside their headers. */
export const MAX_SIZE_WITHOUT_HEADERS: number = 2 + 9 * 256 + 4 + 1 + 1 + 8

/** Returns the end of what it wrote. */
export const encode = (target: Buffer, start: number, properties: Properties): number => {
  let flags = 0
  let at = start + 2
  const text = (name: TextProperty, flag: number, value: string | undefined): void => {
    if (value === undefined) return
    flags |= flag
    const bytes = properties.undecoded?.get(name)
    if (bytes === undefined) at = writeShortString(target, at, value)
    else at = target.writeUInt8(bytes.length, at) + bytes.copy(target, at + 1)
  }
  const octet = (flag: number, value: number | undefined): void => {
    if (value === undefined) return
    flags |= flag
    target[at++] = value
  }
  text("contentType", Flag.contentType, properties.contentType)
  text("contentEncoding", Flag.contentEncoding, properties.contentEncoding)
  if (properties.headers !== undefined) {
    flags |= Flag.headers
    target.set(properties.headers, target.writeUInt32BE(properties.headers.length, at))
    at += 4 + properties.headers.length
  }
  octet(Flag.deliveryMode, properties.deliveryMode)
  octet(Flag.priority, properties.priority)
  text("correlationId", Flag.correlationId, properties.correlationId)
  text("replyTo", Flag.replyTo, properties.replyTo)
  text("expiration", Flag.expiration, properties.expiration)
  text("messageId", Flag.messageId, properties.messageId)
  if (properties.timestamp !== undefined) {
    flags |= Flag.timestamp
    const { timestamp } = properties
    at = typeof timestamp === "number" ? writeUInt64(target, timestamp, at) : target.writeBigUInt64BE(timestamp, at)
  }
  text("type", Flag.type, properties.type)
  text("userId", Flag.userId, properties.userId)
  text("appId", Flag.appId, properties.appId)
  target.writeUInt16BE(flags, start)
  return at
}

const readTimestamp = (bytes: Buffer, at: number): number | bigint => {
  const seconds = readUInt64(bytes, at)
  return Number.isSafeInteger(seconds) ? seconds : bytes.readBigUInt64BE(at)
}

export const decode = (bytes: Buffer, start: number): Properties => {
  const flags = bytes.readUInt16BE(start)
  let at = start + 2
  let undecoded: Map<TextProperty, Buffer> | undefined
  const advance = (size: number): number => (at += size) - size
  const text = (name: TextProperty, flag: number, likely = ""): string | undefined => {
    if ((flags & flag) === 0) return undefined
    const from = advance(1 + bytes.readUInt8(at)) + 1
    const value = readShortString(bytes, from - 1, likely)
    if (value.includes("\uFFFD")) (undecoded ??= new Map()).set(name, bytes.subarray(from, at))
    return value
  }
  return {
    contentType: text("contentType", Flag.contentType, "application/json"),
    contentEncoding: text("contentEncoding", Flag.contentEncoding),
    headers: flags & Flag.headers ? bytes.subarray(advance(4 + bytes.readUInt32BE(at)) + 4, at) : undefined,
    deliveryMode: flags & Flag.deliveryMode ? bytes[at++] : undefined,
    priority: flags & Flag.priority ? bytes[at++] : undefined,
    correlationId: text("correlationId", Flag.correlationId),
    replyTo: text("replyTo", Flag.replyTo),
    expiration: text("expiration", Flag.expiration),
    messageId: text("messageId", Flag.messageId),
    timestamp: flags & Flag.timestamp ? readTimestamp(bytes, advance(8)) : undefined,
    type: text("type", Flag.type),
    userId: text("userId", Flag.userId),
    appId: text("appId", Flag.appId),
    undecoded
  }
}
