// Spaces the starts of handlers evenly, so that no window of the given length holds a burst.
import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import type * as Consumer from "../../Consumer.ts"
import type { Stage } from "../consume/worker.ts"
import * as Check from "../options.ts"

/** A timer fires late, and no finer than a millisecond. This much of the lateness is made up for. */
const SLACK_MILLIS = 5

export const rateLimit = (options: Consumer.RateLimitOptions): Stage => {
  const interval =
    Check.millis("rateLimit.per", options.per, 1) / Check.integer("rateLimit.messages", options.messages, 1)

  return (next, { parts: { runtime } }) => {
    const line = Semaphore.makeUnsafe(1)
    let due = -Infinity

    return (works) => {
      const waiting = (): number => works.filter(({ job }) => !job.started).length
      const turn: Effect.Effect<void> = Effect.suspend(() => {
        const now = runtime.now()
        if (waiting() === 0) return Effect.void
        if (due - now > 0.001) return Effect.andThen(Effect.sleep(due - now), turn)
        due = (now - due <= SLACK_MILLIS ? due : now) + interval * waiting()
        return Effect.void
      })
      return Effect.flatMap(line.withPermit(turn), () => next(works))
    }
  }
}
