/** Failures of publishing. */
import * as Data from "effect/Data"
import type { BrokerError } from "./BrokerError.ts"

/** The message never left this process, and never will. Publishing it again makes no duplicate. */
export class NotSent extends Data.TaggedError("NotSent")<{
  readonly message: string
  readonly cause?: BrokerError | undefined
}> {
  get isRetryable(): boolean {
    return this.cause?.isRetryable ?? true
  }
}

/** The body, a header or an option cannot be put in a message, or is over a limit. Nothing was sent. */
export class Unencodable extends Data.TaggedError("Unencodable")<{
  readonly message: string
  readonly cause?: unknown
}> {
  readonly isRetryable: boolean = false
}

/** The broker has no queue bound for the message, and returned it. */
export class Unroutable extends Data.TaggedError("Unroutable")<{ readonly message: string }> {
  readonly isRetryable: boolean = false
}

/** The broker refused the message. With no `cause` it was a nack, as from a full queue, which is worth retrying. */
export class Refused extends Data.TaggedError("Refused")<{
  readonly message: string
  readonly cause?: BrokerError | undefined
}> {
  get isRetryable(): boolean {
    return this.cause === undefined
  }
}

/** The message was sent and no confirm came. Publishing it again is safe from loss, and may make a duplicate. */
export class OutcomeUnknown extends Data.TaggedError("OutcomeUnknown")<{
  readonly message: string
  readonly cause?: BrokerError | undefined
}> {
  readonly isRetryable: boolean = true
}

/** Why a publish failed. */
export type Reason = NotSent | Unencodable | Unroutable | Refused | OutcomeUnknown

/** How far `publishAll` or the Sink came. Every item before `attempted` is confirmed or is in `failed`. */
export interface Progress {
  readonly attempted: number
  readonly confirmed: number
  readonly failed: ReadonlyArray<{ readonly index: number; readonly reason: Reason }>
}

/** A failed publish. Match on `reason` with `Effect.catchReason`. */
export class PublishError extends Data.TaggedError("PublishError")<{
  readonly reason: Reason
  /** The name of the queue or the exchange. */
  readonly destination: string
  /** Set by `publishAll` and the Sink, whose `reason` is that of the first item that failed. */
  readonly progress?: Progress | undefined
}> {
  override readonly cause: unknown = this.reason.cause

  override get message(): string {
    const count = this.progress && ` (${this.progress.confirmed} of ${this.progress.attempted} confirmed)`
    return `Publishing to "${this.destination}" failed${count ?? ""}: ${this.reason.message}`
  }

  /** Whether publishing again can succeed with nothing changed. */
  get isRetryable(): boolean {
    return this.reason.isRetryable
  }
}
