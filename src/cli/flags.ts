// The arguments and flags that several commands share.
import * as Argument from "effect/cli/Argument"
import * as Flag from "effect/cli/Flag"
import * as Option from "effect/Option"
import type { Parser } from "../internal/config/values.ts"
import { describe } from "../internal/telemetry/causes.ts"

export const queue: Argument.Argument<string> = Argument.String("queue").pipe(
  Argument.withDescription("The work queue's name")
)

export const file: Argument.Argument<string> = Argument.String("file").pipe(
  Argument.withDescription("Default: standard input"),
  Argument.withDefault("-")
)

export const toggle = (name: string, description: string): Flag.Flag<boolean> =>
  Flag.Boolean(name).pipe(Flag.withoutNegation, Flag.withDescription(description), Flag.withDefault(false))

/** Given twice it is refused, since either choice would be a guess. */
export const optional = <A>(flag: Flag.Flag<A>, description: string): Flag.Flag<A | undefined> =>
  flag.pipe(
    Flag.withDescription(description),
    Flag.atMost(1),
    Flag.map((values) => values[0])
  )

/** An unset shell variable makes an empty value, which must not pass for no filter at all. */
export const text = (name: string): Flag.Flag<string> =>
  Flag.filterMap(
    Flag.String(name),
    (value) => (value.trim() === "" ? Option.none() : Option.some(value.trim())),
    () => "some text"
  )

export const count = (name: string): Flag.Flag<number> =>
  Flag.filter(
    Flag.Int(name),
    (value) => value >= 0,
    () => "a whole number from 0 up"
  )

/** Takes a value as the environment variables do. */
export const parsed = <A>(name: string, metavar: string, parse: Parser<A>): Flag.Flag<A> =>
  Flag.String(name).pipe(
    Flag.withMetavar(metavar),
    Flag.mapTryCatch(
      (value) => parse(value.trim(), `--${name}`, value),
      (error) => describe(error).message
    )
  )

export const json: Flag.Flag<boolean> = toggle("json", "Print JSON, for scripts")

export const dlq: Flag.Flag<string | undefined> = optional(text("dlq"), "The dead-letter queue, if not <queue>_dlq")
