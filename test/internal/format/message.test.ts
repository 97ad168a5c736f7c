import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import { Header } from "../../../src/internal/format/headers.ts"
import { read } from "../../../src/internal/format/message.ts"
import * as Table from "../../../src/internal/format/table.ts"
import { among, headers, property } from "../../support/property.ts"

const received = (bytes, redelivered = false) =>
  read({ exchange: "E", routingKey: "K", body: Table.empty, properties: { headers: bytes } }, redelivered, "Q")
const trail = (table, redelivered) => received(Table.encode(table), redelivered).trail
const death = (queue, reason) => ({ "x-death": [{ queue, reason, exchange: "first", "routing-keys": ["key"] }] })

describe("a message's trail", () => {
  property(
    "makes sense whatever a publisher has put in the library's headers",
    {
      name: among(...Object.values(Header), "x-death", "x-delivery-count"),
      values: Arbitrary.map(headers, Object.values)
    },
    ({ name, values }) => {
      for (const value of values) {
        const { deliveryCount, exchange, requeueCount, retryCount, routingKey } = trail({ [name]: value }, true)
        for (const count of [deliveryCount, requeueCount, retryCount]) expect(Math.abs(count | 0)).toBe(count)
        for (const text of [exchange, routingKey]) expect(Buffer.byteLength(text)).toBeLessThanOrEqual(255)
      }
    }
  )

  it.each([
    [2, 2],
    [2n, 2],
    [2.5, 2],
    [" 2\n", 2],
    [2n ** 62n, 2 ** 31 - 1],
    [-1, 0],
    ["two", 0],
    [true, 0]
  ])("reads the retry count %o as %i", (written, count) => {
    expect(trail({ "x-retry-count": written }).retryCount).toBe(count)
  })

  it("heeds x-delivery-count only on a redelivery", () => {
    expect([false, true].map((again) => trail({ "x-delivery-count": 4 }, again).deliveryCount)).toEqual([0, 4])
  })

  it("carries on after a retry queue, and starts afresh for a dead letter that was moved back", () => {
    const after = (marks) => trail({ "x-retry-count": 3, ...marks })
    expect(after(death("Q_retry_1m", "expired"))).toMatchObject({ retryCount: 3, exchange: "E", routingKey: "K" })
    expect(after(death("Q", "rejected"))).toMatchObject({ retryCount: 0, exchange: "first", routingKey: "key" })
    expect(after(death("Q", "expired")).retryCount).toBe(0)
    expect(after({ "x-dead-queue": "Q" }).retryCount).toBe(0)
  })
})

describe("a message's headers", () => {
  property("list only the application's own", { headers }, ({ headers }) => {
    const message = received(Table.encode({ ...headers, "x-retry-count": 1, CC: ["a"], ...death("Q_dlq", "expired") }))
    expect({ ...message.headers }).toEqual(headers)
    expect(message.headers["x-retry-count"]).toBe(1)
  })

  it("are unreadable over the limit, to which the library's own do not count", () => {
    const full = Table.encode({ a: "x".repeat(65_529) })
    const withMore = (more) => received(Buffer.concat([full, Table.encode(more)])).unreadable?.message
    expect(withMore({ "x-retry-count": 1 })).toBeUndefined()
    expect(withMore({ b: 1 })).toContain("over the limit")
  })
})
