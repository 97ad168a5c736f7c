// Every use of amqplib that its documentation does not cover. test/internal/transport/amqplib holds each one.
import type * as Amqp from "amqplib"
import type { Writable } from "node:stream"

interface Internals {
  readonly frameMax: number
  readonly stream: Writable
  readonly unparsed: { readonly bytes: Buffer; append(read: Buffer): void; keepOnly(rest: Buffer): void }
  recvFrame(): unknown
  sendBytes(bytes: Uint8Array): void
}

const internalsOf = (model: Amqp.ChannelModel): Internals => model.connection as unknown as Internals

export const frameMax = (model: Amqp.ChannelModel): number => internalsOf(model).frameMax

/** Writes to the socket now. amqplib's own frames wait for a turn of the event loop, so these overtake. */
export const sendBytes = (model: Amqp.ChannelModel, bytes: Uint8Array): void => internalsOf(model).sendBytes(bytes)

/** A write counts here until the socket is done with its bytes. */
export const unsentBytes = (model: Amqp.ChannelModel): number => internalsOf(model).stream.writableLength

export const channelNumber = (channel: Amqp.Channel): number => (channel as unknown as { ch: number }).ch

/** Sends a method ahead of the channel's next call, and expects no answer. A flag that is left out is off. */
export const sendMethod = (channel: Amqp.Channel, id: number, fields: object): void =>
  (channel as unknown as { sendImmediately(id: number, fields: object): void }).sendImmediately(id, fields)

/** amqplib tracks confirms by its own count of publishes, and never sees ours. */
export const takeOverConfirms = (channel: Amqp.Channel): void => {
  channel.removeAllListeners("ack")
  channel.removeAllListeners("nack")
}

/** Shows `take` what has been read before amqplib parses each frame. It gives the number of bytes that it has used. */
export const takeFramesWith = (model: Amqp.ChannelModel, take: (bytes: Buffer) => number): void => {
  const connection = internalsOf(model)
  const { unparsed } = connection
  const append = unparsed.append.bind(unparsed)
  const receive = connection.recvFrame.bind(connection)
  // amqplib would copy every read into a buffer of twice its size.
  unparsed.append = (read) => (unparsed.bytes.length === 0 ? unparsed.keepOnly(read) : append(read))
  // amqplib calls recvFrame again after each read from the socket, so no complete frame gets past this.
  connection.recvFrame = () => {
    const { bytes } = unparsed
    const taken = take(bytes)
    if (taken > 0) unparsed.keepOnly(bytes.subarray(taken))
    return receive()
  }
}
