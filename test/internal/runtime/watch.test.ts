import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { Watch } from "../../../src/internal/runtime/watch.ts"

describe("a Watch", () => {
  it("tells a listener once for a burst of changes, after it, and not once it has stopped", async () => {
    const watch = new Watch()
    const told = []
    watch.listen(() => (told.push("first"), stopSecond()))
    const stopSecond = watch.listen(() => told.push("second"))
    watch.changed()
    watch.changed()
    expect(told).toEqual([])
    await Promise.resolve()
    expect(told).toEqual(["first"])
  })

  it.live("gives the first value that is neither false nor undefined, and reads no more", () =>
    Effect.gen(function* () {
      const watch = new Watch()
      const values = [false, undefined, 0, "unread"]
      const waiting = yield* Effect.forkChild(
        watch.until(() => values.shift()),
        { startImmediately: true }
      )
      yield* Effect.replicateEffect(
        Effect.promise(async () => watch.changed()),
        5
      )
      expect([yield* Fiber.join(waiting), values]).toEqual([0, ["unread"]])
    })
  )

  it.live("forgets a fiber that is interrupted", () =>
    Effect.gen(function* () {
      const watch = new Watch()
      let reads = 0
      yield* Fiber.interrupt(
        yield* Effect.forkChild(
          watch.until(() => void reads++),
          { startImmediately: true }
        )
      )
      yield* Effect.promise(async () => watch.changed())
      expect(reads).toBe(1)
    })
  )
})
