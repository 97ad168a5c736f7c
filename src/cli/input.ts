// Reads JSON values from a file or standard input: one to a line, or each spread over several. A value stays text, so
// that a number which JavaScript would round is sent as it was written.
import * as Effect from "effect/Effect"
import * as FileSystem from "effect/FileSystem"
import * as Stdio from "effect/Stdio"
import * as Stream from "effect/Stream"
import { describe } from "../internal/telemetry/causes.ts"
import { Problem } from "./output.ts"

/** Room for the largest default body, escaped. */
const MAX_VALUE_BYTES = 128 * 1024 * 1024

export interface Value {
  /** Where it starts, from 1. */
  readonly line: number
  /** Valid JSON with no white space between its tokens. */
  readonly text: string
}

export const atLine = (line: number, problem: string): Problem => new Problem({ message: `Line ${line}: ${problem}` })

const STRING = String.raw`"[^"\\]*(?:\\.[^"\\]*)*"`

/** Finds a pattern outside strings. A string is matched too, so that it is passed over. */
export const outsideStrings = (pattern: string): RegExp => new RegExp(`${STRING}|${pattern}`, "gs")

const PUNCTUATION = outsideStrings(String.raw`[[\]{},]|".*`)
const SPACE = new RegExp(String.raw`(${STRING})|\s+`, "gs")

const nesting = (token: string): number =>
  Number(token === "[" || token === "{") - Number(token === "]" || token === "}")

/** The items of an array, each as it was written. */
export const itemsOf = (array: string): Array<string> => {
  const items: Array<string> = []
  let [depth, start] = [0, 1]
  for (const { 0: token, index } of array.matchAll(PUNCTUATION)) {
    depth += nesting(token)
    if (depth > 0 && (depth > 1 || token !== ",")) continue
    if (index > start) items.push(array.slice(start, index))
    start = index + 1
  }
  return items
}

const utf8 = new TextDecoder("utf-8", { fatal: true })

const TOO_LARGE = `a value is over ${MAX_VALUE_BYTES / 2 ** 20} MiB. Write JSON Lines, with one message on each line`

/** Takes lines whose characters are bytes, so that one which is not UTF-8 has a number. Throws a Problem. */
export class Splitter {
  line = 0
  #pending: Array<string> = []
  #size = 0
  #depth = 0

  push(bytes: string): Value | undefined {
    this.line++
    const text = this.#decode(bytes).trim()
    if (text === "" && this.#pending.length === 0) return undefined
    this.#pending.push(text)
    this.#size += bytes.length + 1
    if (this.#size > MAX_VALUE_BYTES) throw atLine(this.#start, TOO_LARGE)
    for (const [token] of text.matchAll(PUNCTUATION)) this.#depth += nesting(token)
    return this.#depth > 0 ? undefined : this.end()
  }

  end(): Value | undefined {
    if (this.#pending.length === 0) return undefined
    const [line, text] = [this.#start, this.#pending.join("\n")]
    try {
      JSON.parse(text)
    } catch (error) {
      if (this.#depth > 0) throw atLine(line, "not JSON: a bracket is never closed")
      const { message } = describe(error)
      // V8 gives either a position, which counts from the value's start, or an excerpt.
      const [suffix = "", position = 0] = / in JSON at position (\d+).*$/.exec(message) ?? []
      const below = text.slice(0, Number(position)).split("\n").length - 1
      const extent = suffix === "" && this.line > line ? `, here or up to line ${this.line}` : ""
      throw atLine(line + below, `not JSON${extent}: ${message.replace(suffix, "")}`)
    }
    this.#pending = []
    this.#size = this.#depth = 0
    return { line, text: text.replace(SPACE, "$1") }
  }

  get #start(): number {
    return this.line - this.#pending.length + 1
  }

  #decode(bytes: string): string {
    try {
      return utf8.decode(Buffer.from(bytes, "latin1"))
    } catch {
      throw atLine(this.line, "not UTF-8. Save the file as UTF-8")
    }
  }
}

const linesOf = (file: string): Stream.Stream<string, Problem, FileSystem.FileSystem | Stdio.Stdio> => {
  let unbroken = 0
  const source = Effect.gen(function* () {
    return file === "-" ? (yield* Stdio.Stdio).stdin : (yield* FileSystem.FileSystem).stream(file)
  })
  return Stream.unwrap(source).pipe(
    Stream.mapError(
      (error) => new Problem({ message: `Cannot read "${file}": ${describe(error.cause ?? error).message}` })
    ),
    Stream.mapEffect((chunk) => {
      unbroken = chunk.includes(10) || chunk.includes(13) ? 0 : unbroken + chunk.length
      return unbroken > MAX_VALUE_BYTES
        ? new Problem({ message: `In "${file}" ${TOO_LARGE}` })
        : Effect.succeed(Buffer.from(chunk).toString("latin1"))
    }),
    Stream.splitLines
  )
}

const attempt = <A>(read: () => A): Effect.Effect<A, Problem> =>
  Effect.try({ try: read, catch: (error) => new Problem({ message: describe(error).message }) })

/** Stops at the first value that is not JSON, having handed on all those before it. */
export const forEachValue = <E, R>(
  file: string,
  use: (value: Value) => Effect.Effect<void, E, R>
): Effect.Effect<void, E | Problem, R | FileSystem.FileSystem | Stdio.Stdio> => {
  const splitter = new Splitter()
  const step = (read: () => Value | undefined): Effect.Effect<void, E | Problem, R> =>
    Effect.flatMap(attempt(read), (value) => (value === undefined ? Effect.void : use(value)))
  return Effect.andThen(
    Stream.runForEach(linesOf(file), (line) => step(() => splitter.push(line))),
    step(() => splitter.end())
  )
}
