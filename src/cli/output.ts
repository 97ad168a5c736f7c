// All that the command prints goes through here, so that no control character from a message reaches a terminal.
// Results go to standard output, and everything else to standard error.
import * as Data from "effect/Data"
import * as Effect from "effect/Effect"
import { printable } from "../internal/telemetry/printable.ts"

/** Ends the command with one line. */
export class Problem extends Data.TaggedError("Problem")<{ readonly message: string; readonly exitCode?: number }> {}

const write = (stream: NodeJS.WriteStream, text: string): Effect.Effect<void, Problem> =>
  Effect.callback((resume) => {
    stream.write(text, (error?: NodeJS.ErrnoException | null) => {
      if (!error) return resume(Effect.void)
      // The reader has had enough, as `head` does.
      resume(error.code === "EPIPE" ? Effect.interrupt : new Problem({ message: `Cannot write: ${error.message}` }))
    })
  })

/** JSON stays JSON of the same value: on one line it has such characters only in strings, and the escapes are its own. */
const safeLines = (lines: ReadonlyArray<string>): string =>
  lines.map((line) => `${printable(line, Infinity)}\n`).join("")

export const print = (lines: ReadonlyArray<string>): Effect.Effect<void, Problem> =>
  write(process.stdout, safeLines(lines))

export const printJson = (value: unknown): Effect.Effect<void, Problem> => print([JSON.stringify(value)])

const ERASE_LINE = "\r\u001b[2K"
const ERASE_SCREEN = "\u001b[H\u001b[J"

const toStandardError = (text: string): Effect.Effect<void> =>
  Effect.asVoid(Effect.exit(write(process.stderr, process.stderr.isTTY ? ERASE_LINE + text : text)))

export const note = (line: string): Effect.Effect<void> => toStandardError(safeLines([line]))

/** A line that the next one replaces, drawn for the room that there is. Only a terminal gets it. */
export const transient = (draw: (room: number) => string): Effect.Effect<void> => {
  // A line that wraps cannot be erased, and the terminal adds "^C" to it, perhaps twice.
  const room = Math.max(1, (process.stderr.columns || 80) - "^C^C ".length)
  return process.stderr.isTTY ? toStandardError(printable(draw(room), room)) : Effect.void
}

/** Replaces the screen, or where there is none, follows the last frame after an empty line. */
export const frame = (lines: ReadonlyArray<string>): Effect.Effect<void, Problem> =>
  process.stdout.isTTY ? write(process.stdout, ERASE_SCREEN + safeLines(lines)) : print([...lines, ""])

/** Of the terminal. A pipe has no limit unless COLUMNS gives one. */
export const width = (): number => process.stdout.columns || Number(process.env["COLUMNS"]) || Infinity

export const figure = (count: number): string => count.toLocaleString("en-US")

export const counted = (count: number, noun: string): string => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`
