import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import { setImmediate as nextTurn } from "node:timers/promises"
import { Writer } from "../../../../src/internal/transport/amqplib/writer.ts"
import { amqplibModule, contentFrames } from "../../../support/amqplib.ts"
import { among, listOf, property, text, whole } from "../../../support/property.ts"

const defs = amqplibModule("defs")

const FRAME_MAX = 4096
const PIECE = FRAME_MAX - 8
const LARGE_FRAME_MAX = 131_072
const LARGE_PIECE = LARGE_FRAME_MAX - 8
const sizes = [0, 1, PIECE, PIECE + 1, 2 * PIECE, 60_000, 100_000, LARGE_PIECE, LARGE_PIECE + 1, 2 * LARGE_PIECE]
const pattern = Buffer.alloc(2 * LARGE_PIECE, "a pattern of 23 letters")

const channel = whole(1, 65_535)
const flag = among(true, false)
const message = Arbitrary.all({
  exchange: text,
  routingKey: text,
  mandatory: flag,
  properties: Arbitrary.all({ messageId: text }),
  body: Arbitrary.map(among(...sizes), (size) => pattern.subarray(0, size))
})
const settlement = Arbitrary.all({ verdict: among("ack", "reject", "requeue"), tag: whole(1, 2 ** 45), multiple: flag })

const publishFrames = (channel, { body, properties, ...fields }, frameMax = FRAME_MAX) => [
  defs.encodeMethod(defs.BasicPublish, channel, { ...fields, ticket: 0, immediate: false }),
  ...contentFrames(channel, { body, properties }, frameMax - 8)
]

const settlementFrame = (channel, { multiple, tag, verdict }) =>
  defs.encodeMethod(verdict === "ack" ? defs.BasicAck : defs.BasicNack, channel, {
    deliveryTag: tag,
    multiple,
    requeue: verdict === "requeue"
  })

/** A socket that reads what it was given only after every so many writes. */
const recording = (frameMax = FRAME_MAX, drainEvery = Infinity) => {
  const writes = []
  const given = []
  let read = 0
  const send = (frames) => {
    given.push(frames.buffer)
    if (writes.push(frames) % drainEvery !== 0) return
    for (; read < writes.length; read++) writes[read] = Buffer.from(writes[read])
  }
  return { writes, given, writer: new Writer(frameMax, { send, isDrained: () => read === writes.length }) }
}

const small = { exchange: "", routingKey: "q", mandatory: true, properties: {}, body: Buffer.from("1") }

describe("the Writer", () => {
  property(
    "writes what amqplib would, in order, and never changes what the socket has yet to read",
    {
      frameMax: among(FRAME_MAX, LARGE_FRAME_MAX),
      drainEvery: among(1, 2, 3, Infinity),
      steps: listOf(Arbitrary.all({ channel, messages: listOf(message, 2), settlements: listOf(settlement, 3) }), 3)
    },
    ({ drainEvery, frameMax, steps }) => {
      const { writer, writes } = recording(frameMax, drainEvery)
      const expected = steps.flatMap(({ channel, messages, settlements }) => {
        for (const one of messages) writer.publish(channel, one)
        writer.settle(channel, settlements)
        return [
          ...messages.flatMap((one) => publishFrames(channel, one, frameMax)),
          ...settlements.map((one) => settlementFrame(channel, one))
        ]
      })
      expect(Buffer.concat(writes).equals(Buffer.concat(expected))).toBe(true)
    }
  )

  it("hands a large body over in place, with all of its message and what came before, within the call", () => {
    const { writer, writes } = recording(LARGE_FRAME_MAX)
    const messages = [small, { ...small, body: pattern }]
    for (const one of messages) writer.publish(1, one)
    const expected = messages.flatMap((one) => publishFrames(1, one, LARGE_FRAME_MAX))
    expect(Buffer.concat(writes).equals(Buffer.concat(expected))).toBe(true)
    expect(writes.filter((bytes) => bytes.buffer === pattern.buffer)).toHaveLength(2)
  })

  it("allocates no more while the socket keeps up", () => {
    const { given, writer } = recording(LARGE_FRAME_MAX, 1)
    for (let count = 0; count < 10; count++) writer.publish(1, { ...small, body: pattern.subarray(0, 65_536) })
    writer.flush()
    expect([given.length, new Set(given).size]).toEqual([10, 1])
  })

  it("joins the publishes of one turn in one write, leaving out one whose properties fit no frame", async () => {
    const { writer, writes } = recording()
    const oversized = { ...small, properties: { headers: Buffer.alloc(FRAME_MAX) } }
    expect([small, oversized, small].map((one) => writer.publish(1, one))).toEqual([true, false, true])
    await nextTurn()
    expect(writes).toEqual([Buffer.concat([...publishFrames(1, small), ...publishFrames(1, small)])])
  })
})
