// From RabbitMQ 4 a quorum queue deletes a message that has been put back 20 times, unless it was declared with another
// limit, as the library's are. In any other DLQ a message that nears the limit is swapped for a copy, which starts at 0.
import * as Effect from "effect/Effect"
import type { Reason } from "../../PublishError.ts"
import type { Core } from "../connection/core.ts"
import { withChannel } from "../connection/declarer.ts"
import { copyOf, originMarks } from "../format/copy.ts"
import { Header, reserved } from "../format/headers.ts"
import type { Route } from "../format/layout.ts"
import { MAX_INT32 } from "../format/limits.ts"
import type { Message } from "../format/message.ts"
import * as Table from "../format/table.ts"
import type { Connection, Outgoing } from "../transport/transport.ts"
import { requestOf } from "./courier.ts"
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

export const renewer = (
  core: Core,
  connection: Connection,
  queue: string
): ((held: ReadonlyArray<Held>) => Effect.Effect<void>) => {
  let needed: boolean | undefined

  // AMQP shows a queue's arguments only by accepting or refusing them. The queue exists, so this creates nothing.
  const unlimited = { name: queue, arguments: { "x-queue-type": "quorum", "x-delivery-limit": MAX_INT32 } }
  const mayHaveLimit = core.declarer.enabled
    ? Effect.isFailure(withChannel(connection, (channel) => channel.declareQueue(unlimited)))
    : Effect.succeed(true)

  const swap = ({ hand, message, tag }: Held): Effect.Effect<void, Reason> =>
    Effect.callback((resume) => {
      const copy = deadCopyOf(message, { exchange: "", routingKey: queue, topology: undefined })
      core.outbound.send(requestOf(copy), (reason) => {
        if (reason === undefined) hand.ack(tag)
        resume(reason === undefined ? Effect.void : Effect.fail(reason))
      })
    })

  return Effect.fnUntraced(function* (held) {
    const worn = held.filter(isWorn)
    if (worn.length === 0 || !(needed ??= yield* mayHaveLimit)) return
    // An interruption between a copy and its ack would leave the dead letter there twice.
    const results = yield* Effect.uninterruptible(
      Effect.forEach(worn, (one) => Effect.result(swap(one)), { concurrency: "unbounded" })
    )
    const failed = results.find((result) => result._tag === "Failure")
    if (failed === undefined) return
    needed = false
    yield* Effect.logWarning(
      `Messages in "${queue}" have been looked at ${DEFAULT_DELIVERY_LIMIT / 2} times or more. Unless the queue has a ` +
        `higher delivery limit, RabbitMQ 4 deletes them after ${DEFAULT_DELIVERY_LIMIT}. A fresh copy would prevent ` +
        `that, but ${failed.failure.message}`
    )
  })
}
