// The moves that the broker makes by itself fail without a word: a nack into a deleted DLQ, and a retry's way home
// through a deleted binding. A quorum queue then keeps the message out of sight for minutes, and a classic one drops it.
// So such a move waits for the topology to be declared. In a steady stream of them that would cost too much: there it
// is declared each second beside them. It is also declared now and then for the retries that wait.
import * as Effect from "effect/Effect"
import type { Topology } from "../../Topology.ts"
import type { Core } from "../connection/core.ts"
import { briefly } from "../runtime/grace.ts"
import type { Runtime } from "../runtime/runtime.ts"

const ROUND_MILLIS = 1000

/** How often moves wait, with no quiet round in between, before they count as a steady stream. */
const MAX_WAITS = 5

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
  const held: Array<() => void> = []
  let waits = 0
  let moved = false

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

  const release = Effect.map(declare, () => {
    for (const move of held.splice(0)) move()
  })

  const watchOver = Effect.gen(function* () {
    while (moved) {
      moved = false
      if (waits === MAX_WAITS) yield* declare
      yield* Effect.sleep(ROUND_MILLIS)
    }
    waits = 0
  })

  if (settings.depthInterval !== Infinity)
    runtime.fork(Effect.forever(Effect.delay(declare, QUIET_ROUND * settings.depthInterval)))

  return (move) => {
    moved = true
    if (held.length > 0) return void held.push(move)
    if (waits === MAX_WAITS) return move()
    held.push(move)
    if (waits++ === 0) runtime.fork(watchOver)
    runtime.fork(release)
  }
}
