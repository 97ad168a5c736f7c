// Not a client: the least that any client could ask of the broker. After the handshake it decodes nothing, sends one
// ack for each read, and publishes one ready-made message over and over.
import amqp from "amqplib"

const DELIVER = 0x3c003c
const ACK = 0x3c0050

const ackFrame = (tag) => {
  const frame = Buffer.from("0100010000000d003c0050000000000000000001ce", "hex")
  frame.writeUInt32BE(tag, 15)
  return frame
}

/** Takes the socket from amqplib. `onRead` gets the deliveries and the confirms so far. */
const takeOver = (model, onRead) => {
  const socket = model.connection.stream
  let rest = Buffer.alloc(0)
  let delivered = 0
  let confirmed = 0
  socket.removeAllListeners("readable").on("data", (chunk) => {
    const bytes = rest.length === 0 ? chunk : Buffer.concat([rest, chunk])
    let at = 0
    for (let end; at + 7 <= bytes.length && (end = at + 8 + bytes.readUInt32BE(at + 3)) <= bytes.length; at = end) {
      const method = bytes[at] === 1 ? bytes.readUInt32BE(at + 7) : 0
      if (method === DELIVER) delivered++
      if (method === ACK) confirmed = Math.max(confirmed, bytes.readUInt32BE(at + 15))
    }
    rest = bytes.subarray(at)
    onRead(delivered, confirmed)
  })
  return socket.resume()
}

/** The frames of one publish, as amqplib encodes them. */
const framesOf = (channel, queue, body) => {
  const frames = []
  channel.connection.channels[channel.ch].buffer.write = (frame) => frames.push(frame)
  channel.sendToQueue(queue, body, { persistent: true, mandatory: true, contentType: "application/json" })
  return Buffer.concat(frames)
}

/** Dials again the moment that its one connection ends, and declares nothing. */
const redial = async (url, work) => {
  const model = await amqp.connect(url, { noDelay: true })
  model.on("error", () => {}).on("close", () => redial(url, work).catch(() => {}))
  const channel = await model.createChannel()
  await channel.consume(work.queue, (message) => {
    work.onMessage(JSON.parse(message.content.toString()))
    channel.ack(message)
  })
}

export const connect = async (url, { bytes, recovers }) => {
  if (recovers) return { consume: (work) => redial(url, work) }
  const models = await Promise.all([0, 1].map(() => amqp.connect(url, { noDelay: true })))
  for (const model of models) model.on("error", () => {})
  const [source, sink] = await Promise.all([models[0].createChannel(), models[1].createConfirmChannel()])

  /** Gives the function that publishes until `total` are sent. */
  const publisher = (queue, onConfirms) => {
    const frames = framesOf(sink, queue, Buffer.alloc(bytes, "a"))
    const socket = takeOver(models[1], (_, confirmed) => onConfirms(confirmed))
    let sent = 0
    return (total) => {
      if (total > sent) socket.write(Buffer.alloc((total - sent) * frames.length, frames))
      sent = Math.max(sent, total)
    }
  }

  return {
    consume: async ({ forwardTo, onMessage, prefetch, queue }) => {
      await source.prefetch(prefetch)
      let acked = 0
      const ack = (tag) => {
        if (tag > acked) socket.write(ackFrame(tag))
        for (; acked < tag; acked++) onMessage()
      }
      const socket = takeOver(models[0], forwardTo === undefined ? ack : publisher(forwardTo, ack))
      source.consume(queue, () => {}).catch(() => {})
    },
    /** For one message at a time. */
    sender: (queue) => {
      let sent = 0
      let onConfirm
      const sendUpTo = publisher(queue, (confirmed) => confirmed === sent && onConfirm())
      return () =>
        new Promise((resolve) => {
          onConfirm = resolve
          sendUpTo(++sent)
        })
    },
    publishMany: (queue, { count, inFlight }) =>
      new Promise((resolve) => {
        const sendUpTo = publisher(queue, (confirmed) =>
          confirmed === count ? resolve() : sendUpTo(Math.min(count, confirmed + inFlight))
        )
        sendUpTo(inFlight)
      }),
    close: () => models.forEach((model) => model.connection.stream.destroy(new Error("done")))
  }
}
