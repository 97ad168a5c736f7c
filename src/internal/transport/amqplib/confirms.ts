// Pairs the broker's confirms and returns with the publishes of one channel.
import { isDeepStrictEqual } from "node:util"
import * as Table from "../../format/table.ts"
import { Chain, type Place } from "../../runtime/chain.ts"
import type { Confirmation, Envelope, Outgoing } from "../transport.ts"

interface Pending {
  readonly sequence: number
  readonly message: Outgoing
  readonly done: (confirmation: Confirmation) => void
  returned: boolean
}

/** How many of the sent headers came back, or -1 if one differs. The broker drops BCC, and may add its own. */
const likeness = (sent: Buffer = Table.empty, returned: Buffer = Table.empty): number => {
  const names = new Set<string>()
  const ours = Table.filter(sent, (name) => name !== "BCC" && names.add(name).has(name))
  const theirs = Table.filter(returned, (name) => names.has(name))
  try {
    return ours.equals(theirs) || isDeepStrictEqual(Table.decode(ours), Table.decode(theirs)) ? names.size : -1
  } catch {
    return -1 // A copy's headers can be nested too deeply to decode.
  }
}

export class Confirms {
  readonly #pending = new Chain<Pending>()
  #next = 1
  /** A pending one beside the last that was searched for. The confirms that overtake a slow one come in rising runs. */
  #cursor: Place<Pending> | undefined

  add(message: Outgoing, done: Pending["done"]): void {
    this.#pending.add({ sequence: this.#next++, message, done, returned: false })
  }

  /** A return carries no sequence number and ids can repeat, so it is known by all that decides a route. */
  returned({ body, exchange, properties, routingKey }: Envelope): void {
    let best: Pending | undefined
    let bestLikeness = -2
    for (let place = this.#pending.first; place !== undefined; place = place.next) {
      const pending = place.item
      const { message } = pending
      if (pending.returned || !message.mandatory || message.properties.messageId !== properties.messageId) continue
      if (message.routingKey !== routingKey || message.exchange !== exchange) continue
      if (Buffer.compare(message.body, body) !== 0) continue
      const score = likeness(message.properties.headers, properties.headers)
      if (score > bestLikeness) [best, bestLikeness] = [pending, score]
    }
    if (best !== undefined) best.returned = true
  }

  confirm(sequence: number, multiple: boolean, confirmation: "confirmed" | "nacked"): void {
    for (let place; (place = multiple ? this.#pending.first : this.#find(sequence)) !== undefined;) {
      const pending = place.item
      if (pending.sequence > sequence) return
      if (place === this.#cursor) this.#cursor = place.next ?? place.previous
      place.leave()
      pending.done(pending.returned ? "returned" : confirmation)
      if (!multiple) return
    }
  }

  clear(): void {
    this.#cursor = undefined
    while (this.#pending.first !== undefined) this.#pending.first.leave()
  }

  /** The first that is pending from this number on. */
  #find(sequence: number): Place<Pending> | undefined {
    const cursor = this.#cursor
    let place = cursor !== undefined && cursor.item.sequence <= sequence ? cursor : this.#pending.first
    while (place !== undefined && place.item.sequence < sequence) place = place.next
    return (this.#cursor = place)
  }
}
