// Version 1 of a pack. Stored format: the body is the items one after another, each as five fields with a big-endian
// length in front. Four are UTF-8 with a one-byte length, where empty means absent: message id, correlation id, type and
// traceparent. The last is the item's body, with a four-byte length.
import { isUtf8 } from "node:buffer"
import { writeShortString } from "../format/shortString.ts"

export const CONTENT_TYPE = "application/vnd.effect-rabbitmq.pack"
export const VERSION_HEADER = "x-pack-version"
export const ITEM_TYPE_HEADER = "x-pack-content-type"
export const VERSION: number = 1
export const MAX_ITEMS: number = 4096

const contentTypes = /^\s*application\/vnd\.effect-rabbitmq\.pack\s*(;|$)/i

/** A media type has no letter case, and may have parameters. The usual ones are too short to need a look. */
export const isPack = (contentType: string | undefined): boolean =>
  contentType !== undefined && contentType.length >= CONTENT_TYPE.length && contentTypes.test(contentType)

export interface Item {
  readonly messageId: string | undefined
  readonly correlationId: string | undefined
  readonly type: string | undefined
  readonly traceparent: string | undefined
  readonly body: Uint8Array
}

const sizeOfText = (text: string | undefined): number => (text === undefined ? 0 : Buffer.byteLength(text))

export const sizeOf = ({ body, correlationId, messageId, traceparent, type }: Item): number =>
  8 + sizeOfText(messageId) + sizeOfText(correlationId) + sizeOfText(type) + sizeOfText(traceparent) + body.length

/** `size` is the sum of the items' sizes. */
export const encode = (items: ReadonlyArray<Item>, size: number): Buffer => {
  const pack = Buffer.allocUnsafe(size)
  let at = 0
  for (const { body, correlationId, messageId, traceparent, type } of items) {
    at = writeShortString(pack, writeShortString(pack, at, messageId ?? ""), correlationId ?? "")
    at = writeShortString(pack, writeShortString(pack, at, type ?? ""), traceparent ?? "")
    pack.set(body, pack.writeUInt32BE(body.length, at))
    at += 4 + body.length
  }
  return pack.subarray(0, at)
}

/** Throws for a pack that is empty, cut off, over the limit, or has text that is not UTF-8. */
export const decode = (body: Uint8Array): Array<Item> => {
  const pack = Buffer.from(body.buffer, body.byteOffset, body.length)
  const items: Array<Item> = []
  let at = 0
  const take = (size: number): number => {
    if (at + size > pack.length) throw new RangeError("the pack is cut off")
    return (at += size) - size
  }
  const text = (): string | undefined => {
    const size = pack.readUInt8(take(1))
    if (size === 0) return undefined
    const value = pack.toString("utf8", take(size), at)
    // Replacement characters would change an id, and could make it too long for the item's copy.
    if (value.includes("\uFFFD") && !isUtf8(pack.subarray(at - size, at))) {
      throw new RangeError(`item ${items.length + 1} of the pack has text that is not UTF-8`)
    }
    return value
  }
  do {
    if (items.length === MAX_ITEMS) throw new RangeError(`the pack has more than ${MAX_ITEMS} items`)
    items.push({
      messageId: text(),
      correlationId: text(),
      type: text(),
      traceparent: text(),
      body: pack.subarray(take(pack.readUInt32BE(take(4))), at)
    })
  } while (at < pack.length)
  return items
}
