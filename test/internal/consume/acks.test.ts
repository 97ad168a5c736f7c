import { describe, expect, it } from "@effect/vitest"
import { Arbitrary, Schema } from "effect"
import { AckWindow } from "../../../src/internal/consume/acks.ts"

const step = Schema.Struct({
  arrivals: Schema.Literals([0, 1, 2, 3]),
  decisions: Schema.Array(
    Schema.Struct({
      /** Counted back from the newest tag. It may be one that is decided already, or that was never delivered. */
      back: Schema.Int.check(Schema.isBetween({ minimum: -1, maximum: 6 })),
      verdict: Schema.Literals(["ack", "reject", "requeue"])
    })
  ),
  take: Schema.Boolean
})

const steps = Arbitrary.array(Arbitrary.schema(step), { minLength: 10, maxLength: 40 })
const seeded = { arbitrary: { seed: 1, runs: 150 } }

/** Calls `onTake` with the frames, the first verdict on each tag since the last take, and the broker's unacked tags. */
const play = (script, onTake) => {
  const window = new AckWindow()
  const unacked = new Set()
  let decided = new Map()
  let last = 0
  for (const { arrivals, decisions, take } of script) {
    for (let count = 0; count < arrivals; count++) {
      window.open(++last)
      unacked.add(last)
    }
    for (const { back, verdict } of decisions) {
      const tag = last - back
      window.decide(tag, verdict)
      if (unacked.has(tag) && !decided.has(tag)) decided.set(tag, verdict)
    }
    if (!take) continue
    onTake(window.take(), decided, new Set(unacked))
    for (const tag of decided.keys()) unacked.delete(tag)
    decided = new Map()
  }
}

describe("AckWindow", () => {
  it.prop(
    "makes the broker settle exactly what was decided, each with its first verdict, at the next take",
    [steps],
    ([script]) =>
      play(script, (frames, decided, unacked) => {
        const settled = new Map()
        for (const { multiple, tag, verdict } of frames) {
          // RabbitMQ closes the channel for a frame whose own tag is not outstanding.
          if (!unacked.has(tag)) throw new Error(`unknown delivery tag ${tag}`)
          for (const open of unacked) {
            if ((open === tag || (multiple && open < tag)) && unacked.delete(open)) settled.set(open, verdict)
          }
        }
        expect(settled).toEqual(decided)
      }),
    seeded
  )

  it.prop(
    "sends one frame for all the acks below the oldest undecided tag",
    [steps],
    ([script]) =>
      play(script, (frames, decided, unacked) => {
        const oldest = Math.min(...[...unacked].filter((tag) => !decided.has(tag)))
        const mergeable = [...decided].filter(([tag, verdict]) => verdict === "ack" && tag < oldest).length
        expect(frames).toHaveLength(decided.size - Math.max(0, mergeable - 1))
      }),
    seeded
  )
})
