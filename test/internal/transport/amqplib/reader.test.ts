import { describe, expect, it } from "@effect/vitest"
import { Arbitrary } from "effect"
import { Reader } from "../../../../src/internal/transport/amqplib/reader.ts"
import { amqplibModule, contentFrames } from "../../../support/amqplib.ts"
import { among, anyOf, bytes, listOf, property, text, whole } from "../../../support/property.ts"

const defs = amqplibModule("defs")

// Repeats, and names that differ only where a byte of UTF-8 looks like a letter of Latin-1.
const name = anyOf(among("", "jobs", "jobz", "é", "Ã©"), text)
const message = Arbitrary.all({
  returned: among(true, false),
  consumerTag: name,
  deliveryTag: whole(1, 2 ** 45),
  redelivered: among(true, false),
  exchange: name,
  routingKey: name,
  messageId: text,
  body: bytes
})

const framesOf = (channel, { body, messageId, returned, ...fields }) => [
  defs.encodeMethod(returned ? defs.BasicReturn : defs.BasicDeliver, channel, {
    ...fields,
    replyCode: 312,
    replyText: "NO_ROUTE"
  }),
  ...contentFrames(channel, { body, properties: { messageId } }, 16)
]

const expectedOf = ({ body, consumerTag, deliveryTag, exchange, messageId, redelivered, returned, routingKey }) => ({
  ...(returned ? { consumerTag: undefined } : { consumerTag, tag: deliveryTag, redelivered }),
  exchange,
  routingKey,
  properties: { messageId },
  body
})

const listen = (reader, channel) => {
  const seen = []
  reader.attach(channel, {
    delivered: (consumerTag, incoming) => seen.push({ consumerTag, ...incoming }),
    returned: (envelope) => seen.push({ consumerTag: undefined, ...envelope })
  })
  return seen
}

describe("the Reader", () => {
  property(
    "reads what amqplib writes, on interleaved channels and in reads of any size, and drops a detached channel's",
    { channels: Arbitrary.all([0, 1, 2].map(() => listOf(message, 4))), size: whole(1, 300) },
    ({ channels, size }) => {
      const reader = new Reader()
      const seen = channels.map((_, index) => listen(reader, index + 1))
      reader.detach(3)
      const wire = Buffer.concat(
        channels
          .flatMap((messages, index) => [...messages.flatMap((one) => framesOf(index + 1, one)).entries()])
          .toSorted(([a], [b]) => a - b)
          .map(([, frame]) => frame)
      )
      let taken = 0
      for (let end = size; end < wire.length + size; end += size) taken += reader.take(wire.subarray(taken, end))
      expect(taken).toBe(wire.length)
      expect(seen).toMatchObject([channels[0].map(expectedOf), channels[1].map(expectedOf), []])
    }
  )

  describe("with a body frame that a read has cut off", () => {
    const fields = {
      consumerTag: "c",
      deliveryTag: 1,
      redelivered: false,
      exchange: "",
      routingKey: "",
      messageId: "id"
    }
    const wireOf = (body) => Buffer.concat(framesOf(1, { ...fields, body: Buffer.from(body) }))

    it("takes all that is there, and refuses a wrong end", () => {
      const reader = new Reader()
      const seen = listen(reader, 1)
      const wire = wireOf("abcdef")
      expect(reader.take(wire.subarray(0, -3))).toBe(wire.length - 3)
      expect(() => reader.take(Buffer.from("ef!"))).toThrow("Invalid frame")
      expect(seen).toEqual([])
    })

    it("drops the rest if the channel ends meanwhile, and reads on", () => {
      const reader = new Reader()
      const [dropped, seen] = [listen(reader, 1), listen(reader, 2)]
      const wire = wireOf("abcdef")
      reader.take(wire.subarray(0, -3))
      reader.detach(1)
      reader.take(Buffer.concat([wire.subarray(-3), ...framesOf(2, { ...fields, body: Buffer.from("next") })]))
      expect([dropped, seen.map(({ body }) => `${body}`)]).toEqual([[], ["next"]])
    })

    it("keeps nothing of a body that another message has cut short", () => {
      const reader = new Reader()
      const seen = listen(reader, 1)
      const unfinished = framesOf(1, { ...fields, body: Buffer.alloc(1000) }).slice(0, 3)
      reader.take(Buffer.concat([...unfinished, wireOf("ab")]))
      expect(seen.map(({ body }) => `${body}`)).toEqual(["ab"])
    })

    it("leaves to amqplib one that is larger than its message", () => {
      const reader = new Reader()
      listen(reader, 1)
      const wire = wireOf("abcdef")
      wire.writeUInt32BE(2 ** 31, wire.length - 11)
      expect(reader.take(wire)).toBe(wire.length - 14)
    })
  })

  it.each([
    ["a heartbeat", amqplibModule("frame").HEARTBEAT_BUF],
    ["a confirm", defs.encodeMethod(defs.BasicAck, 1, { deliveryTag: 1, multiple: false })],
    ["a frame with a wrong end", Buffer.from("0300010000000161ff", "hex")]
  ])("stops at %s", (_, other) => {
    const body = amqplibModule("frame").makeBodyFrame(1, Buffer.from("a"))
    expect(new Reader().take(Buffer.concat([body, other, body]))).toBe(body.length)
  })
})
