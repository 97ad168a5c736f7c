// From RabbitMQ 4 a quorum queue deletes a message that has been put back 20 times. The library declares its own with a
// higher limit, but a policy lowers that and AMQP does not show policies. So in any DLQ a message that nears 20 is
// swapped for a copy, which starts at 0.
import * as Effect from "effect/Effect"
import type { Reason } from "../../PublishError.ts"
import type { Core } from "../connection/core.ts"
import { copyOf, originMarks } from "../format/copy.ts"
import { Header, reserved } from "../format/headers.ts"
import type { Route } from "../format/layout.ts"
import type { Message } from "../format/message.ts"
import * as Table from "../format/table.ts"
import { Watch } from "../runtime/watch.ts"
import type { Outgoing } from "../transport/transport.ts"
import { Courier } from "./courier.ts"
import type { Source } from "./letter.ts"
import type { Held } from "./scan.ts"

const DEFAULT_DELIVERY_LIMIT = 20

/** Half of the limit is left for looks that are cut short. A count beyond it shows that it does not apply. */
const isWorn = ({ message: { trail } }: Held): boolean =>
  trail.deliveryCount >= DEFAULT_DELIVERY_LIMIT / 2 && trail.deliveryCount <= DEFAULT_DELIVERY_LIMIT

const notCarried: ReadonlySet<string> = new Set([
  "CC",
  "BCC",
  "x-delivery-count",
  "x-acquired-count",
  Header.exchange,
  Header.routingKey,
  Header.userId
])

/** A copy that is still the same dead letter, with the record of its death. */
export const deadCopyOf = (message: Message, route: Route): Outgoing => {
  const copy = copyOf(message, route, originMarks(message.trail))
  const record = Table.filter(
    message.properties.headers ?? Table.empty,
    (name) => reserved.has(name) && !notCarried.has(name)
  )
  const headers = Buffer.concat([copy.properties.headers ?? Table.empty, record])
  return { ...copy, properties: { ...copy.properties, headers } }
}

export const renewer = (core: Core, source: Source): ((held: ReadonlyArray<Held>) => Effect.Effect<void>) => {
  const watch = new Watch()
  const courier = new Courier(core.outbound, watch)
  let refusal: Reason | undefined

  const swap = ({ hand, message, tag }: Held): void =>
    courier.send({
      queue: source.deadLetterQueue,
      owner: source.queue,
      messageFor: (route) => deadCopyOf(message, route),
      done: (reason) => (reason === undefined ? hand.ack(tag) : void (refusal ??= reason))
    })

  const swapAll = Effect.fnUntraced(function* (worn: ReadonlyArray<Held>) {
    for (const held of worn) swap(held)
    yield* watch.until(() => courier.pending === 0)
    for (const hand of new Set(worn.map((held) => held.hand))) hand.flush()
    if (refusal === undefined) return
    yield* Effect.logWarning(
      `Messages in "${source.deadLetterQueue}" have been looked at ${DEFAULT_DELIVERY_LIMIT / 2} times or more. ` +
        `Unless the queue has a higher delivery limit, as those that this library declares do, RabbitMQ 4 deletes ` +
        `them after ${DEFAULT_DELIVERY_LIMIT}. A fresh copy would prevent that, but ${refusal.message}`
    )
  })

  return (held) => {
    const worn = refusal === undefined ? held.filter(isWorn) : []
    // An interruption between a copy and its ack would leave the dead letter there twice.
    return worn.length === 0 ? Effect.void : Effect.uninterruptible(swapAll(worn))
  }
}
