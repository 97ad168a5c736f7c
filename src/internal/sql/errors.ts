// Reads a database error. A driver's own message is only "Query failed": what the server said is in its cause.
import * as Cause from "effect/Cause"
import * as Predicate from "effect/Predicate"
import { isSqlError, type SqlError } from "effect/sql/SqlError"
import { describe, summarize } from "../telemetry/causes.ts"
import { printable } from "../telemetry/printable.ts"

const field = ({ reason: { cause } }: SqlError, name: string): string | undefined =>
  Predicate.hasProperty(cause, name) && Predicate.isString(cause[name]) ? cause[name] : undefined

export const explain = (failure: unknown): string => {
  const error = Cause.isCause(failure) ? Cause.squash(failure) : failure
  if (!isSqlError(error)) return summarize(error)
  const code = field(error, "code")
  const message = field(error, "message") || describe(error).message
  return printable(code === undefined ? message : `${message} (${code})`)
}

/**
 * Whether the values of this one message are what the database refused. `isRetryable` would not do: it is false for a
 * missing table, a changed password, a full disk and a server that shuts down, which fail every message alike.
 */
export const blamesTheData = (error: SqlError): boolean => {
  const code = field(error, "code") ?? ""
  // A foreign key may be waiting for a message that was overtaken, and a sequence that ran out fails them all.
  if (code === "23503" || code === "2200H") return false
  // Without a constraint's name, it is a partition that nobody has created yet.
  if (code === "23514") return field(error, "constraint") !== undefined
  return /^2[23]...$/.test(code)
}
