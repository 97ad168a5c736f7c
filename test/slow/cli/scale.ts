import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { upTo } from "../../support/deadLetters.ts"
import { eventuallyEqual } from "../../support/index.ts"
import type { InShell } from "./shell.ts"

const COUNT = 100_000
const BODY = "x".repeat(500)

// The bodies alone are 50 MB. This is room for the batches in flight, whatever the depth.
const FLAT_BYTES = 25_000_000

/** Prints by how much the live heap and buffers grew from the first connection on. */
const probe = `
import { subscribe } from "node:diagnostics_channel"
const live = () => (gc(), gc(), process.memoryUsage().heapUsed + process.memoryUsage().arrayBuffers)
let start, samples = []
subscribe("net.client.socket", () => {
  if (start !== undefined) return
  start = live()
  setInterval(() => samples.push(live() - start), 1000).unref()
})
process.on("exit", () => console.error(JSON.stringify(samples)))
`

export const scaleTests = (inShell: InShell) =>
  it.live(
    "lists, filters, replays and purges in flat memory",
    inShell(function* ({ run, vhost, write }) {
      write("probe.js", probe)
      const inFlatMemory = Effect.fnUntraced(function* (args) {
        const node = `node --expose-gc --import ./probe.js "$(command -v effect-rabbitmq)"`
        const { code, stderr, stdout } = yield* run(`${node} dlq ${args} --json`)
        expect(code, stderr).toBe(0)
        const samples = JSON.parse(stderr)
        expect(samples).not.toEqual([])
        expect(Math.max(...samples), `${args}: ${samples}`).toBeLessThan(FLAT_BYTES)
        return JSON.parse(stdout)
      })
      // They are replayed into another DLQ, which saves filling one again for the purge.
      yield* vhost.client.declareQueue("next_dlq", { "x-queue-type": "quorum" })
      yield* vhost.client.publishAll(
        "jobs_dlq",
        upTo(COUNT).map(() => BODY),
        (index) => ({
          messageId: `id-${index}`,
          headers: {
            "x-dead-queue": "next_dlq",
            "x-dead-reason": index % 100 === 0 ? "rare" : "usual",
            "x-dead-at": index
          }
        })
      )
      const depths = Effect.all([vhost.client.depth("jobs_dlq"), vhost.client.depth("next_dlq")])

      expect(yield* inFlatMemory("list jobs --limit 1")).toMatchObject([{ id: `id-${COUNT - 1}` }])
      expect(yield* inFlatMemory("replay jobs --reason rare")).toMatchObject({ replayed: 1000 })
      expect(yield* inFlatMemory("replay jobs")).toMatchObject({ replayed: COUNT - 1000 })
      yield* eventuallyEqual(depths, [0, COUNT])
      expect(yield* inFlatMemory("purge next --yes")).toMatchObject({ deleted: COUNT })
      yield* eventuallyEqual(depths, [0, 0])
    })
  )
