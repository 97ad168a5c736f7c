// Turns what a handler failed with into text for a log or a header.
import * as Cause from "effect/Cause"
import * as Formatter from "effect/Formatter"
import * as Predicate from "effect/Predicate"
import { isFailure } from "../../Failure.ts"
import { printable } from "./printable.ts"

export interface Description {
  readonly tag: string
  readonly message: string
}

const textOf = (value: unknown, key: string): string | undefined =>
  Predicate.hasProperty(value, key) && Predicate.isString(value[key]) && value[key] !== "" ? value[key] : undefined

const MAX_CAUSES = 5

/** Schema puts the path of each issue on a line of its own. */
const oneLine = (tag: string, message: string): string =>
  tag === "SchemaError" ? message.replaceAll("\n  at ", " at ").replaceAll("\n", "; ") : message

/** A wrapper says little by itself: `fetch failed`, or nothing at all for a tagged error that only has a `cause`. */
const withCauses = (message: string, error: unknown, depth: number): string => {
  if (!(error instanceof Error && error.cause instanceof Error) || depth === MAX_CAUSES) return message
  const inner = oneLine(error.cause.name, error.cause.message)
  const joined = message.includes(inner) ? message : [message, inner].filter(Boolean).join(": ")
  return withCauses(joined, error.cause, depth + 1)
}

const describeUnsafe = (error: unknown): Description => {
  if (isFailure(error)) {
    const inner = error.cause === undefined ? undefined : describeUnsafe(error.cause)
    const message = [error.message, inner?.message].filter(Boolean).join(": ")
    return { tag: inner?.tag ?? error._tag, message: withCauses(message, error.cause, 0) }
  }
  if (Cause.isCause(error)) return describeUnsafe(Cause.squash(error))
  const tag = textOf(error, "_tag") ?? textOf(error, "name") ?? "Error"
  if (Predicate.isString(error)) return { tag, message: error }
  const message = textOf(error, "message") ?? (error instanceof Error ? "" : Formatter.format(error))
  return { tag, message: oneLine(tag, message) }
}

/** The error behind a classification: for `new Permanent({ cause })`, the cause's tag, and the messages of its chain. */
export const describe = (error: unknown): Description => {
  try {
    return describeUnsafe(error)
  } catch {
    return { tag: "Error", message: "an error that throws when it is read" }
  }
}

export const summarize = (error: unknown): string => {
  const { message, tag } = describe(error)
  return printable(message === "" ? tag : `${tag}: ${message}`)
}

const printableError = (error: Error, depth: number): Error => {
  const inner = error.cause instanceof Error && depth < MAX_CAUSES ? printableError(error.cause, depth + 1) : undefined
  const copy = new Error(printable(oneLine(error.name, error.message)), inner && { cause: inner })
  copy.name = printable(error.name, 200)
  const stack = error.stack ?? ""
  const frames =
    stack.slice(Math.max(0, stack.indexOf(error.message)) + error.message.length).match(/^ +at .*$/gm) ?? []
  copy.stack = [`${copy.name}: ${copy.message}`, ...frames.map((frame) => printable(frame))].join("\n")
  return copy
}

/** The same errors with their stacks, and with texts that are short and safe to print. They often quote a message. */
export const printableCause = (cause: Cause.Cause<unknown>): Cause.Cause<Error> => {
  const reason = Cause.hasDies(cause) ? Cause.makeDieReason : Cause.makeFailReason
  try {
    return Cause.fromReasons(Cause.prettyErrors(cause).map((error) => reason(printableError(error, 0))))
  } catch {
    return Cause.empty
  }
}
