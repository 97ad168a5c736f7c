import { Decimal, type Headers, type Value } from "../../../Headers.ts"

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
