/** Failures of connecting, declaring and consuming. */
import * as Data from "effect/Data"

interface Fields {
  readonly message: string
  readonly cause?: unknown
}

/** No host accepted a connection in time. */
export class Unreachable extends Data.TaggedError("Unreachable")<Fields> {}

/** The broker refused the user name or the password. */
export class AuthenticationFailed extends Data.TaggedError("AuthenticationFailed")<Fields> {}

/** The `credentials` Effect failed. */
export class CredentialsUnavailable extends Data.TaggedError("CredentialsUnavailable")<Fields> {}

/** The virtual host does not exist, or the user may not enter it. */
export class VhostRefused extends Data.TaggedError("VhostRefused")<Fields> {}

/** The TLS handshake failed, as it does for an untrusted certificate. */
export class TlsFailed extends Data.TaggedError("TlsFailed")<Fields> {}

/** A connection, channel or subscription ended while it was in use. */
export class ConnectionLost extends Data.TaggedError("ConnectionLost")<Fields> {}

/** The reconnect schedule ended, or reconnecting is switched off. The Broker stays down. */
export class GaveUp extends Data.TaggedError("GaveUp")<Fields> {}

/** The Broker's scope has closed. */
export class Closed extends Data.TaggedError("Closed")<Fields> {}

/** A queue or an exchange exists with other settings than its definition gives. */
export class Conflict extends Data.TaggedError("Conflict")<
  Fields & { readonly resource: string; readonly argument: string }
> {}

/** The user lacks a permission on a queue or an exchange. */
export class AccessRefused extends Data.TaggedError("AccessRefused")<Fields> {}

/** A queue or an exchange does not exist. */
export class NotFound extends Data.TaggedError("NotFound")<Fields> {}

/** The broker closed a channel over a message that is larger than its `max_message_size`. */
export class MessageTooLarge extends Data.TaggedError("MessageTooLarge")<Fields & { readonly size: number }> {}

/** The broker refused an operation for a reason that has no tag of its own. */
export class OperationRefused extends Data.TaggedError("OperationRefused")<Fields> {}

/** An option is impossible. Plain functions, such as `WorkQueue.make`, throw this; in an Effect it is a `reason`. */
export class InvalidOption extends Data.TaggedError("InvalidOption")<Fields & { readonly field: string }> {}

/** Why a `BrokerError` happened. */
export type Reason =
  | Unreachable
  | AuthenticationFailed
  | CredentialsUnavailable
  | VhostRefused
  | TlsFailed
  | ConnectionLost
  | GaveUp
  | Closed
  | Conflict
  | AccessRefused
  | NotFound
  | MessageTooLarge
  | OperationRefused
  | InvalidOption

const retryable: ReadonlySet<Reason["_tag"]> = new Set(["Unreachable", "CredentialsUnavailable", "ConnectionLost"])

/** A failure of the Broker, of a declaration or of a consumer. Match on `reason` with `Effect.catchReason`. */
export class BrokerError extends Data.TaggedError("BrokerError")<{ readonly reason: Reason }> {
  override readonly cause: unknown = this.reason.cause

  override get message(): string {
    return this.reason.message
  }

  /** Whether the same call can succeed later with nothing changed. */
  get isRetryable(): boolean {
    return retryable.has(this.reason._tag)
  }
}
