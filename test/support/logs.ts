import { Layer, Logger, References } from "effect"
import { inspect } from "node:util"

export interface LogEntry {
  /** Upper case, as in `ERROR` or `WARN`. */
  readonly level: string
  readonly message: unknown
  readonly cause: string | undefined
  readonly annotations: Record<string, unknown>
  /** The message, cause and annotations as one text to search. */
  readonly text: string
}

/** Provide `layer` to an effect, and what it logs at any level is collected here in place of being printed. */
export const captureLogs = () => {
  const entries: Array<LogEntry> = []
  const logger = Logger.make((options) => {
    const { annotations, cause, level, message } = Logger.formatStructured.log(options)
    const parts = [message, cause ?? [], Object.entries(annotations)].flat(2)
    const text = parts.map((part) => (typeof part === "string" ? part : inspect(part, { depth: 10 }))).join(" ")
    entries.push({ level, message, cause, annotations, text })
  })
  return {
    layer: Layer.merge(Logger.layer([logger]), Layer.succeed(References.MinimumLogLevel, "All")),
    entries,
    /** The text of each entry at one level. */
    at: (level: "TRACE" | "DEBUG" | "INFO" | "WARN" | "ERROR" | "FATAL") =>
      entries.filter((entry) => entry.level === level).map((entry) => entry.text),
    text: () => entries.map((entry) => entry.text).join("\n")
  }
}
