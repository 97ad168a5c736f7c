// Every use of amqplib that its documentation does not cover. test/internal/transport/amqplib holds each one.
import type * as Amqp from "amqplib"

interface Internals {
  readonly frameMax: number
  readonly unparsed: { readonly bytes: Buffer; keepOnly(rest: Buffer): void }
  recvFrame(): unknown
  sendBytes(bytes: Buffer): void
}

const internalsOf = (model: Amqp.ChannelModel): Internals => model.connection as unknown as Internals

export const frameMax = (model: Amqp.ChannelModel): number => internalsOf(model).frameMax

/** Writes whole frames to the socket now. amqplib's own frames wait for a turn of the event loop, so these overtake. */
export const sendBytes = (model: Amqp.ChannelModel, frames: Buffer): void => internalsOf(model).sendBytes(frames)

export const channelNumber = (channel: Amqp.Channel): number => (channel as unknown as { ch: number }).ch

/** amqplib tracks confirms by its own count of publishes, and never sees ours. */
export const takeOverConfirms = (channel: Amqp.Channel): void => {
  channel.removeAllListeners("ack")
  channel.removeAllListeners("nack")
}

const HEADER_FRAME = 2
const BASIC_PROPERTIES = 60

/** Makes `properties` of every message on this connection what `decode` returns for the property flags at `at`. */
export const decodePropertiesWith = (
  model: Amqp.ChannelModel,
  decode: (bytes: Buffer, at: number) => unknown
): void => {
  const connection = internalsOf(model)
  const receive = connection.recvFrame.bind(connection)
  // amqplib calls recvFrame again after each read from the socket, so no complete header frame gets past this.
  connection.recvFrame = () => {
    const bytes = connection.unparsed.bytes
    if (bytes.length < 7 || bytes[0] !== HEADER_FRAME) return receive()
    const end = 8 + bytes.readUInt32BE(3)
    if (bytes.length < end) return receive()
    connection.unparsed.keepOnly(bytes.subarray(end))
    const size = bytes.readUIntBE(13, 6)
    return { id: BASIC_PROPERTIES, channel: bytes.readUInt16BE(1), size, fields: decode(bytes, 19) }
  }
}
