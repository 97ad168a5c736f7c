// Splits a pack into jobs that look like ordinary messages. Every consumer does this, whatever its definition says, so
// switching packing off strands nothing.
import { Job, type Origin } from "../consume/job.ts"
import { type Message, shortText, wholeNumber } from "../format/message.ts"
import * as Table from "../format/table.ts"
import { TRACEPARENT } from "../telemetry/tracing.ts"
import type { Verdict } from "../transport/transport.ts"
import * as Format from "./format.ts"

/** Settles the pack when all of its items are settled. */
class PackOrigin implements Origin {
  readonly items: Array<Job> = []
  readonly #pack: Job
  #settled = 0
  #verdict: Verdict = "ack"
  #whole: boolean | undefined

  constructor(pack: Job) {
    this.#pack = pack
  }

  get retiring(): boolean {
    return this.#pack.origin.retiring
  }

  /** Copies of the items that are left would go to the back of the queue. */
  keepOrder(): void {
    this.#whole = true
  }

  /** Else a pack goes back whole only if none of it has run. The item that asks has just been claimed for settling. */
  accepts(verdict: Verdict): boolean {
    if (verdict !== "requeue") return verdict === "ack"
    return (this.#whole ??= this.#settled === 0 && this.items.filter((item) => item.started).length <= 1)
  }

  // An item that could not be made safe by a copy takes the whole pack with it: duplicates, but no loss.
  settle(_: Job, verdict: Verdict): void {
    if (verdict !== "ack" && this.#verdict !== "requeue") this.#verdict = verdict
    if (++this.#settled === this.items.length) this.#pack.end(this.#verdict)
  }
}

const noHeaders = Object.freeze({})

/** The items of a pack as messages; nothing for an ordinary message. Throws for a pack that cannot be read. */
export const itemsOf = (pack: Message): Array<Message> | undefined => {
  if (!Format.isPack(pack.properties.contentType) || pack.unreadable !== undefined) return undefined
  if (wholeNumber(pack.headers[Format.VERSION_HEADER]) !== Format.VERSION) {
    throw new RangeError(`the pack's ${Format.VERSION_HEADER} is not ${Format.VERSION}. A newer release may read it`)
  }
  const { exchange, redelivered, routingKey, trail } = pack
  const contentType = shortText(pack.headers[Format.ITEM_TYPE_HEADER])
  const { timestamp } = pack.properties
  return Format.decode(pack.body).map(({ body, correlationId, messageId, traceparent, type }) => {
    const headers = traceparent === undefined ? noHeaders : { [TRACEPARENT]: traceparent }
    const properties = {
      contentType,
      correlationId,
      messageId,
      timestamp,
      type,
      headers: traceparent === undefined ? undefined : Table.encode(headers)
    }
    return { exchange, routingKey, properties, body, redelivered, headers, trail, unreadable: undefined }
  })
}

export const unpack = (job: Job): ReadonlyArray<Job> | undefined => {
  try {
    const messages = itemsOf(job.message)
    if (messages === undefined) return undefined
    const origin = new PackOrigin(job)
    for (const message of messages) origin.items.push(new Job(message, origin, job.tag))
    return origin.items
  } catch (error) {
    const unreadable = error instanceof Error ? error : new Error(String(error))
    return [new Job({ ...job.message, unreadable }, job.origin, job.tag)]
  }
}
