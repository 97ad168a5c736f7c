// Gathers the publishes of one turn of the event loop into packs. No item waits for a timer.
import { randomUUID } from "node:crypto"
import type * as WorkQueue from "../../WorkQueue.ts"
import * as Table from "../format/table.ts"
import type { Outbound } from "../publish/outbound.ts"
import type { AnyOptions } from "../publish/prepare.ts"
import type { Done, Request, Ticket } from "../publish/request.ts"
import * as Format from "./format.ts"

type Bounds = NonNullable<WorkQueue.Any["packing"]>

const packable: ReadonlySet<string> = new Set(["messageId", "correlationId", "type"])

/** An item has no room for other options, so a publish that sets one travels as an ordinary message. */
export const isPackable = (options: AnyOptions): boolean => {
  for (const name in options) if (!packable.has(name) && Reflect.get(options, name) !== undefined) return false
  return true
}

/** All that is kept of an item while its pack waits for the confirm. */
class Slot implements Ticket {
  readonly #pack: Pack
  done: Done | undefined

  constructor(pack: Pack, done: Done) {
    this.#pack = pack
    this.done = done
    pack.wanted++
  }

  cancel(): void {
    if (this.done === undefined) return
    this.done = undefined
    if (--this.#pack.wanted === 0) this.#pack.ticket?.cancel()
  }
}

interface Item extends Format.Item {
  readonly request: Request
}

interface Pack {
  /** Emptied when it is sent. */
  readonly items: Array<Item>
  readonly slots: Array<Slot>
  size: number
  /** The publishes that still wait for it. */
  wanted: number
  ticket: Ticket | undefined
}

const requestFor = ({ request }: Item, items: ReadonlyArray<Item>, size: number): Request => {
  if (items.length === 1) return request
  const { contentType, deliveryMode, timestamp } = request.message.properties
  const headers = Table.encode({ [Format.VERSION_HEADER]: Format.VERSION, [Format.ITEM_TYPE_HEADER]: contentType })
  const properties = { contentType: Format.CONTENT_TYPE, headers, deliveryMode, timestamp, messageId: randomUUID() }
  return { ...request, message: { ...request.message, properties, body: Format.encode(items, size) } }
}

export class Packer {
  readonly #outbound: Outbound
  /** A definition's bounds are an object of its own, so they tell its pack from another's. */
  readonly #open = new Map<Bounds, Pack>()
  #scheduled = false

  constructor(outbound: Outbound) {
    this.#outbound = outbound
  }

  add(bounds: Bounds, request: Request, traceparent: string | undefined, done: Done): Ticket {
    const { body, properties } = request.message
    const { correlationId, messageId, type } = properties
    const item: Item = { messageId, correlationId, type, traceparent, body, request }
    const size = Format.sizeOf(item)
    const open = this.#open.get(bounds)
    const fits = open !== undefined && open.size + size <= bounds.maxBytes
    const pack: Pack = fits ? open : { items: [], slots: [], size: 0, wanted: 0, ticket: undefined }
    this.#open.set(bounds, pack)
    pack.size += size
    pack.items.push(item)
    const slot = new Slot(pack, done)
    const full = pack.slots.push(slot) >= bounds.maxItems
    // Only now, since an answer may come at once, and its caller publish again from inside this call.
    if (open !== undefined && !fits) this.#send(open)
    if (full) this.#close(bounds)
    else if (!this.#scheduled) {
      this.#scheduled = true
      setImmediate(() => {
        this.#scheduled = false
        this.flush()
      })
    }
    return slot
  }

  flush(): void {
    for (const bounds of Array.from(this.#open.keys())) this.#close(bounds)
  }

  #close(bounds: Bounds): void {
    const pack = this.#open.get(bounds)
    this.#open.delete(bounds)
    if (pack !== undefined) this.#send(pack)
  }

  #send(pack: Pack): void {
    const { slots } = pack
    const items = pack.items.splice(0).filter((_, index) => slots[index]?.done !== undefined)
    if (items[0] === undefined) return
    pack.ticket = this.#outbound.send(requestFor(items[0], items, pack.size), (failure) => {
      for (const slot of slots) slot.done?.(failure)
    })
  }
}
