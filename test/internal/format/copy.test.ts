import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import { annotationMarks, copyOf, originMarks, trailMarks } from "../../../src/internal/format/copy.ts"
import { read } from "../../../src/internal/format/message.ts"
import * as Table from "../../../src/internal/format/table.ts"
import { among, anyOf, bytes, headers, property, text, whole } from "../../support/property.ts"

const route = { exchange: "Q_routes", routingKey: "Q_retry_1s", topology: undefined }
const maybe = (value) => anyOf(value, among(undefined))
const trail = Arbitrary.all({
  retryCount: whole(0, 2 ** 31 - 1),
  requeueCount: whole(0, 3),
  deliveryCount: among(0),
  suspect: maybe(text),
  firstFailedAt: maybe(whole(0, 2 ** 42)),
  exchange: text,
  routingKey: text,
  userId: maybe(text)
})
const foreign = { CC: ["other"], "x-death": [], "x-delivery-count": 9, "x-first-death-queue": "Q", "x-retry-count": 7 }
const original = (table, body = Buffer.alloc(0)) => ({
  exchange: "E",
  routingKey: "K",
  body,
  properties: { messageId: "id", timestamp: 5, expiration: "1", userId: "ann", headers: Table.encode(table) }
})

describe("a copy", () => {
  property("keeps the bytes, and nothing that steers the message", { headers, bytes }, ({ bytes, headers }) => {
    expect(copyOf(original({ ...foreign, ...headers }, bytes), route, {})).toEqual({
      exchange: "Q_routes",
      routingKey: "Q_retry_1s",
      mandatory: true,
      body: bytes,
      properties: { messageId: "id", timestamp: 5, deliveryMode: 2, headers: Table.encode(headers) }
    })
  })

  property("is read back with the trail that it was given", { trail }, ({ trail }) => {
    expect(read(copyOf(original(foreign), route, trailMarks(trail)), true, "Q").trail).toEqual(trail)
  })

  property("with only its origin has a fresh budget", { trail }, ({ trail }) => {
    const fresh = { ...trail, retryCount: 0, requeueCount: 0, suspect: undefined, firstFailedAt: undefined }
    expect(read(copyOf(original(foreign), route, originMarks(trail)), true, "Q").trail).toEqual(fresh)
  })

  it("has an annotation that is short whatever the error", () => {
    const marks = annotationMarks({ retryCount: 2, requeueCount: 3 }, new Error("😀".repeat(500_000)), 0)
    expect(Table.decode(Table.encode(marks))).toEqual({
      "x-dead-attempts": 6,
      "x-first-failed-at": 0,
      "x-dead-error-tag": "Error",
      "x-dead-error-message": `${"😀".repeat(499)}…`
    })
  })
})
