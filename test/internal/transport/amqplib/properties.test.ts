import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import * as Table from "../../../../src/internal/format/table.ts"
import * as Properties from "../../../../src/internal/transport/amqplib/properties.ts"
import { amqplibModule } from "../../../support/amqplib.ts"
import { among, anyOf, bytes, property, text, whole } from "../../../support/property.ts"

const defs = amqplibModule("defs")
const maybe = (value) => anyOf(value, among(undefined))
const texts = "contentType contentEncoding correlationId replyTo expiration messageId type userId appId".split(" ")
const eachText = (value) => Object.fromEntries(texts.map((name) => [name, value]))
const plain = Arbitrary.all({
  ...eachText(maybe(text)),
  headers: maybe(Arbitrary.all({ note: text })),
  deliveryMode: maybe(among(1, 2)),
  priority: maybe(whole(0, 255)),
  timestamp: maybe(whole(0, 2 ** 50))
})
const ours = (given) => ({ ...given, headers: given.headers && Table.encode(given.headers) })

const encode = (properties) => {
  const target = Buffer.alloc(4096)
  return target.subarray(3, Properties.encode(target, 3, properties))
}

describe("message properties", () => {
  property("have the bytes that amqplib gives them, and are read back", { plain }, ({ plain }) => {
    const frame = defs.encodeProperties(defs.BasicProperties, 1, 0, plain)
    expect(encode(ours(plain))).toEqual(frame.subarray(19, -1))
    expect(Properties.decode(frame, 19)).toEqual(ours(plain))
  })

  property("keep a binary correlation id byte for byte", { bytes }, ({ bytes }) => {
    const wire = Buffer.concat([Buffer.of(0x04, 0, bytes.length), bytes])
    expect(encode(Properties.decode(wire, 0))).toEqual(wire)
  })

  it("fit the room that is kept for them, and keep a timestamp in nanoseconds", () => {
    const numbers = { deliveryMode: 2, priority: 1, timestamp: 2n ** 61n + 1n }
    const largest = { ...eachText("€".repeat(85)), ...numbers, headers: Table.empty }
    expect(encode(largest)).toHaveLength(Properties.MAX_SIZE_WITHOUT_HEADERS)
    expect(Properties.decode(encode(largest), 0)).toEqual(largest)
  })
})
