// The one table that decides what becomes of a message.
import * as Cause from "effect/Cause"
import type { DeadReason } from "../format/copy.ts"
import type { Outcome } from "./outcome.ts"

export const MAX_REQUEUES: number = 3

export type Decision =
  | { readonly _tag: "Ack" }
  /** By confirmed copy to a retry queue: the ladder's, or the one for `after` milliseconds. */
  | { readonly _tag: "Retry"; readonly after: number | undefined; readonly cause: Cause.Cause<unknown> }
  /** By confirmed copy to the back of its own queue. Only the handler's own `Requeue` is counted. */
  | { readonly _tag: "Requeue"; readonly counted: boolean }
  /** Back to the queue as it came, with no retry spent. */
  | { readonly _tag: "HandBack" }
  | { readonly _tag: "DeadLetter"; readonly reason: DeadReason; readonly cause: Cause.Cause<unknown> }

export interface Counts {
  readonly retryCount: number
  readonly requeueCount: number
}

const ack: Decision = { _tag: "Ack" }
const handBack: Decision = { _tag: "HandBack" }

const deadReasons = { Permanent: "permanent", Malformed: "malformed", Crashed: "crashed" } as const

export const decide = (outcome: Outcome, counts: Counts, maxRetries: number, stopping: boolean): Decision => {
  switch (outcome._tag) {
    case "Succeeded":
      return ack
    case "Permanent":
    case "Malformed":
    case "Crashed":
      return { _tag: "DeadLetter", reason: deadReasons[outcome._tag], cause: outcome.cause }
    case "CutOff":
      return handBack
    case "Excused":
      return stopping ? handBack : { _tag: "Requeue", counted: false }
    case "Requeue":
    case "Transient": {
      const { cause } = outcome
      if (stopping) return handBack
      if (outcome._tag === "Requeue" && counts.requeueCount < MAX_REQUEUES) return { _tag: "Requeue", counted: true }
      if (counts.retryCount >= maxRetries) return { _tag: "DeadLetter", reason: "exhausted", cause }
      return { _tag: "Retry", after: outcome._tag === "Transient" ? outcome.retryAfter : undefined, cause }
    }
  }
}

const anyTransient: Outcome = { _tag: "Transient", cause: Cause.empty, defect: false }

export const willRetry = (counts: Counts, maxRetries: number): boolean =>
  decide(anyTransient, counts, maxRetries, false)._tag === "Retry"
