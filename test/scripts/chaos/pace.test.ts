import { expect, it } from "@effect/vitest"
import { Arbitrary, Effect } from "effect"
import { existsSync } from "node:fs"
import { startBrake } from "../../../scripts/chaos/brake.ts"
import { Progress } from "../../../scripts/chaos/progress.ts"
import { tempDirectory } from "../../support/index.ts"
import { among, listOf, property, whole } from "../../support/property.ts"

const queues = ["plain", "throttled"]
const event = Arbitrary.all({
  actor: among("one", "two"),
  queue: among(...queues),
  result: among("confirmed", "succeeded", "transient"),
  sentAt: whole(0, 10_000)
})

property("the lag is the worst queue's, whichever worker got furthest", { events: listOf(event, 30) }, ({ events }) => {
  const progress = new Progress()
  for (const { actor, queue, ...message } of events) {
    const _tag = message.result === "confirmed" ? "Confirmed" : "Ended"
    progress.add(actor, { _tag, queue, at: 0, messages: [message], attempts: [message] })
  }
  const newest = (queue, result) =>
    Math.max(...events.filter((one) => one.queue === queue && one.result === result).map(({ sentAt }) => sentAt))
  const lags = queues.map((queue) => newest(queue, "confirmed") - newest(queue, "succeeded"))
  expect(progress.lag).toBe(Math.max(0, ...lags.filter(Number.isFinite)))
})

it.live("the brake is on only while the workers are behind, and says that it was", () =>
  Effect.gen(function* () {
    let lag = 10_000
    const brake = startBrake(yield* tempDirectory, () => lag)
    yield* Effect.addFinalizer(() => Effect.sync(brake.stop))
    const becomes = (on) =>
      Effect.promise(() => expect.poll(() => existsSync(brake.path), { timeout: 20_000 }).toBe(on))

    expect(brake.seconds()).toBe(0)
    yield* becomes(true)
    lag = 100
    yield* becomes(false)
    expect(brake.seconds()).toBeGreaterThan(0)
  })
)
