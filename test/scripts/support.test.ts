import { expect, it } from "@effect/vitest"
import { Cause, Effect } from "effect"
import { captureLogs, eventuallyEqual } from "../support/index.ts"

it.live("a wait that times out says what it expected and what it last saw", () =>
  Effect.gen(function* () {
    const exit = yield* Effect.exit(eventuallyEqual(() => ({ ready: 1 }), { ready: 2 }, { timeout: 50 }))
    expect(String(exit)).toContain("for { ready: 2 }\nLast value: { ready: 1 }")
  })
)

it.effect("captured logs hold every level, with the cause and the annotations", () =>
  Effect.gen(function* () {
    const logs = captureLogs()
    yield* Effect.logDebug("detail").pipe(
      Effect.andThen(Effect.logError("failed", Cause.die(new Error("boom")))),
      Effect.annotateLogs({ queue: "jobs" }),
      Effect.provide(logs.layer)
    )
    expect(logs.at("DEBUG")).toEqual(["detail queue jobs"])
    expect(logs.at("ERROR")).toEqual([expect.stringMatching(/^failed Error: boom.*queue jobs$/s)])
  })
)
