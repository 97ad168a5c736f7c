import { describe, expect, it } from "@effect/vitest"
import { Headers } from "effect-rabbitmq"
import * as Table from "../../../src/internal/format/table.ts"
import { toAmqpTable } from "../../../src/internal/transport/amqplib/declarations.ts"
import { amqplibModule } from "../../support/amqplib.ts"
import { headers, property } from "../../support/property.ts"

const codec = amqplibModule("codec")
const scratch = Buffer.alloc(1 << 17)
const byAmqplib = (table) => Buffer.from(scratch.subarray(4, codec.encodeTable(scratch, table, 0)))
const nest = (levels) => (levels === 0 ? 1 : levels % 2 === 0 ? [nest(levels - 1)] : { a: nest(levels - 1) })

describe("a header table", () => {
  property("decodes to what was encoded", { headers }, ({ headers }) => {
    expect(Table.decode(Table.encode(headers))).toEqual(headers)
  })

  property("is read as amqplib wrote it", { headers }, ({ headers }) => {
    // amqplib takes a whole number beyond 64 bits for an integer, and throws.
    if (JSON.stringify(headers, (_, value) => (typeof value === "bigint" ? 0 : value)).includes("e+300")) return
    expect(Table.decode(byAmqplib(toAmqpTable(headers)))).toEqual(headers)
  })

  property("is read by amqplib as it reads its own", { headers }, ({ headers }) => {
    const asAmqplibSees = (value) => {
      if (typeof value === "bigint") return Number(value)
      if (value instanceof Date) return { "!": "timestamp", value: value.getTime() / 1000 }
      if (value instanceof Headers.Decimal) return { "!": "decimal", value: { ...value } }
      if (typeof value !== "object" || value === null || value instanceof Buffer) return value
      if (Array.isArray(value)) return value.map(asAmqplibSees)
      return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, asAmqplibSees(item)]))
    }
    expect(codec.decodeFields(Table.encode(headers))).toEqual(asAmqplibSees(headers))
  })

  property("splits by name into parts that join to the whole", { headers }, ({ headers }) => {
    const encoded = Table.encode(headers)
    const [even, odd] = [0, 1].map((rest) => Table.filter(encoded, (name) => name.length % 2 === rest))
    expect(Object.keys(Table.decode(even))).toEqual(Object.keys(headers).filter((name) => name.length % 2 === 0))
    expect(Table.decode(Buffer.concat([even, odd]))).toEqual(headers)
  })

  it.each([
    ["int8", -128],
    ["uint8", 255],
    ["int16", -32_768],
    ["uint16", 65_535],
    ["int32", -(2 ** 31)],
    ["uint32", 2 ** 32 - 1],
    ["int64", 2 ** 40],
    ["float", 0.25]
  ])("reads an %s", (type, value) => {
    expect(Table.decode(byAmqplib({ n: { "!": type, value } }))).toEqual({ n: value })
  })

  it("keeps __proto__ as a header, and hides the names that it is told to", () => {
    const decoded = Table.decode(Table.encode({ ["__proto__"]: { a: 1 }, hidden: 2 }), new Set(["hidden"]))
    expect([Object.keys(decoded), decoded.a, decoded.hidden]).toEqual([["__proto__"], undefined, 2])
  })

  it.each([NaN, Infinity, 2n ** 63n, new Date(-1), new Map(), () => {}, [[undefined]], new Headers.Decimal(-1, 0)])(
    "refuses %s, and names the header",
    (value) => expect(() => Table.encode({ culprit: value })).toThrow('"culprit"')
  )

  it("holds 64 KiB, 32 levels and names of 255 bytes, and no more", () => {
    expect(Table.encode({ a: "x".repeat(65_529) })).toHaveLength(65_536)
    expect(() => Table.encode({ a: "x".repeat(65_530) })).toThrow("65536 bytes")
    expect(Table.decode(Table.encode({ a: nest(32) }))).toEqual({ a: nest(32) })
    expect(() => Table.encode({ a: nest(33) })).toThrow("32 levels")
    expect(() => Table.decode(byAmqplib({ a: nest(33) }))).toThrow("32 levels")
    expect(() => Table.encode({ ["é".repeat(128)]: 1 })).toThrow("255 bytes")
  })
})
