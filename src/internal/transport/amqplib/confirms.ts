// Pairs the broker's confirms and returns with the publishes of one channel.
import { isDeepStrictEqual } from "node:util"
import * as Table from "../../format/table.ts"
import type { Confirmation, Envelope, Outgoing } from "../transport.ts"

interface Pending {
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
  readonly #pending = new Map<number, Pending>()
  #next = 1
  /** No sequence number below this is pending. */
  #lowest = 1

  add(message: Outgoing, done: Pending["done"]): void {
    this.#pending.set(this.#next++, { message, done, returned: false })
  }

  /** A return carries no sequence number and ids can repeat, so it is known by all that decides a route. */
  returned({ body, exchange, properties, routingKey }: Envelope): void {
    let best: Pending | undefined
    let bestLikeness = -2
    for (const pending of this.#pending.values()) {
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
    const first = multiple ? this.#lowest : sequence
    if (first <= this.#lowest) this.#lowest = Math.max(this.#lowest, sequence + 1)
    for (let next = first; next <= sequence; next++) {
      const pending = this.#pending.get(next)
      if (pending === undefined) continue
      this.#pending.delete(next)
      pending.done(pending.returned ? "returned" : confirmation)
    }
  }

  clear(): void {
    this.#pending.clear()
  }
}
