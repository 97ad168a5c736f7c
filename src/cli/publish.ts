// `publish`: JSON values from a file or standard input, each as one message.
import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import * as Effect from "effect/Effect"
import { prepare } from "../internal/publish/prepare.ts"
import { brokerFor, connection, definitionOf, mustExist } from "./connection.ts"
import * as Flags from "./flags.ts"
import { itemsOf } from "./input.ts"
import { counted, print, printJson } from "./output.ts"
import { type Item, sendFile } from "./send.ts"

const bodiesOf = (text: string, array: "each" | "whole" | undefined): ReadonlyArray<string> => {
  if (!text.startsWith("[") || array === "whole") return [text]
  if (array === "each") return itemsOf(text)
  throw new Error("an array may be one message or many. Say which, with --array whole or --array each")
}

export const publish = Command.make(
  "publish",
  {
    queue: Flags.queue,
    file: Flags.file,
    array: Flags.optional(Flag.Literals("array", ["each", "whole"]), "Send an array's items, or it"),
    json: Flags.json,
    connection
  },
  Effect.fnUntraced(function* ({ array, file, json, queue }) {
    const definition = yield* definitionOf(queue)
    yield* mustExist(queue)
    const itemOf = (text: string): Item => {
      const body = Buffer.from(text)
      const ambient = { now: Date.now(), correlationId: undefined, traceparent: undefined }
      const { message } = prepare(definition, body, body, { contentType: "application/json" }, ambient)
      return { queue, size: body.length, messageFor: ({ exchange }) => ({ ...message, exchange }) }
    }
    const sent = yield* sendFile(file, ({ text }) => bodiesOf(text, array).map(itemOf))
    yield* json ? printJson({ sent }) : print([`Sent ${counted(sent, "message")} to "${queue}"`])
  })
).pipe(
  Command.provide((flags) => brokerFor(flags.connection)),
  Command.withDescription("Send JSON or JSON Lines to a queue"),
  Command.withExamples([
    { command: `echo '{"job_id":"42"}' | effect-rabbitmq publish image_resize`, description: "One message" },
    { command: "effect-rabbitmq publish image_resize jobs.jsonl", description: "One for each line" },
    { command: "effect-rabbitmq publish image_resize jobs.json --array each", description: "One for each item" }
  ])
)
