// Reads a message in a dead-letter queue: where, when and why it died. The broker writes that in x-death for a nacked
// message, and the library in x-dead-* for one that it copied.
import * as Predicate from "effect/Predicate"
import type { DeadLetter } from "../../DeadLetters.ts"
import type { Delivery } from "../../Delivery.ts"
import type { Headers } from "../../Headers.ts"
import { deliveryOf } from "../consume/delivery.ts"
import { Header, reserved } from "../format/headers.ts"
import { type Message, read, shortText, wholeNumber } from "../format/message.ts"
import * as Table from "../format/table.ts"
import { itemsOf } from "../packing/unpack.ts"
import type { Envelope } from "../transport/transport.ts"

export interface Death {
  readonly queue: string
  readonly reason: string
  /** Milliseconds since 1970. */
  readonly at: number | undefined
  /** Whether the x-dead-* headers describe this death, and not an earlier one. */
  readonly copied: boolean
}

/** The queue that was asked about, and the one that holds its dead letters. */
export interface Source {
  readonly queue: string
  readonly deadLetterQueue: string
}

const RETRY_QUEUE = /_retry_\d+(ms|s|m|h)?$/

const brokersDeath = (headers: Headers, deadLetterQueue: string): Death | undefined => {
  const entries = headers["x-death"]
  for (const entry of Array.isArray(entries) ? entries : []) {
    if (!Predicate.isObject(entry)) continue
    const queue = shortText(entry["queue"])
    const reason = shortText(entry["reason"]) ?? "unknown"
    // The end of a wait in a retry queue is no death, though the broker records it as one.
    if (!queue || queue === deadLetterQueue || (reason === "expired" && RETRY_QUEUE.test(queue))) continue
    const time = entry["time"]
    return { queue, reason, at: time instanceof Date ? time.getTime() : undefined, copied: false }
  }
  return undefined
}

/** The later of the two records. With neither, the message is taken to be from the queue that was asked about. */
export const deathOf = ({ headers }: Message, source: Source): Death => {
  const nacked = brokersDeath(headers, source.deadLetterQueue)
  const queue = shortText(headers[Header.deadQueue])
  if (!queue || queue === source.deadLetterQueue) {
    return nacked ?? { queue: source.queue, reason: "unknown", at: undefined, copied: false }
  }
  const at = wholeNumber(headers[Header.deadAt])
  // The broker's time is cut to the second.
  if (nacked !== undefined && (nacked.at ?? Infinity) + 1000 > (at ?? 0)) return nacked
  return { queue, reason: shortText(headers[Header.deadReason]) ?? "unknown", at, copied: true }
}

/** Headers that are too large or too deep for a handler still say where the message came from. */
export const readDead = (envelope: Envelope, redelivered: boolean, source: Source): Message => {
  const message = read(envelope, redelivered, source.queue)
  if (message.unreadable === undefined) return message
  const marks = Table.filter(envelope.properties.headers ?? Table.empty, (name) => reserved.has(name))
  const { headers, trail } = read({ ...envelope, properties: { headers: marks } }, redelivered, source.queue)
  return { ...message, headers, trail: { ...trail, userId: message.trail.userId ?? trail.userId } }
}

const packed = (message: Message): ReadonlyArray<Delivery> | undefined => {
  try {
    return itemsOf(message)?.map((item) => deliveryOf(item, 0))
  } catch {
    // A pack that cannot be read is shown as the bytes that it is.
    return undefined
  }
}

const MAX_DATE_MILLIS = 8.64e15

export const letterOf = (message: Message, source: Source): DeadLetter => {
  const { headers } = message
  const { at, copied, queue, reason } = deathOf(message, source)
  const dateOf = (millis: number | undefined): Date | undefined =>
    millis === undefined || millis > MAX_DATE_MILLIS ? undefined : new Date(millis)
  // The trail starts afresh for a dead letter, so the counters are read here.
  const retryCount = wholeNumber(headers[Header.retryCount]) ?? 0
  const counted = retryCount + (wholeNumber(headers[Header.requeueCount]) ?? 0) + 1
  const [tag, text] = [headers[Header.errorTag], headers[Header.errorMessage]]
  return {
    ...deliveryOf(message, 0),
    retryCount,
    queue,
    reason,
    deadAt: dateOf(at),
    attempts: (copied ? wholeNumber(headers[Header.attempts]) : undefined) ?? counted,
    firstFailedAt: dateOf(wholeNumber(headers[Header.firstFailedAt])),
    error: copied && typeof tag === "string" ? { tag, message: typeof text === "string" ? text : "" } : undefined,
    items: packed(message)
  }
}

/** Oldest first. One with no time of death comes before the rest. */
export const byDeath = (a: Pick<DeadLetter, "deadAt">, b: Pick<DeadLetter, "deadAt">): number =>
  (a.deadAt?.getTime() ?? 0) - (b.deadAt?.getTime() ?? 0)
