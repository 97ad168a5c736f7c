// Decodes deliveries and returns straight from the bytes of a read. amqplib would round 64-bit headers, and makes several
// objects for each frame. Invariant: a channel has at most one message under way, and its frames come in order.
import { readShortString } from "../../format/shortString.ts"
import type { Envelope, Incoming } from "../transport.ts"
import { BODY, DELIVER, FRAME_END, FRAME_OVERHEAD, HEADER, METHOD, readUInt64, RETURN } from "./frames.ts"
import * as Properties from "./properties.ts"

export interface Receiver {
  delivered(consumerTag: string, message: Incoming): void
  returned(message: Envelope): void
}

const NO_BYTES = Buffer.alloc(0)

/** The message that is under way on one channel. Its names are kept, since the next mostly has the same. */
class Assembly {
  readonly #receiver: Receiver
  #consumerTag = ""
  /** 0 for a return. */
  #tag = 0
  #redelivered = false
  #exchange = ""
  #routingKey = ""
  #properties: Envelope["properties"] = {}
  /** Bytes of the body that are still to come. */
  missing = 0
  /** Only for a body that comes in pieces. */
  #body: Buffer | undefined

  constructor(receiver: Receiver) {
    this.#receiver = receiver
  }

  deliver(bytes: Buffer, start: number): void {
    const at = start + 1 + bytes.readUInt8(start)
    this.#consumerTag = readShortString(bytes, start, this.#consumerTag)
    this.#tag = readUInt64(bytes, at)
    this.#redelivered = (bytes.readUInt8(at + 8) & 1) === 1
    this.#route(bytes, at + 9)
  }

  return(bytes: Buffer, start: number): void {
    this.#tag = 0
    this.#route(bytes, start + 3 + bytes.readUInt8(start + 2))
  }

  header(bytes: Buffer, start: number): void {
    this.missing = readUInt64(bytes, start)
    this.#body = undefined
    this.#properties = Properties.decode(bytes, start + 8)
    if (this.missing === 0) this.#complete(NO_BYTES)
  }

  body(piece: Buffer): void {
    const body = this.#body ?? (piece.length >= this.missing ? piece : Buffer.allocUnsafe(this.missing))
    if (body !== piece) piece.copy(body, body.length - this.missing)
    this.missing -= piece.length
    this.#body = this.missing > 0 ? body : undefined
    if (this.#body === undefined) this.#complete(body)
  }

  #route(bytes: Buffer, at: number): void {
    this.#exchange = readShortString(bytes, at, this.#exchange)
    this.#routingKey = readShortString(bytes, at + 1 + bytes.readUInt8(at), this.#routingKey)
  }

  #complete(body: Buffer): void {
    const message: Incoming = {
      tag: this.#tag,
      redelivered: this.#redelivered,
      exchange: this.#exchange,
      routingKey: this.#routingKey,
      properties: this.#properties,
      body
    }
    if (message.tag === 0) this.#receiver.returned(message)
    else this.#receiver.delivered(this.#consumerTag, message)
  }
}

export class Reader {
  readonly #channels = new Map<number, Assembly>()
  /** Of a body frame that the last read cut off: its channel, and the bytes that are left of it, its end included. */
  #cutChannel = 0
  #cutLeft = 0

  attach(channel: number, receiver: Receiver): void {
    this.#channels.set(channel, new Assembly(receiver))
  }

  /** What still comes for the channel is dropped. */
  detach(channel: number): void {
    this.#channels.delete(channel)
  }

  /**
   * Takes frames of messages from the front, up to one that is incomplete or of another kind. Gives the bytes that it
   * took. Of a body it takes an incomplete frame too, so that a large one is copied only once.
   */
  readonly take = (bytes: Buffer): number => {
    let at = this.#cutLeft > 0 ? this.#takeCut(bytes, 0) : 0
    while (at + FRAME_OVERHEAD <= bytes.length) {
      const type = bytes[at]
      const channel = bytes.readUInt16BE(at + 1)
      const size = bytes.readUInt32BE(at + 3)
      const end = at + 7 + size
      const assembly = this.#channels.get(channel)
      if (end >= bytes.length && type === BODY && assembly !== undefined && size <= assembly.missing) {
        this.#cutChannel = channel
        this.#cutLeft = size + 1
        return this.#takeCut(bytes, at + 7)
      }
      if (end >= bytes.length || bytes[end] !== FRAME_END) break
      const kind = type === METHOD ? bytes.readUInt32BE(at + 7) : type
      if (kind === DELIVER) assembly?.deliver(bytes, at + 11)
      else if (kind === HEADER) assembly?.header(bytes, at + 11)
      else if (kind === BODY) assembly?.body(bytes.subarray(at + 7, end))
      else if (kind === RETURN) assembly?.return(bytes, at + 11)
      else break
      at = end + 1
    }
    return at
  }

  #takeCut(bytes: Buffer, at: number): number {
    const piece = bytes.subarray(at, at + this.#cutLeft - 1)
    const end = Math.min(bytes.length, at + this.#cutLeft)
    this.#cutLeft -= end - at
    if (this.#cutLeft === 0 && bytes[end - 1] !== FRAME_END) throw new Error("Invalid frame")
    if (piece.length > 0) this.#channels.get(this.#cutChannel)?.body(piece)
    return end
  }
}
