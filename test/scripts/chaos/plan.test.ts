import { describe, expect, it } from "@effect/vitest"
import { Effect, Schema } from "effect"
import { appendFileSync } from "node:fs"
import { join } from "node:path"
import { journalReader, journalWriter } from "../../../scripts/chaos/ledger.ts"
import { parseOptions } from "../../../scripts/chaos/options.ts"
import { faultKinds, schedule } from "../../../scripts/chaos/schedule.ts"
import { queueNames, scripts } from "../../../scripts/chaos/workload.ts"
import { tempDirectory } from "../../support/index.ts"

describe("the plan of a chaos run", () => {
  it.prop(
    "has every kind of fault at least three times in the full run, and once in the short one",
    [Schema.Int.check(Schema.isBetween({ minimum: 1, maximum: 2 ** 31 - 1 }))],
    ([seed]) => {
      const [full, short] = [[], ["--short"]].map((args) => schedule(seed, parseOptions(args).faults))
      expect(full).toHaveLength(100)
      for (const kind of faultKinds) {
        expect(full.filter((fault) => fault.kind === kind).length).toBeGreaterThanOrEqual(3)
        expect(short.map((fault) => fault.kind)).toContain(kind)
      }
    },
    { arbitrary: { seed: 1, runs: 20 } }
  )

  it("is the same for one seed, and another for the next", () => {
    const plan = (seed) => [schedule(seed, 100), [1, 2, 3, 4].map(scripts({ seed, queues: queueNames }))]
    expect(plan(1)).toEqual(plan(1))
    for (const part of [0, 1]) expect(plan(1)[part]).not.toEqual(plan(2)[part])
  })

  it("sends every fate to every queue, but for retries to the one with the breaker", () => {
    const scriptOf = scripts({ seed: 1, queues: queueNames })
    const all = Array.from({ length: 20_000 }, (_, id) => scriptOf(id))
    const fatesOf = (name) => new Set(all.filter(({ queue }) => queue === name).map(({ fate }) => fate)).size
    expect(queueNames.map(fatesOf)).toEqual(queueNames.map((name) => (name === "guarded" ? 5 : 10)))
  })

  it("takes numbers and names as people type them, and names the flag that is wrong", () => {
    const args = ["--messages", "200,000", "--seed= 7", "--kinds", "Link-Reset, kill-node", "--short"]
    expect(parseOptions(args)).toMatchObject({ messages: 200_000, seed: 7, kinds: ["link-reset", "kill-node"] })
    expect(() => parseOptions(["--faults", "many"])).toThrow(/--faults must be a whole number/)
    expect(() => parseOptions(["--kinds", "flood"])).toThrow(/--kinds takes kill-leader/)
    expect(() => parseOptions(["--sede", "1"])).toThrow(/--sede/)
  })
})

describe("a journal", () => {
  it.live("can be read as soon as it is written, up to a line that was cut off", () =>
    Effect.gen(function* () {
      const path = join(yield* tempDirectory, "journal")
      const reader = journalReader(path)
      journalWriter(path)("plain", { _tag: "Paused" })
      appendFileSync(path, '{"_tag":"Resu')
      expect(reader.read()).toEqual([{ _tag: "Paused", queue: "plain", at: expect.any(Number) }])
      appendFileSync(path, 'med"}\n')
      expect(reader.read()).toEqual([{ _tag: "Resumed" }])
      reader.close()
    })
  )
})
