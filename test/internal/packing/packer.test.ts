import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import * as Format from "../../../src/internal/packing/format.ts"
import { Packer } from "../../../src/internal/packing/packer.ts"
import { among, listOf, property, whole } from "../../support/property.ts"

/** A Packer whose messages are answered by hand, or at once. */
const packing = (bounds, atOnce = false) => {
  const sent = []
  const packer = new Packer({
    send: ({ message: { body, properties } }, done) => {
      const packed = Format.isPack(properties.contentType)
      const ids = packed ? Format.decode(body).map(({ messageId }) => messageId) : [properties.messageId]
      const one = { ids, packed, size: body.length, done, cancelled: false }
      sent.push(one)
      if (atOnce) done(undefined)
      return { cancel: () => void (one.cancelled = true) }
    }
  })
  const add = (messageId, size, done = () => {}) =>
    packer.add(bounds, { message: { body: Buffer.alloc(size), properties: { messageId } } }, undefined, done)
  return { add, sent, flush: () => packer.flush() }
}

describe("the packer", () => {
  const publishes = listOf(Arbitrary.all({ size: whole(0, 60), again: among(false, true) }), 30)

  property(
    "sends each item once, in order and within its bounds, even if an answer leads straight to another publish",
    { publishes, maxItems: whole(1, 6), maxBytes: whole(1, 200) },
    ({ maxBytes, maxItems, publishes }) => {
      const { add, flush, sent } = packing({ maxItems, maxBytes }, true)
      const [added, answered] = [[], []]
      const publish = ({ again, size }) => {
        const id = String(added.length)
        added.push(id)
        add(id, size, () => (answered.push(id), again && publish({ size, again: false })))
      }
      publishes.forEach(publish)
      flush()
      flush()
      expect(sent.flatMap(({ ids }) => ids)).toEqual(added)
      expect(answered.toSorted((a, b) => a - b)).toEqual(added)
      expect(sent.filter(({ ids, packed }) => packed !== ids.length > 1)).toEqual([])
      expect(sent.filter(({ ids, packed, size }) => ids.length > maxItems || (packed && size > maxBytes))).toEqual([])
    }
  )

  it("answers each item with its pack's answer, and not before", () => {
    const { add, sent } = packing({ maxItems: 2, maxBytes: 100 })
    const answers = []
    for (const id of "abcd") add(id, 1, (failure) => answers.push(`${id} ${failure}`))
    expect(answers).toEqual([])
    sent[1].done("refused")
    sent[0].done(undefined)
    expect(answers).toEqual(["c refused", "d refused", "a undefined", "b undefined"])
  })

  it("leaves out an item that is cancelled in time, and withdraws a pack that nobody waits for", () => {
    const { add, flush, sent } = packing({ maxItems: 9, maxBytes: 100 })
    const [a, b, c] = [..."abc"].map((id) => add(id, 1))
    b.cancel()
    flush()
    for (const ticket of [a, a, b]) ticket.cancel()
    expect(sent).toMatchObject([{ ids: ["a", "c"], size: 20, cancelled: false }])
    c.cancel()
    expect(sent[0].cancelled).toBe(true)
  })
})
