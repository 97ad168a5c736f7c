// Each test holds one thing that internals.ts takes from amqplib without a promise in its documentation.
import { describe, expect, it } from "@effect/vitest"
import { connect } from "amqplib"
import { Effect } from "effect"
import { QUEUE_DECLARE } from "../../../../src/internal/transport/amqplib/frames.ts"
import * as Internals from "../../../../src/internal/transport/amqplib/internals.ts"
import { Reader } from "../../../../src/internal/transport/amqplib/reader.ts"
import { Writer } from "../../../../src/internal/transport/amqplib/writer.ts"
import { eventually, eventuallyEqual } from "../../../support/index.ts"
import { onVhost } from "../../../support/scene.ts"

const open = Effect.fnUntraced(function* (url) {
  const model = yield* Effect.acquireRelease(
    Effect.promise(() => connect(url, { noDelay: true })),
    (opened) => Effect.promise(() => opened.close())
  )
  const channel = yield* Effect.promise(() => model.createChannel().then(() => model.createConfirmChannel()))
  yield* Effect.promise(() => channel.assertQueue("q"))
  return { channel, model }
})

const writerOn = (model) =>
  new Writer(8192, { send: (bytes) => Internals.sendBytes(model, bytes), isDrained: () => false })

describe.concurrent("amqplib", () => {
  it.live(
    "keeps the agreed frame size on the connection, and its number on a channel",
    onVhost(function* ({ frames, proxy }) {
      const { channel, model } = yield* open(`${proxy.url}?frameMax=9000`)
      expect(Internals.frameMax(model)).toBe(9000)
      expect(Internals.channelNumber(channel)).toBe(frames.find(({ method }) => method === "confirm.select").channel)
    })
  )

  it.live(
    "writes our frames at once, and emits the confirms of publishes that it never saw",
    onVhost(function* ({ client, vhost }) {
      const { channel, model } = yield* open(vhost.url)
      const confirmed = []
      expect([channel.listenerCount("ack"), channel.listenerCount("nack")]).toEqual([1, 1])
      Internals.takeOverConfirms(channel)
      channel.on("ack", (fields) => confirmed.push(fields))
      const before = model.connection.stream.bytesWritten
      const writer = writerOn(model)
      writer.publish(2, { exchange: "", routingKey: "q", mandatory: true, properties: {}, body: Buffer.from("ours") })
      writer.flush()
      expect(model.connection.stream.bytesWritten).toBeGreaterThan(before)
      yield* eventuallyEqual(() => confirmed, [{ deliveryTag: 1, multiple: false }])
      expect(yield* client.takeAll("q")).toMatchObject([{ text: "ours" }])
    })
  )

  it.live(
    "sends a method ahead of the channel's next call, and awaits no answer to it",
    onVhost(function* ({ vhost }) {
      const { channel } = yield* open(vhost.url)
      Internals.sendMethod(channel, QUEUE_DECLARE, { queue: "new", durable: true, nowait: true })
      expect(yield* Effect.promise(() => channel.checkQueue("new"))).toMatchObject({ queue: "new" })
      // These are amqplib's defaults for what was left out, or the broker would refuse them.
      expect(yield* Effect.promise(() => channel.assertQueue("new"))).toMatchObject({ queue: "new" })
    })
  )

  it.live(
    "has a socket that counts our bytes until it is done with them",
    onVhost(function* ({ proxy }) {
      const { model } = yield* open(proxy.url)
      const writer = writerOn(model)
      const message = {
        exchange: "",
        routingKey: "nowhere",
        mandatory: false,
        properties: {},
        body: Buffer.alloc(60_000)
      }
      proxy.stall("client")
      for (let count = 0; count < 1000 && Internals.unsentBytes(model) === 0; count++) writer.publish(1, message)
      expect(Internals.unsentBytes(model)).toBeGreaterThan(60_000)
      writer.flush()
      proxy.resume()
      yield* eventuallyEqual(() => Internals.unsentBytes(model), 0)
    })
  )

  it.live(
    "hands our reader a read as it is, without a copy",
    onVhost(function* ({ vhost }) {
      const { channel, model } = yield* open(vhost.url)
      const socket = model.connection.stream
      const read = socket.read.bind(socket)
      const [reads, shown] = [[], []]
      socket.read = (size) => reads[reads.push(read(size)) - 1]
      Internals.takeFramesWith(model, (bytes) => (shown.push(bytes), 0))
      yield* Effect.promise(() => channel.checkQueue("q"))
      expect(shown.find((bytes) => bytes.length > 0)).toBe(reads.find((bytes) => bytes !== null))
    })
  )

  it.live.each([1, 50, 65_536])("leaves every frame of a message to our reader, with reads of %i bytes", (size) =>
    onVhost(function* ({ client, vhost }) {
      const { channel, model } = yield* open(vhost.url)
      const socket = model.connection.stream
      const read = socket.read.bind(socket)
      socket.read = () => (socket.readableLength > size ? read(size) : read())
      const reader = new Reader()
      Internals.takeFramesWith(model, reader.take)
      const bodies = ["", "a", "b".repeat(300), "", "c"]
      const seen = []
      reader.attach(2, { delivered: (_, { body, properties }) => seen.push([`${body}`, properties.messageId]) })
      yield* client.publishAll("q", bodies, (index) => ({ messageId: `id ${index}` }))
      yield* Effect.promise(() => channel.consume("q", () => seen.push("through amqplib")))
      yield* eventually(() => seen.length === bodies.length)
      expect(seen).toEqual(bodies.map((body, index) => [body, `id ${index}`]))
    })()
  )
})
