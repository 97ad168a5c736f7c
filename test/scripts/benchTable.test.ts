import { describe, expect, it } from "@effect/vitest"
import { CEILING } from "../../scripts/bench/contenders.ts"
import { scenarios } from "../../scripts/bench/scenarios.ts"
import { rows } from "../../scripts/bench/table.ts"
import { among, listOf, property, whole } from "../support/property.ts"

const scenario = (id) => scenarios.find((one) => one.id === id)

const result = (name, field, values, variant) => ({
  entrant: { name, variant },
  replies: values.map((value) => ({ [field]: value, cpuMicros: 400_000, peakKiB: 102_400 }))
})

const ours = (field, values, must = 1) => result("ours", field, values, { title: "Ours", must })
const cells = (id, results) => rows(scenario(id), results)[0].slice(2, -2).split(" | ")

describe("the benchmark's table", () => {
  it("gives medians, spreads and costs, and never takes the ceiling for a peer", () => {
    const results = [
      ours("rate", [1300, 900, 1000], 0.95),
      result("slow", "rate", [500, 500, 9000]),
      result("fast", "rate", [1200, 1300]),
      result(CEILING, "rate", [2500])
    ]
    expect(cells("publish", results)).toEqual([
      "Ours",
      "1,000/s ±20%",
      "fast 1,250/s ±4%",
      "0.80x",
      "0.95x **missed**",
      "2.00x",
      "10 µs, 100 MiB; 10 µs, 100 MiB"
    ])
  })

  property(
    "says met only where the highest rate, or the shortest time, of the peers is beaten",
    { field: among("rate", "millis"), own: whole(1, 99), first: whole(1, 99), others: listOf(whole(1, 99), 4) },
    ({ field, first, others, own }) => {
      const values = [first, ...others]
      const results = [ours(field, [own]), ...values.map((value) => result("peer", field, [value]))]
      const met = values.every((value) => (field === "rate" ? own >= value : own <= value))
      expect(cells(field === "rate" ? "publish" : "reconnect", results)[4]).toBe(met ? "1x met" : "1x **missed**")
    }
  )
})
