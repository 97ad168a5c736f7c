import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { freshVhost, spawnProgram } from "../support/index.ts"

// Less than one pointer for each message.
const FLAT_BYTES = 6_000_000

describe.concurrent("memory over a million messages, one in a hundred of them retried", () => {
  for (const [mode, name] of [
    ["backlog", "while a backlog of them all builds up and is worked off"],
    ["steady", "while the consumer keeps up"]
  ]) {
    it.live(
      `stays flat ${name}`,
      () =>
        Effect.gen(function* () {
          const { url } = yield* freshVhost
          const options = { args: [url, mode], nodeOptions: ["--expose-gc"] }
          const program = yield* spawnProgram(new URL("programs/millionMessages.ts", import.meta.url), options)
          expect(yield* program.exit, program.output()).toEqual({ code: 0, signal: null })

          const { handled, samples } = JSON.parse(program.stdout())
          expect(handled).toBe(1_000_000)
          expect(samples).toHaveLength(20)
          expect(Math.max(...samples) - Math.min(...samples), samples.join()).toBeLessThan(FLAT_BYTES)
        }),
      600_000
    )
  }
})
