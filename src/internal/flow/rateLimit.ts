// Spaces the starts of handlers evenly, so that no window of the given length holds a burst.
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type * as Consumer from "../../Consumer.ts"
import type { Stage } from "../consume/worker.ts"
import { MAX_DELAY_MILLIS } from "../format/delays.ts"
import * as Check from "../options.ts"

/** A timer fires late, and no finer than a millisecond. This much of the lateness is made up for. */
const SLACK_MILLIS = 5

export const rateLimit = (options: Consumer.RateLimitOptions): Stage => {
  const per = Check.millis("rateLimit.per", options.per, 1, MAX_DELAY_MILLIS)
  const interval = per / Check.integer("rateLimit.messages", options.messages, 1)

  return (next, { parts: { runtime } }) => {
    // Each waits for the one before it. With a Semaphore, a slot that has just had its turn would jump the line.
    let last = Latch.makeUnsafe(true)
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
      const before = last
      const own = (last = Latch.makeUnsafe(false))
      return before.await.pipe(
        Effect.andThen(turn),
        Effect.andThen(own.open),
        Effect.flatMap(() => next(works))
      )
    }
  }
}
