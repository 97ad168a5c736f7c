// `dlq export` and `dlq import`.
import * as Command from "effect/cli/Command"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { readDead } from "../../internal/deadLetters/letter.ts"
import { look } from "../../internal/deadLetters/look.ts"
import { deadCopyOf } from "../../internal/deadLetters/renew.ts"
import { copyOf, originMarks } from "../../internal/format/copy.ts"
import * as Check from "../../internal/options.ts"
import { brokerFor, connection } from "../connection.ts"
import * as Flags from "../flags.ts"
import { itemsOf } from "../input.ts"
import { counted, note, print, printJson } from "../output.ts"
import { type Item, sendFile } from "../send.ts"
import { choose, filters } from "./choice.ts"
import { parseRecord, recordOf } from "./record.ts"

export const exportCommand = Command.make(
  "export",
  {
    queue: Flags.queue,
    filters,
    limit: Flags.optional(Flags.count("limit"), "At most so many, from the front"),
    dlq: Flags.dlq,
    connection
  },
  Effect.fnUntraced(function* (flags) {
    const { deadLetterQueue, definition, everyIdFound, filter } = yield* choose(flags)
    let exported = 0
    yield* Stream.runForEachArray(look(definition, { filter, limit: flags.limit }), (batch) => {
      exported += batch.length
      return print(batch.map(({ letter, message }) => JSON.stringify(recordOf(letter, message, deadLetterQueue))))
    })
    if (exported !== flags.limit) yield* everyIdFound
    yield* note(`Exported ${counted(exported, "dead letter")}. "${deadLetterQueue}" is as it was`)
  })
).pipe(
  Command.provide((flags) => brokerFor(flags.connection)),
  Command.withDescription("Print dead letters as JSON Lines, and keep them"),
  Command.withExamples([
    { command: "effect-rabbitmq dlq export image_resize > backup.jsonl", description: "All" },
    { command: "effect-rabbitmq dlq export image_resize --id job-42 > job.jsonl", description: "One, to mend" }
  ])
)

export const importCommand = Command.make(
  "import",
  {
    file: Flags.file,
    to: Flags.optional(Flags.text("to"), "This queue, in place of the one in each line"),
    dead: Flags.toggle("as-dead", "Into the DLQ, as dead letters still"),
    json: Flags.json,
    connection
  },
  Effect.fnUntraced(function* ({ dead, file, json, to }) {
    const itemOf = (text: string): Item => {
      const { envelope, source } = parseRecord(text)
      const message = readDead(envelope, false, source)
      return {
        queue: Check.name("queue", to ?? (dead ? source.deadLetterQueue : source.queue)),
        owner: dead ? source.queue : undefined,
        size: text.length,
        messageFor: (route) => (dead ? deadCopyOf(message, route) : copyOf(message, route, originMarks(message.trail)))
      }
    }
    const sent = yield* sendFile(file, ({ text }) => (text.startsWith("[") ? itemsOf(text) : [text]).map(itemOf))
    yield* json ? printJson({ sent }) : print([`Sent ${counted(sent, "message")}`])
  })
).pipe(
  Command.provide((flags) => brokerFor(flags.connection)),
  Command.withDescription("Send an export back to the queues it came from"),
  Command.withExamples([
    { command: "effect-rabbitmq dlq import job.jsonl", description: "Send a mended message, then purge the old by id" },
    { command: "effect-rabbitmq dlq import backup.jsonl --as-dead", description: "Undo a purge" }
  ])
)
