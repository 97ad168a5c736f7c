// Which dead letters a command is about.
import * as Flag from "effect/cli/Flag"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import { createHash } from "node:crypto"
import type { DeadLetter } from "../../DeadLetters.ts"
import * as Durations from "../../internal/config/durations.ts"
import { layoutOf } from "../../internal/format/layout.ts"
import { printable } from "../../internal/telemetry/printable.ts"
import { definitionOf, mustExist } from "../connection.ts"
import * as Flags from "../flags.ts"
import { Problem } from "../output.ts"

/** A message with no id is known by its body. */
export const idOf = ({ body, messageId }: Pick<DeadLetter, "body" | "messageId">): string =>
  messageId || `body-${createHash("sha256").update(body).digest("hex").slice(0, 16)}`

/** An id is typed as it was shown. */
export const spellingsOf = (letter: Pick<DeadLetter, "body" | "messageId">): Array<string> => {
  const id = idOf(letter)
  return [id, printable(id).trim()]
}

export interface Filters {
  readonly ids?: ReadonlyArray<string> | undefined
  readonly reason?: string | undefined
  readonly error?: string | undefined
  readonly olderThan?: number | undefined
  readonly newerThan?: number | undefined
  readonly from?: ReadonlyArray<string> | undefined
}

export const filters = {
  ids: Flags.text("id").pipe(Flag.withDescription("Only this id. May be repeated"), Flag.atLeast(0)),
  reason: Flags.optional(Flags.text("reason"), "Only this reason or error tag"),
  error: Flags.optional(Flags.text("error"), "Only errors whose message has this text"),
  olderThan: Flags.optional(Flags.parsed("older-than", "duration", Durations.age), "Only those dead longer, as in 2h"),
  newerThan: Flags.optional(Flags.parsed("newer-than", "duration", Durations.age), "Only those dead less long"),
  from: Flags.text("from").pipe(
    Flag.withDescription("In a shared DLQ, only this queue's. May be repeated"),
    Flag.atLeast(0)
  )
}

type Test = (letter: DeadLetter) => boolean

const testsOf = ({ error, from = [], newerThan, olderThan, reason }: Filters, now: number): Array<Test> => {
  // With no time of death the age is NaN, which is neither older nor newer.
  const age = (letter: DeadLetter): number => now - (letter.deadAt?.getTime() ?? NaN)
  const tests: Array<Test | false> = [
    reason !== undefined &&
      ((letter) => [letter.reason, letter.error?.tag].some((word) => word?.toLowerCase() === reason.toLowerCase())),
    error !== undefined && ((letter) => letter.error?.message.toLowerCase().includes(error.toLowerCase()) === true),
    olderThan !== undefined && ((letter) => age(letter) > olderThan),
    newerThan !== undefined && ((letter) => age(letter) <= newerThan),
    from.length > 0 && ((letter) => from.includes(letter.queue))
  ]
  return tests.filter((test) => test !== false)
}

export interface Choice {
  readonly queue: string
  readonly dlq: string | undefined
  readonly filters: Filters
}

export const choose = Effect.fnUntraced(function* (flags: Choice) {
  const definition = yield* definitionOf(flags.queue, flags.dlq)
  const { deadLetterQueue } = layoutOf(definition)
  // The DLQ's own name shows a slip in the queue's, unless it was given apart.
  if (flags.dlq !== undefined) yield* mustExist(flags.queue)
  yield* mustExist(deadLetterQueue, "Give the work queue's name, and --dlq if its dead letters are elsewhere")

  const now = yield* Clock.currentTimeMillis
  const ids = new Set(flags.filters.ids)
  const unseen = new Set(ids)
  // An id may be that of an item in a pack.
  const hasId: Test = (letter) => {
    const own = [letter, ...(letter.items ?? [])].flatMap(spellingsOf)
    for (const id of own) unseen.delete(id)
    return own.some((id) => ids.has(id))
  }
  const tests = [...(ids.size > 0 ? [hasId] : []), ...testsOf(flags.filters, now)]

  return {
    definition,
    deadLetterQueue,
    now,
    filter: tests.length === 0 ? undefined : (letter: DeadLetter) => tests.every((test) => test(letter)),
    /** For after a scan of the whole queue. */
    everyIdFound: Effect.suspend(() => {
      const missing = [...unseen].map((id) => `"${id}"`).join(", ")
      return missing === ""
        ? Effect.void
        : Effect.fail(new Problem({ message: `"${deadLetterQueue}" has no dead letter with the id ${missing}` }))
    })
  }
})
