import { describe, expect, it } from "@effect/vitest"
import { Duration, Schema } from "effect"
import { delay, heartbeat, ladder } from "../../../src/internal/config/durations.ts"
import { label } from "../../../src/internal/format/delays.ts"

const seeded = { arbitrary: { seed: 1, runs: 300 } }
const between = (minimum, maximum) => Schema.Int.check(Schema.isBetween({ minimum, maximum }))
const read = (parse, text) => parse(text, "VARIABLE", text)

const term = (size, words) =>
  Schema.Struct({ size: Schema.Literal(size), amount: between(0, 99), word: Schema.Literals(words) })

describe("a delay", () => {
  it.each([
    ["5s", 5000],
    ["500ms", 500],
    ["1m30s", 90_000],
    ["1m 30s", 90_000],
    ["5 seconds", 5000],
    ["1 Minute", 60_000],
    ["250 millis", 250],
    ["1.1s", 1100],
    [".5h", 1_800_000],
    ["0.2ms", 1],
    ["1d12h", 129_600_000],
    ["2 weeks", 1_209_600_000]
  ])("%s is %i ms", (text, millis) => expect(read(delay, text)).toBe(millis))

  it.each(["5", "5000", "1.5", "1m30"])("%s is called ambiguous", (text) =>
    expect(() => read(delay, text)).toThrow(/without a unit, which is ambiguous.*VARIABLE=5s/)
  )

  it.each(["s", "-5s", "5x", "5s!", "1e3ms", "5s5s", "5s 1m", "1,5s", "1:30", "1 month", "0s", "50d", "Infinity"])(
    "%s is refused",
    (text) => expect(() => read(delay, text)).toThrow(/^Invalid VARIABLE: .*, as in VARIABLE=5s$/)
  )

  it.prop(
    "is the sum of its terms, in any spelling, spacing and letter case",
    {
      terms: Schema.Tuple([
        term(3_600_000, ["h", "hr", "hours"]),
        term(60_000, ["m", "min", "minutes"]),
        term(1000, ["s", "sec", "second"]),
        term(1, ["ms", "millis", "milliseconds"])
      ]),
      gap: Schema.Literals(["", " ", "\t "]),
      upper: Schema.Boolean
    },
    ({ gap, terms, upper }) => {
      const text = terms.map(({ amount, word }) => `${amount}${gap}${word}`).join(gap)
      const sum = terms.reduce((total, { amount, size }) => total + amount * size, 0)
      expect(read(ladder, upper ? text.toUpperCase() : text)).toEqual([sum])
    },
    seeded
  )

  it.prop(
    "reads back what Effect prints, what a retry queue is named after, and decimal seconds",
    [between(1, 2 ** 32 - 1)],
    ([millis]) => {
      for (const text of [Duration.format(Duration.millis(millis)), label(millis), `${millis / 1000}s`]) {
        expect(read(delay, text)).toBe(millis)
      }
    },
    seeded
  )

  it.prop(
    "is a whole number or a named refusal, whatever the text",
    [Schema.Array(Schema.Literals(["0", "1", "30", ".", " ", "s", "m", "h", "-", "e", "\n", "é"]))],
    ([pieces]) => {
      try {
        return Number.isSafeInteger(read(delay, pieces.join("")))
      } catch (error) {
        return error._tag === "InvalidOption" && error.field === "VARIABLE"
      }
    },
    seeded
  )
})

describe("a ladder", () => {
  it.prop(
    "keeps its delays in order, whatever separates them",
    [Schema.NonEmptyArray(between(0, 10_000_000)), Schema.Literals([",", ", ", " , ", ";", "\r\n"]), Schema.Boolean],
    ([delays, separator, trailing]) => {
      expect(read(ladder, delays.map(label).join(separator) + (trailing ? separator : ""))).toEqual(delays)
    },
    seeded
  )

  it("may be a JSON list, or none", () => {
    expect(read(ladder, '["5s", "1m"]')).toEqual([5000, 60_000])
    expect([read(ladder, "NONE"), read(ladder, "[]")]).toEqual([[], []])
  })

  it("says which item is wrong", () => {
    expect(() => read(ladder, "5s,15,1m")).toThrow("its item 2 has a number without a unit")
    expect(() => read(ladder, "5s 15s 1m")).toThrow("its item 1 is not a duration")
    expect(() => read(ladder, ",")).toThrow("it has no delay")
  })
})

describe("a heartbeat", () => {
  it("counts a bare number as seconds", () =>
    expect(["0", "30", "580", "2m"].map((text) => read(heartbeat, text))).toEqual([0, 30_000, 580_000, 120_000]))

  it("is rounded up to a second", () => expect(read(heartbeat, "500ms")).toBe(1000))

  it("asks for a unit where the number looks like milliseconds", () =>
    expect(() => read(heartbeat, "30000")).toThrow("ambiguous"))
})
