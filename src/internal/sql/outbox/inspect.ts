// What someone on call asks of the outbox: how far behind it is, and which rows are set aside.
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import type { SqlError } from "effect/sql/SqlError"
import type { BrokerError } from "../../../BrokerError.ts"
import type { ListOptions, Selection, SetAside, Stats } from "../../../sql/Outbox.ts"
import * as Check from "../../options.ts"
import * as Metrics from "../../telemetry/metrics.ts"
import type { Database } from "../database.ts"

export const measure: (database: Database) => Effect.Effect<Stats, SqlError> = Effect.fnUntraced(function* ({
  names,
  sql
}) {
  const [row] = yield* sql.unsafe<{ backlog: number; aside: number; age: number | null }>(
    `SELECT count(*) FILTER (WHERE set_aside_at IS NULL)::float8 AS backlog, count(set_aside_at)::float8 AS aside,
       extract(epoch FROM clock_timestamp() - min(created_at) FILTER (WHERE set_aside_at IS NULL))::float8 AS age
     FROM ${names.table}`
  )
  const [backlog, setAside, seconds] = [row?.backlog ?? 0, row?.aside ?? 0, Math.max(0, row?.age ?? 0)]
  const context = yield* Effect.context<never>()
  const labels = { table: names.label }
  Metrics.outboxBacklog(labels).updateUnsafe(backlog, context)
  Metrics.outboxOldestAge(labels).updateUnsafe(seconds, context)
  Metrics.outboxSetAside(labels).updateUnsafe(setAside, context)
  return { backlog, oldestAge: Duration.millis(Math.round(seconds * 1000)), setAside }
})

const SELECTED = `set_aside_at IS NOT NULL AND ($1::bigint[] IS NULL OR id = ANY ($1::bigint[]))
  AND ($2::text IS NULL OR destination = $2)`

const rowId = (field: string, id: string): string => {
  if (/^\s*\d{1,18}\s*$/.test(id)) return id
  throw Check.invalid(field, "expected the id of a row, as listSetAside gives it, which is not the message id")
}

const parameters = ({ destination, ids }: Selection): Array<unknown> => [
  ids?.map((id) => rowId("ids", id)) ?? null,
  destination === undefined ? null : Check.name("destination", destination)
]

const textIn = (envelope: unknown, name: string): string =>
  Predicate.hasProperty(envelope, name) && Predicate.isString(envelope[name]) ? envelope[name] : ""

interface Listed extends Pick<SetAside, "id" | "destination" | "error" | "attempts"> {
  readonly envelope: string
  readonly size: number
  readonly created: number
  readonly aside: number
}

type Failure = BrokerError | SqlError

export const list: (database: Database, options: ListOptions) => Effect.Effect<Array<SetAside>, Failure> =
  Effect.fnUntraced(function* ({ names, sql }, options) {
    const rows = yield* sql.unsafe<Listed>(
      `SELECT id::text, destination, coalesce(error, '') AS error, attempts, envelope::text, octet_length(body) AS size,
         extract(epoch FROM created_at)::float8 AS created, extract(epoch FROM set_aside_at)::float8 AS aside
       FROM ${names.table} AS outbox WHERE ${SELECTED} AND id > $3::bigint ORDER BY outbox.id LIMIT $4`,
      yield* Check.checked(() => [
        ...parameters(options),
        rowId("after", options.after ?? "0"),
        Check.integer("limit", options.limit ?? 100, 1, 10_000)
      ])
    )
    return rows.map(({ aside, created, envelope, size, ...row }) => {
      const stored: unknown = JSON.parse(envelope)
      return {
        ...row,
        messageId: textIn(stored, "messageId"),
        routingKey: textIn(stored, "routingKey"),
        bodySize: size,
        createdAt: new Date(created * 1000),
        setAsideAt: new Date(aside * 1000)
      }
    })
  })

const change = Effect.fnUntraced(function* ({ sql }: Database, statement: string, values: () => Array<unknown>) {
  const [row] = yield* sql.unsafe<{ count: number }>(
    `WITH changed AS (${statement} WHERE ${SELECTED} RETURNING 1) SELECT count(*)::float8 AS count FROM changed`,
    yield* Check.checked(values)
  )
  return row?.count ?? 0
})

export const retry = (database: Database, selection: Selection): Effect.Effect<number, Failure> =>
  change(
    database,
    `UPDATE ${database.names.table} SET set_aside_at = NULL, not_before = '-infinity', attempts = 0, error = NULL`,
    () => parameters(selection)
  )

export const discard = (database: Database, selection: Selection): Effect.Effect<number, Failure> =>
  change(database, `DELETE FROM ${database.names.table}`, () => {
    if (selection.ids !== undefined || selection.destination !== undefined) return parameters(selection)
    throw Check.invalid("ids", "say which rows to delete, by ids or by destination")
  })
