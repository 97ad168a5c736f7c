// The command tree, and how each way of ending becomes one line and an exit code.
import * as Cause from "effect/Cause"
import * as CliConfig from "effect/cli/CliConfig"
import * as CliError from "effect/cli/CliError"
import * as CliOutput from "effect/cli/CliOutput"
import * as Command from "effect/cli/Command"
import * as GlobalFlag from "effect/cli/GlobalFlag"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Logger from "effect/Logger"
import { createRequire } from "node:module"
import { describe } from "../internal/telemetry/causes.ts"
import { purge, replay } from "./dlq/change.ts"
import { list, show, summary } from "./dlq/read.ts"
import { exportCommand, importCommand } from "./dlq/transfer.ts"
import { note, Problem } from "./output.ts"
import { publish } from "./publish.ts"
import { status } from "./status.ts"
import { topology } from "./topology.ts"

const dlq = Command.make("dlq").pipe(
  Command.withDescription("Read, replay, export and delete dead letters"),
  Command.withExamples([{ command: "effect-rabbitmq dlq summary image_resize", description: "Why did they die?" }]),
  Command.withSubcommands([list, show, summary, replay, purge, exportCommand, importCommand])
)

const root = Command.make("effect-rabbitmq").pipe(
  Command.withDescription("See what is stuck in RabbitMQ work queues and why, and send it back"),
  Command.withExamples([
    { command: "effect-rabbitmq status image_resize", description: "What is stuck?" },
    { command: "effect-rabbitmq dlq summary image_resize", description: "Why?" },
    { command: "effect-rabbitmq dlq replay image_resize --rate 50", description: "Send it back" }
  ]),
  Command.withSubcommands([status, dlq, publish, topology])
)

const { version }: { version: string } = createRequire(import.meta.url)("../../package.json")

const misuseOf = (error: CliError.CliError): string => {
  if (error._tag === "UnknownSubcommand" || error._tag === "UnrecognizedOption") {
    const what = error._tag === "UnknownSubcommand" ? `command "${error.subcommand}"` : `flag ${error.option}`
    return `There is no ${what}${error.suggestions.length > 0 ? `. Try ${error.suggestions.join(" or ")}` : ""}`
  }
  // A parser of the library's gives a whole sentence, which names the flag.
  if (error._tag === "InvalidValue" && error.expected.startsWith("Invalid ")) return error.expected
  return error.message.replace(/\s+/g, " ").replace(/\.? ?$/, "")
}

const lineOf = (error: unknown): string =>
  CliError.isCliError(error) && error._tag === "ShowHelp" && error.errors[0] !== undefined
    ? `${misuseOf(error.errors[0])}. See ${error.commandPath.join(" ")} --help`
    : describe(error).message

/** A URL typed in the wrong place is quoted in the complaint about it. */
const withoutPasswords = (line: string): string => line.replace(/(amqps?:\/\/[^\s:/]*:)\S*@/gi, "$1***@")

const report = (cause: Cause.Cause<unknown>): Effect.Effect<number> => {
  if (Cause.hasInterruptsOnly(cause)) return Effect.interrupt
  const error = Cause.squash(cause)
  if (CliError.isCliError(error) && error._tag === "ShowHelp" && error.errors.length === 0) return Effect.succeed(0)
  return Effect.as(note(`error: ${withoutPasswords(lineOf(error))}`), (error instanceof Problem && error.exitCode) || 1)
}

const settings = Layer.mergeAll(
  CliConfig.layer({ builtIns: [GlobalFlag.Help, GlobalFlag.Version, GlobalFlag.Completions] }),
  CliOutput.layerPresenter({
    present: (event) => (event._tag === "InvalidInvocation" ? Effect.void : CliOutput.defaultPresenter.present(event))
  }),
  Logger.layer([Logger.make(({ message }) => void Effect.runFork(note(`warning: ${String(message)}`)))])
)

/** Gives the exit code. */
export const main: Effect.Effect<number, never, Command.Environment> = Command.run(root, { version }).pipe(
  Effect.as(0),
  Effect.catchCause(report),
  Effect.provide(settings)
)
