import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import * as Delays from "../../../src/internal/format/delays.ts"
import { among, anyOf, property, whole } from "../../support/property.ts"

const units = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 }
const round = Arbitrary.map(Arbitrary.all([whole(1, 700), among(...Object.values(units))]), ([n, unit]) => n * unit)
const millis = anyOf(whole(0, 2 ** 32 - 1), round)

describe("delays", () => {
  property("are labelled exactly, in the largest unit that divides them", { millis }, ({ millis }) => {
    const [, count, unit] = /^(\d+)(ms|s|m|h)$/.exec(Delays.label(millis))
    expect(count * units[unit]).toBe(millis)
    expect(Object.values(units).filter((size) => size > units[unit] && millis > 0 && millis % size === 0)).toEqual([])
    expect(Delays.retryQueueName("", millis).length).toBeLessThanOrEqual(Delays.LONGEST_RETRY_SUFFIX)
  })

  property("are shortened by jitter, by up to its fraction", { millis, percent: whole(0, 100) }, (given) => {
    const steps = Delays.jittered(given.millis, given.percent / 100)
    const window = Math.floor((given.millis * given.percent) / 100)
    expect(steps).toEqual([...new Set(steps.map(Math.round))].toSorted((a, b) => b - a))
    expect([steps[0], steps.at(-1)]).toEqual([given.millis, given.millis - window])
    expect(steps).toHaveLength(Math.min(5, window + 1))
  })

  it("chosen at run time are never cut short, and at most a quarter or a second longer", () => {
    expect(Delays.grid.at(-1)).toBe(Delays.MAX_DELAY_MILLIS)
    Delays.grid.forEach((step, index) => {
      const shortest = (Delays.grid[index - 1] ?? 0) + 1
      expect([Delays.roundUp(shortest), Delays.roundUp(step)]).toEqual([step, step])
      expect(step - shortest).toBeLessThanOrEqual(Math.max(1000, shortest / 4))
    })
  })

  it("chosen at run time have this grid, which is stored format", () => {
    const sixtieths = "5 6 7 8 9 10 12 14 15 18 20 22 25 30 35 40 45 50 60 70 80 90 100 120 140 150 180 210 240 270"
    const times = (unit, counts) => counts.split(" ").map((count) => count * unit)
    expect(Delays.grid).toEqual([
      ...times(500, "1 2 3 4 5 6 7 8 9"),
      ...times(units.s, sixtieths),
      ...times(units.m, sixtieths),
      ...times(units.h, "5 6 7 8 9 10 12 14 16 18 21 24 28 32 36 42 48 56 64 72 84 96 108"),
      ...times(24 * units.h, "5 6 7 8 9 10 12 14 16 18 21 25 30")
    ])
  })
})
