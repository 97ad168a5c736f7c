// What the end of a channel means for the publishes on it that have no confirm. The broker takes them in order, closes
// the channel at the first that it cannot take, and discards the rest, but does not say which one it was.
import type { BrokerError } from "../../BrokerError.ts"

/** `discarded` is known not to have reached a queue, and is not at fault. */
export type Blame = "refused" | "discarded" | "unknown"

/** `sizes` are those of the unconfirmed bodies, oldest first. A channel is `proven` once it has had a confirm. */
export const blame = (error: BrokerError, sizes: ReadonlyArray<number>, proven: boolean): ReadonlyArray<Blame> => {
  const { reason } = error
  if (reason._tag === "ConnectionLost" || reason._tag === "Closed") return sizes.map(() => "unknown")
  const culprit = reason._tag === "MessageTooLarge" ? sizes.indexOf(reason.size) : sizes.length === 1 ? 0 : -1
  if (culprit >= 0) return sizes.map((_, at) => (at < culprit ? "unknown" : at === culprit ? "refused" : "discarded"))
  // A channel serves one exchange, so what is wrong with the exchange is wrong for them all. A topic permission is not.
  const exchange =
    reason._tag === "NotFound" || (reason._tag === "AccessRefused" && !reason.message.includes("to topic"))
  return sizes.map(() => (exchange && !proven ? "refused" : "unknown"))
}
