/** What a handler knows about its message. */
import type { Headers } from "./Headers.ts"

/** The second argument of a handler. */
export interface Delivery {
  /** The same on every attempt. Publishers in other languages may set none. */
  readonly messageId: string | undefined
  readonly correlationId: string | undefined
  readonly type: string | undefined
  readonly contentType: string | undefined
  readonly contentEncoding: string | undefined
  readonly replyTo: string | undefined
  readonly appId: string | undefined
  /** The login that the broker vouched for at the first publish. On a retry it comes from a header, which anyone can set. */
  readonly userId: string | undefined
  readonly priority: number | undefined
  /** When the message was first published, to the second. */
  readonly timestamp: Date | undefined
  /**
   * The application's headers, safe to pass on to another publish. The broker's and the library's own, such as
   * `x-death`, can be read by name and are not enumerable.
   */
  readonly headers: Headers
  /** A copy of the body before decoding. Changing it does not change a retry or a dead letter. */
  readonly body: Uint8Array
  /** The exchange of the first publish, on every attempt. */
  readonly exchange: string
  /** The routing key of the first publish, on every attempt. */
  readonly routingKey: string
  /** The broker has handed this attempt out before, so a handler may have run for it. */
  readonly redelivered: boolean
  /** Retries spent: 0 on the first attempt. */
  readonly retryCount: number
  /** Whether a `Transient` failure now leads to a retry. It is false on the last attempt. */
  readonly willRetry: boolean
}
