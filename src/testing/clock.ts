// A TestClock wakes the next sleeper without waiting for the broker, so a retry would be queued after the whole jump
// had passed. This one lets everything come to rest at each stop.
import type * as Clock from "effect/Clock"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import type { TestClock } from "effect/testing/TestClock"

export const isTestClock = (clock: Clock.Clock): clock is TestClock => "adjust" in clock && "stateUnsafe" in clock

/** The time at which the next sleeper wakes. */
export const nextWake = (clock: TestClock): number => clock.stateUnsafe().sleeps[0]?.[0] ?? Infinity

export const stepping = (clock: TestClock, rest: Effect.Effect<void>): TestClock => {
  const alone = Semaphore.makeUnsafe(1).withPermits(1)
  const moveTo = Effect.fnUntraced(function* (target: (now: number) => number, inOneStep: Effect.Effect<void>) {
    yield* rest
    const start = clock.currentTimeMillisUnsafe()
    const end = target(start)
    for (let next; (next = nextWake(clock)) < end;) {
      yield* clock.setTime(next)
      yield* rest
    }
    // A time in milliseconds would lose the nanoseconds of an adjustment.
    yield* clock.currentTimeMillisUnsafe() === start ? inOneStep : clock.setTime(end)
    yield* rest
  }, alone)
  return {
    ...clock,
    adjust: (duration) => moveTo((now) => now + Duration.toMillis(duration), clock.adjust(duration)),
    setTime: (time) => moveTo(() => time, clock.setTime(time))
  }
}
