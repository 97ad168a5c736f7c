// Pauses a consumer whose handlers keep failing with Transient, so that an outage spends nobody's retries.
import * as Effect from "effect/Effect"
import type * as Consumer from "../../Consumer.ts"
import { excused, type Outcome } from "../consume/outcome.ts"
import type { Stage } from "../consume/worker.ts"
import { MAX_DELAY_MILLIS } from "../format/delays.ts"
import * as Check from "../options.ts"
import { summarize } from "../telemetry/causes.ts"

export const breaker = (options: Consumer.BreakerOptions): Stage => {
  const threshold = Check.integer("breaker.failures", options.failures, 1)
  const cooldown = Check.millis("breaker.cooldown", options.cooldown, 1, MAX_DELAY_MILLIS)

  return (next, { parts: { queue, report, runtime }, valve }) => {
    let failures = 0
    const isClosed = (): boolean => valve.breaker === "closed"

    const open = (failure: Extract<Outcome, { _tag: "Transient" }>): void => {
      const why = valve.breaker === "probing" ? "its probe failed" : `${failures} failures in a row`
      const line = `The breaker pauses the consumer of "${queue.name}" for ${cooldown} ms after ${why}: ${summarize(failure.cause)}`
      runtime.log(Effect.logWarning(line))
      valve.setBreaker("open")
      runtime.fork(Effect.map(Effect.sleep(cooldown), () => valve.setBreaker("probing")))
    }

    const close = (): void => {
      runtime.log(Effect.logInfo(`The breaker resumes the consumer of "${queue.name}": its probe succeeded`))
      valve.setBreaker("closed")
    }

    return (works) => {
      // A handler that started before the breaker opened is no probe, however late it ends.
      const probe = valve.breaker === "probing"
      return Effect.mapEager(next(works), () => {
        const outcomes = works.map(({ outcome }) => outcome)
        const failure = outcomes.find((outcome) => outcome?._tag === "Transient")
        // The failure that opens the breaker counts, or at a threshold of 1 a bad message would never use up its retries.
        const counts = isClosed()
        const decisive = valve.breaker === (probe ? "probing" : "closed")
        if (outcomes.some((outcome) => outcome?._tag === "Succeeded")) {
          failures = 0
          if (probe && decisive) close()
        } else if (failure !== undefined) {
          report.error(failure.cause)
          if (decisive && (probe || ++failures >= threshold)) open(failure)
        }
        if (counts || isClosed()) return
        for (const work of works) if (work.outcome?._tag === "Transient") work.outcome = excused
      })
    }
  }
}
