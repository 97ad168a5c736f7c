import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import { CliOutput } from "effect/cli"
import { table } from "../../src/cli/table.ts"
import { listOf, property, text, whole } from "../support/property.ts"

const columns = [
  { title: "ID", kind: "name" },
  { title: "N", kind: "number" },
  { title: "BODY", kind: "prose" }
]

describe("a table", () => {
  property(
    "fits its width, and has no control character",
    { rows: listOf(Arbitrary.all([text, text, text]), 2), width: whole(10, 120) },
    ({ rows, width }) => {
      for (const line of table(columns, rows, width)) {
        expect(CliOutput.displayWidth(line)).toBeLessThanOrEqual(width)
        expect(line).not.toMatch(/[\p{Cc}\u2028\u202e]/u)
      }
    }
  )

  it("cuts prose before a name, and counts wide characters twice", () => {
    expect(table(columns, [["a-long-id-to-copy", "12", "日本語のとても長い本文"]], 34)).toEqual([
      "ID                  N  BODY",
      "a-long-id-to-copy  12  日本語のと…"
    ])
  })
})
