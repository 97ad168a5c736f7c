// Dead-letters by nack. A nack does not reveal a deleted DLQ: the broker keeps the message, out of sight, and moves it
// only minutes after the DLQ is back. So the first nack after a quiet second waits for the topology to be declared,
// and it is declared again each second while nacks go on.
import * as Effect from "effect/Effect"
import type { Topology } from "../../Topology.ts"
import type { Core } from "../connection/core.ts"
import { briefly } from "../runtime/grace.ts"
import type { Runtime } from "../runtime/runtime.ts"
import type { Job } from "./job.ts"

const TRUST_MILLIS = 1000

export const rejecter = (
  { consuming, declarer }: Core,
  runtime: Runtime,
  topology: Topology | undefined
): ((job: Job) => void) => {
  if (topology === undefined) return (job) => job.end("reject")
  let state: "idle" | "declaring" | "trusted" = "idle"
  let held: Array<Job> = []
  let unchecked = false

  const declare = consuming.current.pipe(
    Effect.flatMap((connection) => declarer.declare(connection, topology)),
    Effect.catch((error) =>
      Effect.sync(() => {
        if (!error.isRetryable)
          runtime.log(Effect.logWarning(`Could not check the dead-letter queue. ${error.message}`))
      })
    ),
    briefly
  )

  const watchOver = Effect.gen(function* () {
    yield* declare
    state = "trusted"
    for (const job of held) job.end("reject")
    held = []
    yield* Effect.sleep(TRUST_MILLIS)
    while (unchecked) {
      unchecked = false
      yield* declare
      yield* Effect.sleep(TRUST_MILLIS)
    }
    state = "idle"
  })

  return (job) => {
    if (state === "trusted") {
      unchecked = true
      return job.end("reject")
    }
    held.push(job)
    if (state === "declaring") return
    state = "declaring"
    runtime.fork(watchOver)
  }
}
