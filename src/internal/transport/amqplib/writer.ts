// Encodes publishes and settlements, and hands the socket all those of one turn of the event loop in one write.
// A large body goes at once, without a copy.
// Invariant: between calls, slab[sent, used) holds the whole messages and settlements that are not written yet.
import { writeShortString } from "../../format/shortString.ts"
import type { Outgoing, Settlement } from "../transport.ts"
import { ACK, BASIC, BODY, FRAME_END, FRAME_OVERHEAD, HEADER, METHOD, NACK, PUBLISH, writeUInt64 } from "./frames.ts"
import * as Properties from "./properties.ts"

const SLAB_BYTES = 128 * 1024
/** Above this, a piece of a body costs more to copy than to write by itself. */
const MAX_COPIED_BYTES = 96 * 1024
const MAX_PUBLISH_FRAME = FRAME_OVERHEAD + 7 + 2 * 256
const MAX_HEADER_FRAME = FRAME_OVERHEAD + 12 + Properties.MAX_SIZE_WITHOUT_HEADERS
const SETTLEMENT_FRAME = FRAME_OVERHEAD + 13

export interface Outlet {
  send(bytes: Uint8Array): void
  /** Whether it is done with all the bytes that it was given. */
  isDrained(): boolean
}

export class Writer {
  readonly #frameMax: number
  readonly #outlet: Outlet
  #slab: Buffer = Buffer.alloc(0)
  #sent = 0
  #used = 0
  #scheduled = false

  constructor(frameMax: number, outlet: Outlet) {
    this.#frameMax = frameMax
    this.#outlet = outlet
  }

  /** False, with nothing written, when the properties do not fit a frame. The body must never change. */
  publish(channel: number, { body, exchange, mandatory, properties, routingKey }: Outgoing): boolean {
    const piece = this.#frameMax - FRAME_OVERHEAD
    const copies = Math.min(body.length, piece) <= MAX_COPIED_BYTES
    const bodyFrames = (copies ? body.length : 0) + Math.ceil(body.length / piece) * FRAME_OVERHEAD
    const slab = this.#reserve(MAX_PUBLISH_FRAME + MAX_HEADER_FRAME + (properties.headers?.length ?? 0) + bodyFrames)

    let at = slab.writeUInt16BE(0, slab.writeUInt32BE(PUBLISH, this.#used + 7))
    at = writeShortString(slab, writeShortString(slab, at, exchange), routingKey)
    const header = this.#frame(METHOD, channel, this.#used, slab.writeUInt8(mandatory ? 1 : 0, at))

    at = Properties.encode(slab, writeUInt64(slab, body.length, slab.writeUInt32BE(BASIC, header + 7)), properties)
    at = this.#frame(HEADER, channel, header, at)
    if (at - header > this.#frameMax) return false

    if (!copies) {
      this.#used = at
      this.#sendInPlace(channel, body, piece)
      return true
    }
    for (let offset = 0; offset < body.length; offset += piece) {
      const part = body.length <= piece ? body : body.subarray(offset, offset + piece)
      slab.set(part, at + 7)
      at = this.#frame(BODY, channel, at, at + 7 + part.length)
    }
    this.#used = at
    if (!this.#scheduled) {
      this.#scheduled = true
      setImmediate(this.#flushScheduled)
    }
    return true
  }

  settle(channel: number, settlements: ReadonlyArray<Settlement>): void {
    const slab = this.#reserve(settlements.length * SETTLEMENT_FRAME)
    for (const { multiple, tag, verdict } of settlements) {
      const at = writeUInt64(slab, tag, slab.writeUInt32BE(verdict === "ack" ? ACK : NACK, this.#used + 7))
      const bits = (multiple ? 1 : 0) | (verdict === "requeue" ? 2 : 0)
      this.#used = this.#frame(METHOD, channel, this.#used, slab.writeUInt8(bits, at))
    }
    this.flush()
  }

  flush(): void {
    if (this.#sent === this.#used) return
    const frames = this.#slab.subarray(this.#sent, this.#used)
    this.#sent = this.#used
    this.#outlet.send(frames)
  }

  /** All of it is written now, so that no frame of amqplib's can come between the pieces. */
  #sendInPlace(channel: number, body: Uint8Array, piece: number): void {
    for (let offset = 0; offset < body.length; offset += piece) {
      const part = body.subarray(offset, offset + piece)
      this.#used = this.#open(BODY, channel, this.#used, part.length)
      this.flush()
      this.#outlet.send(part)
      this.#slab[this.#used++] = FRAME_END
    }
    this.flush()
  }

  readonly #flushScheduled = (): void => {
    this.#scheduled = false
    this.flush()
  }

  // New slabs drive V8 to full collections, so a full one is used again unless the socket is still reading it.
  #reserve(size: number): Buffer {
    if (this.#used + size > this.#slab.length) {
      this.flush()
      const length = Math.max(size, SLAB_BYTES)
      if (length !== this.#slab.length || !this.#outlet.isDrained()) this.#slab = Buffer.allocUnsafeSlow(length)
      this.#sent = this.#used = 0
    }
    return this.#slab
  }

  /** Puts the frame around a payload that lies between `start + 7` and `end`. */
  #frame(type: number, channel: number, start: number, end: number): number {
    this.#open(type, channel, start, end - start - 7)
    this.#slab[end] = FRAME_END
    return end + 1
  }

  /** Writes what comes before a payload, and gives the payload's place. */
  #open(type: number, channel: number, start: number, size: number): number {
    this.#slab[start] = type
    return this.#slab.writeUInt32BE(size, this.#slab.writeUInt16BE(channel, start + 1))
  }
}
