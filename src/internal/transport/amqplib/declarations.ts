// Declares a topology with methods that ask for no answer, so that it does not cost a round trip for each of its parts.
import type * as Amqp from "amqplib"
import { Decimal, type Headers, type Value } from "../../../Headers.ts"
import type { Topology } from "../../../Topology.ts"
import { EXCHANGE_DECLARE, QUEUE_BIND, QUEUE_DECLARE } from "./frames.ts"
import { sendMethod } from "./internals.ts"

const toAmqpValue = (value: Value | undefined): unknown => {
  if (typeof value === "bigint") return { "!": "int64", value }
  if (typeof value !== "object" || value === null || value instanceof Uint8Array) return value
  if (value instanceof Date) return { "!": "timestamp", value: Math.floor(value.getTime() / 1000) }
  if (value instanceof Decimal) return { "!": "decimal", value }
  return Array.isArray(value) ? value.map(toAmqpValue) : { "!": "table", value: toAmqpTable(value as Headers) }
}

/** Declaration arguments in amqplib's notation for the types that it would not guess. */
export const toAmqpTable = (table: Headers): Record<string, unknown> =>
  Object.fromEntries(Object.entries(table).map(([name, value]) => [name, toAmqpValue(value)]))

/** The broker carries out all that it was sent, even after an interruption, and a new queue takes it a while. */
const MAX_UNANSWERED = 32

/** `ping` resolves once the broker has carried out all that came before it. */
export const declare = async (
  channel: Amqp.Channel,
  { bindings, exchanges, queues }: Topology,
  ping: () => Promise<unknown>
): Promise<void> => {
  let sent = 0
  const send = async (id: number, fields: object, table: Headers): Promise<void> => {
    sendMethod(channel, id, { ...fields, arguments: toAmqpTable(table), nowait: true })
    if (++sent % MAX_UNANSWERED === 0) await ping()
  }

  for (const { arguments: table, durable, name, type } of exchanges) {
    await send(EXCHANGE_DECLARE, { exchange: name, type, durable: durable !== false }, table)
  }
  for (const { arguments: table, name } of queues) {
    if (table["x-queue-type"] === "quorum") await send(QUEUE_DECLARE, { queue: name, durable: true }, table)
    // Only to answer does the broker find out that a classic queue's node is dead. A delay that ends there is a loss.
    else await channel.assertQueue(name, { durable: true, arguments: toAmqpTable(table) })
  }
  for (const { arguments: table, exchange, queue, routingKey } of bindings) {
    await send(QUEUE_BIND, { exchange, queue, routingKey }, table)
  }
  await ping()
}
