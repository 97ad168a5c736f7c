// A topology as AMQP methods that ask for no answer, so that it does not cost a round trip for each of its parts.
import { Decimal, type Headers, type Value } from "../../../Headers.ts"
import type { Topology } from "../../../Topology.ts"
import { EXCHANGE_DECLARE, QUEUE_BIND, QUEUE_DECLARE } from "./frames.ts"
import type { Method } from "./internals.ts"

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

const method = (id: number, fields: object, table: Headers): Method => ({
  id,
  fields: { ...fields, arguments: toAmqpTable(table), nowait: true }
})

export const declarations = ({ bindings, exchanges, queues }: Topology): Array<Method> => [
  ...exchanges.map(({ arguments: table, durable, name, type }) =>
    method(EXCHANGE_DECLARE, { exchange: name, type, durable }, table)
  ),
  ...queues.map(({ arguments: table, name }) => method(QUEUE_DECLARE, { queue: name, durable: true }, table)),
  ...bindings.map(({ arguments: table, exchange, queue, routingKey }) =>
    method(QUEUE_BIND, { exchange, queue, routingKey }, table)
  )
]
