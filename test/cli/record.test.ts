import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import { bodyOf, parseRecord, recordOf } from "../../src/cli/dlq/record.ts"
import { headersFromJson, headersToJson } from "../../src/cli/dlq/typedHeaders.ts"
import { letterOf, readDead } from "../../src/internal/deadLetters/letter.ts"
import * as Table from "../../src/internal/format/table.ts"
import { printable } from "../../src/internal/telemetry/printable.ts"
import { among, anyOf, bytes, headers, property, text } from "../support/property.ts"

const source = { queue: "jobs", deadLetterQueue: "jobs_dlq" }

const throughFile = (properties, body) => {
  const message = readDead({ exchange: "", routingKey: "jobs", properties, body }, false, source)
  return parseRecord(printable(JSON.stringify(recordOf(letterOf(message, source), message, "jobs_dlq")), Infinity))
    .envelope
}

const nearlyJson = among(
  "null",
  '{"a": 1}',
  "1.0",
  '{"id":9007199254740993}',
  "9007199254740992",
  '{"b":1,"2":2}',
  "\ufeff{}"
)
const body = anyOf(
  bytes,
  Arbitrary.map(
    anyOf(
      text,
      nearlyJson,
      Arbitrary.map(text, (value) => JSON.stringify({ value }))
    ),
    (value) => Buffer.from(value)
  )
)

describe("a line of an export", () => {
  property("gives back every byte of the body and the headers", { body, headers }, (input) => {
    const back = throughFile({ headers: Table.encode(input.headers) }, input.body)
    expect(back.body).toEqual(input.body)
    expect(back.properties.headers).toEqual(Table.encode(input.headers))
  })

  it("keeps a binary correlation id and a time in nanoseconds", () => {
    const undecoded = new Map([["correlationId", Buffer.of(0xff, 1)]])
    const properties = { correlationId: "\ufffd\u0001", undecoded, timestamp: 2n ** 62n + 1n, priority: 3, type: "t" }
    expect(throughFile(properties, Table.empty).properties).toMatchObject(properties)
  })

  it("holds a JSON body as JSON, to be mended", () => {
    expect(bodyOf(Buffer.from('{"size":-1}'))).toEqual({ json: { size: -1 } })
    expect(bodyOf(Buffer.from("[".repeat(9000) + "]".repeat(9000)))).toHaveProperty("text")
  })

  it.each([
    ["62ff", { int8: -1 }],
    ["42ff", { uint8: 255 }],
    ["73fffe", { int16: -2 }],
    ["75fffe", { uint16: 65_534 }],
    ["49fffffffd", -3],
    ["69fffffffd", { uint32: 4_294_967_293 }],
    ["6c0000000000000001", { int64: 1 }],
    ["6c7fffffffffffffff", { int64: "9223372036854775807" }],
    ["663dcccccd", { float: Math.fround(0.1) }],
    ["643ff0000000000000", { double: 1 }],
    ["440200000457", { decimal: { digits: 1111, places: 2 } }],
    ["54000000006553f100", { timestamp: 1_700_000_000 }],
    ["5300000001ff", { binaryString: "/w==" }],
    ["780000000161", { bytes: "YQ==" }],
    ["4600000003016256", { table: { b: null } }]
  ])("names the header type of %s", (hex, json) => {
    const table = Buffer.from(`0161${hex}`, "hex")
    expect(headersToJson(table)).toEqual({ a: json })
    expect(headersFromJson({ a: json })).toEqual(table)
  })

  it.each(["016156016156", "01ff56", "0161648000000000000000"])("keeps the table %s, which JSON cannot hold", (hex) => {
    const table = Buffer.from(hex, "hex")
    expect(headersFromJson(JSON.parse(JSON.stringify(headersToJson(table))))).toEqual(table)
  })

  it.each([
    ['{"queue":"q"}', "the body must be in one of"],
    ['{"queue":"q","json":1,"text":"1"}', "the body must be in one of"],
    ['{"queue":"q","json":1,"header":{}}', "header"],
    ['{"json":1}', "queue"],
    ['{"queue":"q","base64":"not base64!"}', "expected base64"],
    ['{"queue":"q","json":{"id":9007199254740993}}', "9007199254740993 would be rounded"],
    ['{"queue":"q","json":1,"headers":{"n":{"int8":300}}}', 'the header "n": expected an int8'],
    ['{"queue":"q","json":1,"headers":{"n":{"a":1}}}', "an object needs one key, its type"],
    ['{"queue":"q","json":1,"headers":"AWFTAAAA/w=="}', "not an AMQP table"],
    ['{"queue":"q","json":1,"headers":"AWE/AAAAAA=="}', "not an AMQP table"],
    ['{"queue":"q","json":1,"properties":{"priority":256}}', "priority"]
  ])("is refused as %s", (line, complaint) => {
    expect(() => parseRecord(line)).toThrow(complaint)
  })
})
