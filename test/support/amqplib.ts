import { createRequire } from "node:module"

const require = createRequire(import.meta.url)

/** One of amqplib's own modules, which its package does not export, to compare the library's wire format with. */
export const amqplibModule = (name: "codec" | "defs" | "frame") =>
  createRequire(require.resolve("amqplib"))(`./lib/${name}.js`)

/** The header and body frames of a message, as amqplib encodes them. */
export const contentFrames = (
  channel: number,
  { body, properties }: { body: Buffer; properties: object },
  piece: number
) => {
  const defs = amqplibModule("defs")
  return [
    defs.encodeProperties(defs.BasicProperties, channel, body.length, properties),
    ...Array.from({ length: Math.ceil(body.length / piece) }, (_, index) =>
      amqplibModule("frame").makeBodyFrame(channel, body.subarray(index * piece, (index + 1) * piece))
    )
  ]
}
