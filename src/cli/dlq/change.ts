// `dlq replay` and `dlq purge`.
import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import * as Prompt from "effect/cli/Prompt"
import * as Effect from "effect/Effect"
import * as DeadLetters from "../../DeadLetters.ts"
import { printable } from "../../internal/telemetry/printable.ts"
import { brokerFor, connection } from "../connection.ts"
import * as Flags from "../flags.ts"
import { counted, figure, note, print, printJson, Problem, transient } from "../output.ts"
import { choose, filters } from "./choice.ts"

const shared = {
  limit: Flags.optional(Flags.count("limit"), "At most so many, from the front"),
  dryRun: Flags.toggle("dry-run", "Say how many, and change nothing"),
  dlq: Flags.dlq,
  json: Flags.json,
  connection
}

const BAR = 30

const barOf = (
  { depth, done, scanned }: DeadLetters.Progress,
  verb: string,
  filtered: boolean,
  limit: number
): string => {
  const share = Math.min(1, Math.max(done / Math.min(depth, limit), filtered ? scanned / depth : 0)) || 0
  const bar = "#".repeat(Math.round(share * BAR)).padEnd(BAR, "-")
  const of = filtered ? `, ${figure(scanned)} of ${figure(depth)} read` : ` of ${figure(Math.min(depth, limit))}`
  return `[${bar}] ${verb} ${figure(done)}${of}`
}

/** Draws a bar while it runs, and says how far it came if it is interrupted. */
const withProgress = <E, R>(
  verb: string,
  options: DeadLetters.Options,
  run: (options: DeadLetters.ChangeOptions) => Effect.Effect<number, E, R>
): Effect.Effect<number, E, R> => {
  let done = 0
  const onProgress = (progress: DeadLetters.Progress): Effect.Effect<void> => {
    done = progress.done
    return transient(barOf(progress, verb, options.filter !== undefined, options.limit ?? Infinity))
  }
  return run({ ...options, onProgress }).pipe(
    Effect.ensuring(transient("")),
    Effect.onInterrupt(() => note(`Stopped. ${verb} ${figure(done)}, and the rest are still dead letters`))
  )
}

export const replay = Command.make(
  "replay",
  { queue: Flags.queue, filters, rate: Flags.optional(Flag.Finite("rate"), "Messages a second"), ...shared },
  Effect.fnUntraced(function* (flags) {
    const { dryRun, json, limit, rate } = flags
    const { deadLetterQueue, definition, everyIdFound, filter } = yield* choose(flags)
    const replayed = yield* withProgress("Replayed", { filter, limit }, (options) =>
      DeadLetters.replay(definition, { ...options, dryRun, rate })
    )
    const line = `${dryRun ? "Would replay" : "Replayed"} ${counted(replayed, "dead letter")} from "${deadLetterQueue}"`
    yield* json ? printJson({ replayed, dryRun }) : print([line])
    if (replayed !== limit) yield* everyIdFound
  })
).pipe(
  Command.provide((flags) => brokerFor(flags.connection)),
  Command.withDescription("Send dead letters back to their queue"),
  Command.withExamples([
    { command: "effect-rabbitmq dlq replay image_resize --limit 1", description: "Try one first" },
    { command: "effect-rabbitmq dlq replay image_resize --reason StorageDown --rate 50", description: "Gently" },
    { command: "effect-rabbitmq dlq replay image_resize --newer-than 2h --dry-run", description: "How many?" }
  ])
)

const confirm = Effect.fnUntraced(function* (what: string) {
  if (!process.stdin.isTTY || !process.stdout.isTTY) {
    return yield* new Problem({ message: `This would delete ${what} for good. Add --yes to do it` })
  }
  const agreed = yield* Prompt.run(Prompt.Confirm({ message: printable(`Delete ${what} for good?`), initial: false }))
  if (!agreed) return yield* new Problem({ message: "Nothing was deleted" })
})

export const purge = Command.make(
  "purge",
  { queue: Flags.queue, filters, yes: Flags.toggle("yes", "Do not ask"), ...shared },
  Effect.fnUntraced(function* (flags) {
    const { dryRun, json, limit, yes } = flags
    const { deadLetterQueue, definition, everyIdFound, filter } = yield* choose(flags)
    const what = (count: number): string => `${counted(count, "dead letter")} from "${deadLetterQueue}"`
    const matching = yield* DeadLetters.count(definition, { filter, limit })
    if (matching !== limit) yield* everyIdFound
    if (matching > 0 && !dryRun && !yes) yield* confirm(what(matching))
    // The limit spares those that die while the question waits for its answer.
    const deleted = dryRun
      ? matching
      : yield* withProgress("Deleted", { filter, limit: matching }, (options) => DeadLetters.purge(definition, options))
    yield* json ? printJson({ deleted, dryRun }) : print([`${dryRun ? "Would delete" : "Deleted"} ${what(deleted)}`])
  })
).pipe(
  Command.provide((flags) => brokerFor(flags.connection)),
  Command.withDescription("Delete dead letters for good, after asking"),
  Command.withExamples([
    { command: "effect-rabbitmq dlq purge image_resize --id job-42", description: "One" },
    { command: "effect-rabbitmq dlq purge image_resize --older-than 30d --yes", description: "From a script" }
  ])
)
