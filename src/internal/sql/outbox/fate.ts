// What becomes of a row that the broker did not confirm.
import type { Reason } from "../../../PublishError.ts"
import { backoff } from "../../runtime/backoff.ts"

export type Fate =
  /** Nothing is wrong with the row. It keeps its place, and its destination rests. */
  | { readonly _tag: "kept" }
  /** It may block others of its destination that would get through, so it waits behind them. */
  | { readonly _tag: "postponed"; readonly wait: number }
  | { readonly _tag: "set_aside" }

const kept: Fate = { _tag: "kept" }
const setAside: Fate = { _tag: "set_aside" }

const MAX_WAIT_MILLIS = 300_000

/** Faults of the broker's set-up, which a deployment in progress may be about to mend. */
const misconfigured: ReadonlySet<string> = new Set(["Conflict", "AccessRefused", "NotFound", "OperationRefused"])

export interface Circumstances {
  readonly toQueue: boolean
  /** With this one. */
  readonly attempts: number
  readonly maxAttempts: number
  /** And not blocked. */
  readonly connected: boolean
}

export const fateOf = (reason: Reason, { attempts, connected, maxAttempts, toQueue }: Circumstances): Fate => {
  if (reason._tag === "Unencodable" || reason._tag === "Unroutable") return setAside
  if (!connected) return kept
  const postponed: Fate = { _tag: "postponed", wait: backoff(attempts, 1000, MAX_WAIT_MILLIS) }
  const cause = reason.cause?.reason._tag
  // A queue that is full or down fails all its rows alike. An exchange's other rows may be for other queues.
  if (cause === undefined) return toQueue || reason._tag === "NotSent" ? kept : postponed
  // Where another row closed the channel, the smaller batches that follow find out which.
  if (reason._tag === "OutcomeUnknown") return kept
  if (cause === "MessageTooLarge") return setAside
  if (!misconfigured.has(cause)) return kept
  return attempts < maxAttempts ? postponed : setAside
}
