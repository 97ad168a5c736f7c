import { describe, expect, it } from "@effect/vitest"
import { Arbitrary, Effect } from "effect"
import { TestClock } from "effect/testing"
import { briefly } from "../../../src/internal/runtime/grace.ts"
import { disarm, Runtime } from "../../../src/internal/runtime/runtime.ts"
import { among, listOf, whole } from "../../support/property.ts"

const step = Arbitrary.all({ which: whole(0, 3), length: among(5, 5, 12, Infinity, "disarm"), pause: whole(0, 8) })

describe("deadlines", () => {
  it.effect.prop(
    "expire once, on time, unless they are disarmed or armed anew",
    { steps: listOf(step, 12) },
    Effect.fnUntraced(function* ({ steps }) {
      const runtime = new Runtime(yield* Effect.context(), yield* Effect.scope)
      const [expired, expected] = [[], []]
      const due = new Map()
      const timers = [0, 1, 2, 3].map((which) => ({ expire: () => expired.push(`${which} at ${runtime.now()}`) }))
      for (const { length, pause, which } of [...steps, { which: 0, length: "disarm", pause: 20 }]) {
        if (length === "disarm") disarm(timers[which])
        else runtime.arm(timers[which], length)
        due.set(which, length === "disarm" ? Infinity : runtime.now() + length)
        yield* TestClock.adjust(pause)
        for (const [one, at] of due) if (at <= runtime.now() && due.delete(one)) expected.push(`${one} at ${at}`)
      }
      expect(expired.toSorted()).toEqual(expected.toSorted())
    }),
    { arbitrary: { seed: "deadlines", runs: 100 } }
  )

  it.effect("of shutdown pass in real time, and where nothing can be interrupted", () =>
    Effect.gen(function* () {
      let gaveUp = false
      const step = Effect.onInterrupt(Effect.never, () => Effect.sync(() => (gaveUp = true)))
      yield* Effect.uninterruptible(briefly(step, 5))
      expect(gaveUp).toBe(true)
    })
  )
})
