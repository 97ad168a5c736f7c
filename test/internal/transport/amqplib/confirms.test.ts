import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import * as Table from "../../../../src/internal/format/table.ts"
import { Confirms } from "../../../../src/internal/transport/amqplib/confirms.ts"
import { among, listOf, property, whole } from "../../../support/property.ts"

const message = ({ body = "", headers = {}, routingKey = "" } = {}) => ({
  exchange: "e",
  routingKey,
  mandatory: true,
  body: Buffer.from(body),
  properties: { messageId: "same", headers: Table.encode(headers) }
})

const pending = (messages) => {
  const confirms = new Confirms()
  const answers = messages.map(() => [])
  messages.forEach((one, index) => confirms.add(one, (answer) => answers[index].push(answer)))
  return { answers, confirms }
}

describe("Confirms", () => {
  const frame = Arbitrary.all([whole(1, 8), among(true, false), among("confirmed", "nacked")])

  property(
    "answers each publish once, by the first frame that covers it",
    { frames: listOf(frame, 10) },
    ({ frames }) => {
      const { answers, confirms } = pending(Array(8).fill(message()))
      for (const one of frames) confirms.confirm(...one)
      const covering = (own) => frames.filter(([sequence, multiple]) => (multiple ? own <= sequence : own === sequence))
      expect(answers).toEqual(
        answers.map((_, at) =>
          covering(at + 1)
            .slice(0, 1)
            .map((one) => one[2])
        )
      )
    }
  )

  const variant = Arbitrary.all({
    routingKey: among("a", "b"),
    body: among("1", "2"),
    headers: among({}, { h: 1 }, { h: 2 })
  })

  property(
    "lays each return on a publish that was unroutable, though all have one id",
    { variants: listOf(variant, 10), rule: among("routingKey", "body", "headers") },
    ({ rule, variants }) => {
      const { answers, confirms } = pending(variants.map(message))
      const isUnroutable = (one) => one[rule] === variants.at(-1)[rule]
      for (const one of variants.filter(isUnroutable)) confirms.returned(message(one))
      confirms.confirm(variants.length, true, "confirmed")
      expect(answers).toEqual(variants.map((one) => [isUnroutable(one) ? "returned" : "confirmed"]))
    }
  )

  it("knows a return whose headers the broker has sorted, added to and stripped of BCC", () => {
    const { answers, confirms } = pending([1, 2].map((a) => message({ headers: { z: 0, a, BCC: ["k"] } })))
    confirms.returned(message({ headers: { a: 2, added: true, z: 0 } }))
    confirms.confirm(2, true, "confirmed")
    expect(answers).toEqual([["confirmed"], ["returned"]])
  })
})
