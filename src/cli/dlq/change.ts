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
import { type Choice, choose, filters, idOf, spellingsOf } from "./choice.ts"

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
  limit: number,
  room: number
): string => {
  const share = Math.min(1, Math.max(done / Math.min(depth, limit), filtered ? scanned / depth : 0)) || 0
  const of = filtered ? `, ${figure(scanned)} of ${figure(depth)} read` : ` of ${figure(Math.min(depth, limit))}`
  const text = `${verb} ${figure(done)}${of}`
  const size = Math.min(BAR, room - text.length - "[] ".length)
  return size < 1 ? text : `[${"#".repeat(Math.round(share * size)).padEnd(size, "-")}] ${text}`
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
    return transient((room) => barOf(progress, verb, options.filter !== undefined, options.limit ?? Infinity, room))
  }
  return run({ ...options, onProgress }).pipe(
    Effect.ensuring(transient(() => "")),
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
  // A whole line, since a single "y" may be part of the next command, typed while this one was counting.
  const answer = yield* Prompt.run(Prompt.String({ message: printable(`Delete ${what} for good? (yes/no)`) })).pipe(
    Effect.onError(() => print([""]).pipe(Effect.ignore))
  )
  if (!/^y(es)?$/i.test(answer.trim())) return yield* new Problem({ message: "Nothing was deleted" })
})

/** What a purge would delete beyond what its command line names, if anything. */
const overreachOf = (letter: DeadLetters.DeadLetter, { dlq, filters: chosen, queue }: Choice): string | undefined => {
  if (dlq !== undefined && !chosen.from?.length && letter.queue !== queue) {
    return `"${dlq}" also holds dead letters of "${letter.queue}". Name each queue that you mean with --from`
  }
  const { ids = [] } = chosen
  if (letter.items !== undefined && ids.length > 0 && !spellingsOf(letter).some((id) => ids.includes(id))) {
    return `That id is in a pack of ${letter.items.length}, which can only be deleted whole, with --id ${idOf(letter)}`
  }
  return undefined
}

export const purge = Command.make(
  "purge",
  { queue: Flags.queue, filters, yes: Flags.toggle("yes", "Do not ask"), ...shared },
  Effect.fnUntraced(function* (flags) {
    const { dryRun, json, limit, yes } = flags
    const { deadLetterQueue, definition, everyIdFound, filter } = yield* choose(flags)
    const what = (count: number): string => `${counted(count, "dead letter")} from "${deadLetterQueue}"`
    let overreach: string | undefined
    const meant = (letter: DeadLetters.DeadLetter): boolean => {
      if (filter?.(letter) === false) return false
      const problem = overreachOf(letter, flags)
      overreach ??= problem
      return problem === undefined
    }
    const chosen = (filter ?? flags.dlq) === undefined ? undefined : meant
    const matching = yield* DeadLetters.count(definition, { filter: chosen, limit })
    if (overreach !== undefined) return yield* new Problem({ message: overreach })
    if (matching !== limit) yield* everyIdFound
    if (matching > 0 && !dryRun && !yes) yield* confirm(what(matching))
    // The limit spares those that die while the question waits for its answer.
    const deleted = dryRun
      ? matching
      : yield* withProgress("Deleted", { filter: chosen, limit: matching }, (options) =>
          DeadLetters.purge(definition, options)
        )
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
