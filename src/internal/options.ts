// Checks of what users pass in. Each throws an InvalidOption that names the field.
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Formatter from "effect/Formatter"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import { BrokerError, InvalidOption } from "../BrokerError.ts"
import type { Headers } from "../Headers.ts"
import { isShortString, MAX_NAME_BYTES } from "./format/limits.ts"
import * as Table from "./format/table.ts"
import { printable } from "./telemetry/printable.ts"

export const invalid = (field: string, problem: string): InvalidOption =>
  new InvalidOption({ field, message: `Invalid ${field}: ${problem}` })

const expected = (field: string, what: string, value: unknown): InvalidOption =>
  invalid(field, `expected ${what}, got ${printable(Formatter.format(value), 60)}`)

export const integer = (field: string, value: number, min: number, max: number = Number.MAX_SAFE_INTEGER): number => {
  if (Number.isInteger(value) && value >= min && value <= max) return value
  throw expected(field, `a whole number from ${min} ${max === Number.MAX_SAFE_INTEGER ? "up" : `to ${max}`}`, value)
}

export const fraction = (field: string, value: number): number => {
  if (typeof value === "number" && value >= 0 && value <= 1) return value
  throw expected(field, "a number from 0 to 1", value)
}

const UNIT = /^(weeks|days|hours|minutes|(milli|micro|nano)?seconds)$/

/** Effect reads NaN, a Date and a misspelt unit, as in `{ minute: 5 }`, as no time at all. */
const passesForZero = (input: Duration.Input): boolean => {
  if (!Predicate.isObject(input) || Duration.isDuration(input)) return Number.isNaN(input)
  const parts = Object.entries(input)
  return parts.length === 0 || parts.some(([unit, amount]) => !UNIT.test(unit) || Number.isNaN(amount))
}

/** Whole milliseconds, rounded away from 0, or NaN for what is not a duration. */
export const toMillis = (input: Duration.Input): number => {
  const duration = Duration.fromInput(input)
  if (Option.isNone(duration) || passesForZero(input)) return NaN
  const exact = Duration.toMillis(duration.value)
  return exact < 0 ? Math.floor(exact) : Math.ceil(exact)
}

export const millis = (field: string, input: Duration.Input, min: number, max: number = Infinity): number => {
  const value = toMillis(input)
  if (value >= min && value <= max) return value
  const range = `${min} ms ${max === Infinity ? "or more" : `to ${Duration.format(Duration.millis(max))}`}`
  throw expected(field, `a duration of ${range}, such as "10 seconds"`, input)
}

export const oneOf = <const A extends string>(field: string, value: A, choices: ReadonlyArray<A>): A => {
  if (choices.includes(value)) return value
  throw expected(field, choices.map((choice) => `"${choice}"`).join(" or "), value)
}

export const shortString = <A extends string | undefined>(field: string, value: A): A => {
  if (value === undefined || isShortString(value)) return value
  throw expected(field, `text of at most ${MAX_NAME_BYTES} bytes`, value)
}

/** The name of a queue or an exchange, with room for a suffix of `reserved` bytes. */
export const name = (field: string, value: string, reserved: number = 0): string => {
  // RabbitMQ strips line ends from a name that it declares, and then no longer finds it.
  if (typeof value !== "string" || value.trim() === "" || /\p{Cc}/u.test(value)) {
    throw expected(field, "a name that is not blank and has no control characters", value)
  }
  const room = MAX_NAME_BYTES - reserved
  if (Buffer.byteLength(value) <= room) return value
  throw expected(
    field,
    `at most ${room} bytes${reserved > 0 ? ", which leaves room for its longest suffix" : ""}`,
    value
  )
}

export const table = (field: string, value: Headers): Headers => {
  try {
    Table.encode(value)
    return value
  } catch (error) {
    throw invalid(field, error instanceof Error ? error.message : String(error))
  }
}

/** Runs checks inside an Effect, where an impossible option is a typed failure. */
export const checked = <A>(check: () => A): Effect.Effect<A, BrokerError> =>
  Effect.suspend(() => {
    try {
      return Effect.succeed(check())
    } catch (reason) {
      return reason instanceof InvalidOption ? Effect.fail(new BrokerError({ reason })) : Effect.die(reason)
    }
  })
