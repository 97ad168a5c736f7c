// Durations as Go, systemd and Effect write them, in whole milliseconds.
import { MAX_TTL_MILLIS } from "../format/limits.ts"
import { malformed, type Parser, unquote } from "./values.ts"

const units: ReadonlyArray<readonly [RegExp, number]> = [
  [/^(ms|msecs?|millis?|milliseconds?)$/i, 1],
  [/^(s|secs?|seconds?)$/i, 1000],
  [/^(m|mins?|minutes?)$/i, 60_000],
  [/^(h|hrs?|hours?)$/i, 3_600_000],
  [/^(d|days?)$/i, 86_400_000],
  [/^(w|weeks?)$/i, 604_800_000]
]

const TERM = /(\d+(?:\.\d+)?|\.\d+)\s*([a-z]*)\s*/giy

/** The milliseconds, or what is wrong. Units must descend, or the ladder `5s 15s 1m` would be one delay of 80 s. */
const measure = (text: string, min: number, max: number): number | string => {
  let [total, length, previous] = [0, 0, Infinity]
  for (const [term, amount, word = ""] of text.matchAll(TERM)) {
    length += term.length
    if (word === "" && length === text.length)
      return "has a number without a unit, which is ambiguous. Add ms, s, m or h"
    const size = units.find(([pattern]) => pattern.test(word))?.[1]
    if (size === undefined || size >= previous) return "is not a duration"
    total += Number(amount) * size
    previous = size
  }
  if (length === 0 || length < text.length) return "is not a duration"
  // 1.1 * 1000 is a hair above 1100.
  const millis = Math.max(0, Math.ceil(total - 1e-6))
  return millis >= min && millis <= max ? millis : `is not from ${min} ms to ${Math.floor(max / 3_600_000)} hours`
}

const duration =
  (min: number, max: number, example: string): Parser<number> =>
  (text, variable) => {
    const result = measure(text, min, max)
    if (typeof result === "number") return result
    throw malformed(variable, `it ${result}`, example)
  }

export const delay: Parser<number> = duration(1, MAX_TTL_MILLIS, "5s")

/** How long ago something happened, which no TTL limits. */
export const age: Parser<number> = duration(0, Number.MAX_SAFE_INTEGER, "2h")

/** AMQP counts heartbeats in seconds, so a bare number is taken as that, unless its size suggests milliseconds. */
export const heartbeat: Parser<number> = (text, variable, raw) =>
  1000 * (/^\d{1,3}$/.test(text) ? Number(text) : Math.ceil(duration(0, 65_535_000, "30s")(text, variable, raw) / 1000))

export const ladder: Parser<ReadonlyArray<number>> = (text, variable) => {
  if (/^(none|\[\s*\])$/i.test(text)) return []
  const example = "5s,15s,1m (or none, for no retries)"
  const items = text
    .replace(/^\[(.*)\]$/s, "$1")
    .split(/[,;\n]/)
    .map(unquote)
    .filter((item) => item !== "")
  if (items.length === 0) throw malformed(variable, "it has no delay", example)
  return items.map((item, index) => {
    const result = measure(item, 0, MAX_TTL_MILLIS)
    if (typeof result === "number") return result
    throw malformed(variable, `its item ${index + 1} ${result}`, example)
  })
}
