// Tries a Transient failure again without giving up its slot or its key, so that nothing overtakes it.
import { isArrayNonEmpty } from "effect/Array"
import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Schedule from "effect/Schedule"
import type { Work } from "../consume/decode.ts"
import type { Attempt, Works } from "../consume/handler.ts"
import { cutOff } from "../consume/outcome.ts"
import type { RunningConsumer } from "../consume/pipeline.ts"
import type { Stage } from "../consume/worker.ts"
import { MAX_DELAY_MILLIS } from "../format/delays.ts"
import * as Check from "../options.ts"
import { summarize } from "../telemetry/causes.ts"

const longestAsked = (millis: number, { outcome }: Work<unknown>): number =>
  outcome?._tag === "Transient" ? Math.max(millis, outcome.retryAfter ?? 0) : millis

export const retryInPlace = (schedule: Schedule.Schedule<unknown, unknown>): Stage => {
  if (!Schedule.isSchedule(schedule)) throw Check.invalid("retryInPlace", "expected a Schedule")

  return <A>(next: Attempt<A>, { parts: { report, runtime, settler, watch } }: RunningConsumer): Attempt<A> => {
    // The rest of a batch must not wait for its failures: a lost channel would run it again.
    const letGo = (work: Work<A>): void => {
      if (work.outcome === undefined || work.outcome._tag === "Transient") return
      settler.settle(work.job, work.outcome)
      work.onHandled?.()
      work.onHandled = undefined
    }

    const retry = Effect.fnUntraced(function* (works: Works<A>) {
      const step = yield* Schedule.toStep(schedule)
      while (true) {
        const failed = works.filter(({ job, outcome }) => outcome?._tag === "Transient" && job.stage === "running")
        if (!isArrayNonEmpty(failed)) return
        const [{ job, outcome }] = failed
        if (outcome?._tag !== "Transient") return
        const decision = yield* Effect.exit(step(runtime.clock.currentTimeMillisUnsafe(), Cause.squash(outcome.cause)))
        if (Exit.isFailure(decision)) return
        const asked = Math.min(failed.reduce(longestAsked, 0), MAX_DELAY_MILLIS)
        works.forEach(letGo)
        // From here a drain or a pause hands them back like any that have not started.
        for (const work of failed) [work.job.stage, work.outcome] = [work.job.live ? "taken" : "ended", cutOff]
        if (job.origin.retiring) return
        report.error(outcome.cause)
        report.log(job, Effect.logWarning(`Message ${job.name} is tried again in place: ${summarize(outcome.cause)}`))
        yield* Effect.raceFirst(
          Effect.sleep(Math.max(Duration.toMillis(decision.value[1]), asked)),
          watch.until(() => job.started)
        )
        yield* next(failed)
      }
    })
    return (works) =>
      Effect.flatMapEager(next(works), () =>
        works.some(({ outcome }) => outcome?._tag === "Transient") ? retry(works) : Effect.void
      )
  }
}
