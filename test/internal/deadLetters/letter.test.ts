import { describe, expect, it } from "@effect/vitest"
import { letterOf, readDead } from "../../../src/internal/deadLetters/letter.ts"
import { Header } from "../../../src/internal/format/headers.ts"
import * as Table from "../../../src/internal/format/table.ts"
import { among, headers, property } from "../../support/property.ts"

const source = { queue: "jobs", deadLetterQueue: "shared" }

const letterWith = (...tables) => {
  const properties = { headers: Buffer.concat(tables.map(Table.encode)) }
  return letterOf(
    readDead({ exchange: "", routingKey: "shared", properties, body: Table.empty }, false, source),
    source
  )
}

const nacked = (seconds, queue = "nacker", reason = "rejected") => ({
  "x-death": [{ queue, reason, time: new Date(seconds * 1000) }]
})
const copied = (millis) => ({
  [Header.deadQueue]: "copier",
  [Header.deadReason]: "permanent",
  [Header.deadAt]: millis,
  [Header.errorTag]: "Down"
})

describe("a dead letter", () => {
  it("with two records is read by the later, and shows no error of an earlier death", () => {
    const byBroker = { queue: "nacker", reason: "rejected", error: undefined }
    expect(letterWith(nacked(200), copied(100_000))).toMatchObject(byBroker)
    expect(letterWith(nacked(100), copied(100_900))).toMatchObject(byBroker)
    expect(letterWith(nacked(100), copied(200_000))).toMatchObject({ queue: "copier", error: { tag: "Down" } })
  })

  it.each(["jobs_retry_0", "jobs_retry_10s", "shared"])("never belongs to %s", (queue) => {
    expect(letterWith(nacked(100, queue, "expired"))).toMatchObject({ queue: "jobs", reason: "unknown" })
  })

  it("that expired in its own queue says so", () => {
    expect(letterWith(nacked(100, "mail", "expired"))).toMatchObject({ queue: "mail", reason: "expired" })
  })

  it("whose headers are too large for a handler still says where it died", () => {
    const large = "x".repeat(40_000)
    expect(letterWith({ a: large }, { b: large }, copied(5))).toMatchObject({ queue: "copier", deadAt: new Date(5) })
  })

  property(
    "is readable whatever its record holds",
    { headers, name: among("x-death", ...Object.values(Header)) },
    (input) => {
      for (const value of Object.values(input.headers)) {
        const letter = letterWith({ ...copied(5), [input.name]: value })
        expect(letter.queue).not.toBe("")
        expect(letter.attempts).toBeGreaterThanOrEqual(0)
        expect(letter.deadAt?.getTime()).not.toBeNaN()
      }
    }
  )
})
