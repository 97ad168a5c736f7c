import { Duration, Effect, Exit } from "effect"
import { setTimeout as sleep } from "node:timers/promises"
import { inspect, isDeepStrictEqual } from "node:util"

type Probe<A, E, R> = Effect.Effect<A, E, R> | (() => A)

export interface WaitOptions {
  /** 15 seconds by default. */
  readonly timeout?: Duration.Input
  /** What is awaited, for the failure message. By default, the source of the condition. */
  readonly description?: string
}

const show = (value: unknown): string => inspect(value, { depth: 5, maxArrayLength: 30 })

/**
 * Polls until a value is truthy, or passes `until`, and gives it. A probe that fails is tried again. On a timeout the
 * test dies at the caller's line, with the condition and the last value. Time is real, even under a TestClock.
 */
export const eventually = <A, E = never, R = never>(
  probe: Probe<A, E, R>,
  until?: (value: A) => unknown,
  options: WaitOptions = {}
): Effect.Effect<A, never, R> => {
  const failure = new Error()
  const timeout = Duration.toMillis(options.timeout ?? "15 seconds")
  const read: Effect.Effect<A, E, R> = Effect.isEffect(probe) ? probe : Effect.sync(probe)
  return Effect.gen(function* () {
    const deadline = Date.now() + timeout
    while (true) {
      const last = yield* Effect.exit(read)
      if (Exit.isSuccess(last) && (until ?? Boolean)(last.value)) return last.value
      if (Date.now() >= deadline) {
        const awaited = options.description ?? until ?? (Effect.isEffect(probe) ? "a truthy value" : probe)
        const seen = Exit.isSuccess(last) ? `Last value: ${show(last.value)}` : `Last failure: ${last.cause}`
        failure.message = `Waited ${timeout} ms for ${awaited}\n${seen}`
        return yield* Effect.die(failure)
      }
      yield* Effect.promise(() => sleep(20))
    }
  })
}

/** Polls until a value deeply equals the expected one. */
export const eventuallyEqual = <A, E = never, R = never>(
  probe: Probe<A, E, R>,
  expected: NoInfer<A>,
  options?: WaitOptions
): Effect.Effect<A, never, R> =>
  eventually(probe, (value) => isDeepStrictEqual(value, expected), { description: show(expected), ...options })
