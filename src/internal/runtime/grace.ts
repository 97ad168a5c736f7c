import * as Effect from "effect/Effect"

/** How long shutdown waits for each answer from a broker that may be gone. */
export const GOODBYE_MILLIS: number = 1000

/** Sleeps in real time. Sockets and shutdown do not stop for a test's Clock. */
export const realSleep: (millis: number, label?: object) => Effect.Effect<void> = (millis, label = realSleep) =>
  Effect.callback<void>(
    (resume) => {
      const timer = setTimeout(() => resume(Effect.void), millis)
      return Effect.sync(() => clearTimeout(timer))
    },
    { blockedOn: label }
  )

/** Waits for a step of shutdown, but no longer than `millis`. Works in a finalizer, too. */
export const briefly = (step: Effect.Effect<unknown>, millis: number = GOODBYE_MILLIS): Effect.Effect<void> =>
  Effect.raceFirst(Effect.interruptible(Effect.asVoid(step)), Effect.interruptible(realSleep(millis, briefly)))
