import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import { readFileSync } from "node:fs"
import * as Format from "../../../src/internal/packing/format.ts"
import { projectRoot } from "../../support/index.ts"
import { among, anyOf, bytes, listOf, property, text, whole } from "../../support/property.ts"

const field = anyOf(
  Arbitrary.map(text, (value) => value || undefined),
  among(undefined, "a".repeat(255), "€".repeat(85), "\uFEFFid", "\uFFFD")
)
const item = Arbitrary.all({ messageId: field, correlationId: field, type: field, traceparent: field, body: bytes })
const items = Arbitrary.map(Arbitrary.all([item, listOf(item, 4)]), ([first, rest]) => [first, ...rest])

const sizeOf = (all) => all.reduce((sum, one) => sum + Format.sizeOf(one), 0)
const pack = (all) => Format.encode(all, sizeOf(all))

describe("a pack", () => {
  it("has the bytes that the manual shows, which are stored format", () => {
    const golden =
      "02 6131 00 00 00 00000007 7b226e223a317d" + "02 6132 03 63c3a9 05 636c69636b 02 7470 00000007 7b226e223a327d"
    const given = [
      { messageId: "a1", body: Buffer.from('{"n":1}') },
      { messageId: "a2", correlationId: "cé", type: "click", traceparent: "tp", body: Buffer.from('{"n":2}') }
    ]
    const page = readFileSync(projectRoot + "docs/packing.md", "utf8")
    const shown = page.match(/^[0-9a-f]{2}( [0-9a-f]{2})*(?=  )/gm).join("")
    expect(shown.replaceAll(" ", "")).toBe(golden.replaceAll(" ", ""))
    expect(pack(given).toString("hex")).toBe(golden.replaceAll(" ", ""))
    expect(Format.decode(pack(given))).toEqual(given)
  })

  property("gives back its items, and is as large as their sizes say", { items }, ({ items }) => {
    expect(pack(items)).toHaveLength(sizeOf(items))
    expect(Format.decode(Buffer.concat([Buffer.of(7), pack(items)]).subarray(1))).toEqual(items)
  })

  property("that is cut inside an item is refused", { items, at: whole(0, 10_000) }, ({ at, items }) => {
    const length = at % sizeOf(items)
    const last = items.findIndex((_, index) => sizeOf(items.slice(0, index + 1)) === length)
    const read = () => Format.decode(pack(items).subarray(0, length))
    if (last === -1) expect(read).toThrow("the pack is cut off")
    else expect(read()).toEqual(items.slice(0, last + 1))
  })

  property(
    "with a byte changed is refused, or read as items that pack to those very bytes",
    { items, at: whole(0, 10_000), byte: whole(0, 255) },
    ({ at, byte, items }) => {
      const changed = pack(items)
      changed[at % changed.length] = byte
      let read
      try {
        read = Format.decode(changed)
      } catch (error) {
        return expect(error.message).toMatch(/cut off|not UTF-8/)
      }
      expect(pack(read).equals(changed)).toBe(true)
    }
  )

  it("holds 4,096 items and no more", () => {
    expect(Format.decode(Buffer.alloc(8 * 4096))).toHaveLength(4096)
    expect(() => Format.decode(Buffer.alloc(8 * 4097))).toThrow("more than 4096 items")
  })

  it("is known by its content type, in any case and with parameters", () => {
    const type = "application/vnd.effect-rabbitmq.pack"
    expect([type, type.toUpperCase(), ` ${type} ; v=1`].map(Format.isPack)).toEqual([true, true, true])
    expect([undefined, "application/json", `${type}age`].some(Format.isPack)).toBe(false)
  })
})
