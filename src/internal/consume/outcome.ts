// How an attempt at a message ended.
import * as Cause from "effect/Cause"
import { type Failure, isFailure } from "../../Failure.ts"
import { toMillis } from "../options.ts"

export type Outcome =
  | { readonly _tag: "Succeeded" }
  /** `retryAfter` is in milliseconds. A `defect` is a failure that nobody classified. */
  | {
      readonly _tag: "Transient"
      readonly cause: Cause.Cause<unknown>
      readonly defect: boolean
      readonly retryAfter?: number | undefined
    }
  | { readonly _tag: "Permanent" | "Requeue" | "Malformed" | "Crashed"; readonly cause: Cause.Cause<unknown> }
  /** It failed while the breaker was open, which is not the message's fault. */
  | { readonly _tag: "Excused" }
  /** It was stopped, or never started, because the consumer is stopping or pausing. */
  | { readonly _tag: "CutOff" }

export const succeeded: Outcome = { _tag: "Succeeded" }
export const excused: Outcome = { _tag: "Excused" }
export const cutOff: Outcome = { _tag: "CutOff" }

export const ofFailure = (failure: Failure, cause: Cause.Cause<unknown> = Cause.fail(failure)): Outcome => {
  if (failure._tag !== "Transient") return { _tag: failure._tag, cause }
  // One that is not a duration, such as NaN from a missing Retry-After header, leaves the choice to the ladder.
  const millis = failure.retryAfter === undefined ? NaN : toMillis(failure.retryAfter)
  return { _tag: "Transient", cause, defect: false, retryAfter: Number.isNaN(millis) ? undefined : millis }
}

export const timedOut = (what: string, millis: number): Outcome => ({
  _tag: "Transient",
  cause: Cause.fail(new Cause.TimeoutError(`${what} took longer than its timeout of ${millis} ms`)),
  defect: true
})

const gentleness: Readonly<Record<Failure["_tag"], number>> = { Transient: 2, Requeue: 1, Permanent: 0 }

/** Where concurrent parts of a handler failed differently, the reading that gives the message most chances wins. */
export const ofCause = (cause: Cause.Cause<unknown>): Outcome => {
  let chosen: Failure | undefined
  for (const reason of cause.reasons) {
    if (reason._tag === "Interrupt") continue
    if (reason._tag === "Die" || !isFailure(reason.error)) return { _tag: "Transient", cause, defect: true }
    if (chosen === undefined || gentleness[reason.error._tag] > gentleness[chosen._tag]) chosen = reason.error
  }
  return chosen === undefined ? { _tag: "Transient", cause, defect: true } : ofFailure(chosen, cause)
}
