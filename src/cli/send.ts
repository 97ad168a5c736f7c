// Sends what a file holds, with confirms pipelined, and says how far it came whichever way it ends.
import * as Effect from "effect/Effect"
import { coreOf } from "../internal/connection/core.ts"
import { Courier, type Parcel } from "../internal/deadLetters/courier.ts"
import { Watch } from "../internal/runtime/watch.ts"
import { describe } from "../internal/telemetry/causes.ts"
import { atLine, forEachValue, type Value } from "./input.ts"
import { counted, note, Problem } from "./output.ts"

const MAX_PENDING = 1000
const MAX_PENDING_BYTES = 32 * 1024 * 1024

export interface Item extends Omit<Parcel, "done"> {
  readonly size: number
}

/** Gives the number sent. `itemsOf` throws for a value that it cannot use. */
export const sendFile = Effect.fnUntraced(function* (file: string, itemsOf: (value: Value) => ReadonlyArray<Item>) {
  const watch = new Watch()
  const courier = new Courier((yield* coreOf).outbound, watch)
  let [sent, failed, bytes] = [0, 0, 0]
  let refusal: Problem | undefined

  const hasRoom = (): boolean => courier.pending < MAX_PENDING && bytes < MAX_PENDING_BYTES
  const send = Effect.fnUntraced(function* (value: Value) {
    const items = yield* Effect.try({
      try: () => itemsOf(value),
      catch: (error) => atLine(value.line, describe(error).message)
    })
    for (const item of items) {
      if (!hasRoom()) yield* watch.until(hasRoom)
      if (refusal !== undefined) return yield* refusal
      bytes += item.size
      courier.send({
        ...item,
        done: (reason) => {
          bytes -= item.size
          if (reason === undefined) return void sent++
          failed++
          refusal ??= atLine(value.line, reason.message)
        }
      })
    }
  })

  const tally = (): string => `Sent ${counted(sent, "message")}`
  const result = yield* Effect.result(forEachValue(file, send)).pipe(
    Effect.tap(() => watch.until(() => courier.pending === 0)),
    Effect.onInterrupt(() => Effect.flatMap(courier.close, () => note(`Stopped. ${tally()}`)))
  )
  const problem = refusal ?? (result._tag === "Failure" ? result.failure : undefined)
  if (problem === undefined) return sent
  // Those behind a message that the broker refuses are on their way by then.
  const extent = failed === 0 ? "before it" : `in all, and ${failed} failed`
  return yield* new Problem({ message: `${problem.message}. ${tally()} ${extent}` })
})
