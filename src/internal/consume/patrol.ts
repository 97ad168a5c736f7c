// The moves that the broker makes by itself fail without a word: a nack into a deleted DLQ, and a retry's way home
// through a deleted binding. A quorum queue then keeps the message out of sight for minutes, and a classic one drops it.
// So the first such move after a quiet second waits for the topology to be declared, and it is declared again each
// second while they go on, and now and then for the retries that wait.
import * as Effect from "effect/Effect"
import type { Topology } from "../../Topology.ts"
import type { Core } from "../connection/core.ts"
import { briefly } from "../runtime/grace.ts"
import type { Runtime } from "../runtime/runtime.ts"

const TRUST_MILLIS = 1000

/** In multiples of the Broker's `depthInterval`. */
const QUIET_ROUND = 4

/** Makes a move, at once or when the topology has been declared. */
export type Patrol = (move: () => void) => void

export const patrol = (
  { consuming, declarer, settings }: Core,
  runtime: Runtime,
  topology: Topology | undefined
): Patrol => {
  if (topology === undefined) return (move) => move()
  let state: "idle" | "declaring" | "trusted" = "idle"
  let held: Array<() => void> = []
  let unchecked = false

  const declare = consuming.current.pipe(
    Effect.flatMap((connection) => declarer.declare(connection, topology)),
    Effect.catch((error) =>
      Effect.sync(() => {
        if (!error.isRetryable)
          runtime.log(Effect.logWarning(`Could not check the retry queues and the DLQ. ${error.message}`))
      })
    ),
    briefly
  )

  const watchOver = Effect.gen(function* () {
    yield* declare
    state = "trusted"
    for (const move of held) move()
    held = []
    yield* Effect.sleep(TRUST_MILLIS)
    while (unchecked) {
      unchecked = false
      yield* declare
      yield* Effect.sleep(TRUST_MILLIS)
    }
    state = "idle"
  })

  if (settings.depthInterval !== Infinity)
    runtime.fork(Effect.forever(Effect.delay(declare, QUIET_ROUND * settings.depthInterval)))

  return (move) => {
    if (state === "trusted") {
      unchecked = true
      return move()
    }
    held.push(move)
    if (state === "declaring") return
    state = "declaring"
    runtime.fork(watchOver)
  }
}
