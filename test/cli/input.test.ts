import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import { itemsOf, Splitter } from "../../src/cli/input.ts"
import { among, anyOf, listOf, property, text, whole } from "../support/property.ts"

const leaf = anyOf(text, whole(-9, 9), among(null, "[", "},", [], {}))
const value = anyOf(leaf, listOf(leaf, 3), Arbitrary.all({ a: leaf, b: listOf(leaf, 2) }))

const split = (file) => {
  const splitter = new Splitter()
  const lines = Buffer.from(file).toString("latin1").split("\n")
  return [...lines.map((line) => splitter.push(line)), splitter.end()].filter(Boolean)
}

describe("JSON input", () => {
  property(
    "gives the same values however it is indented and spaced",
    { values: listOf(value, 4), indent: among(0, 2, "\t"), gap: among("\n", " \n\n  "), mark: among("", "\ufeff") },
    ({ gap, indent, mark, values }) => {
      const file = mark + values.map((one) => JSON.stringify(one, undefined, indent)).join(gap)
      expect(split(file).map((one) => one.text)).toEqual(values.map((one) => JSON.stringify(one)))
    }
  )

  property("splits an array into its items", { values: listOf(value, 4) }, ({ values }) => {
    expect(itemsOf(JSON.stringify(values))).toEqual(values.map((one) => JSON.stringify(one)))
  })

  it("keeps numbers as they are written", () => {
    expect(split('\n{"id": 9007199254740993, "price": 1.10}')).toEqual([
      { line: 2, text: '{"id":9007199254740993,"price":1.10}' }
    ])
  })

  it("names the line of a fault inside an indented value, or else the value's lines", () => {
    expect(() => split('0\n[\n  {"a": 1},\n\n  {"a": 2,}\n]')).toThrow(/^Line 5: not JSON: /)
    expect(() => split("0\n[\n  NaN\n]")).toThrow(/^Line 2: not JSON, here or up to line 4: .*NaN/s)
  })

  it.each(['{"a":', '{"a":"cut', "{a:1}", "1 2", "}", '{"a":1},', "\xff"])("names the line of %s", (bad) => {
    expect(() => split(Buffer.from(`1\n\n${bad}\n{"b":2}\n`, "latin1"))).toThrow(/^Line 3: not (JSON|UTF-8)/)
  })
})
