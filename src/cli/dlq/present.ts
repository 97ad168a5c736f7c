// A dead letter as people and scripts read it.
import { isUtf8 } from "node:buffer"
import type { DeadLetter } from "../../DeadLetters.ts"
import type { Delivery } from "../../Delivery.ts"
import { counted } from "../output.ts"
import { idOf } from "./choice.ts"
import { bodyOf } from "./record.ts"

const units: ReadonlyArray<readonly [string, number]> = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60]
]

export const ageOf = (at: Date | undefined, now: number): string => {
  if (at === undefined) return "?"
  const seconds = Math.max(0, (now - at.getTime()) / 1000)
  const [unit, size] = units.find(([, unitSize]) => seconds >= 2 * unitSize) ?? ["s", 1]
  return `${Math.floor(seconds / size)}${unit}`
}

export const errorOf = ({ error }: Pick<DeadLetter, "error">): string =>
  [error?.tag, error?.message].filter(Boolean).join(": ")

const bytesOf = ({ body }: Delivery): Buffer => Buffer.from(body.buffer, body.byteOffset, body.length)

const PREVIEW_BYTES = 1200

export const previewOf = (letter: Delivery & Partial<Pick<DeadLetter, "items">>): string => {
  const [first] = letter.items ?? []
  if (first !== undefined) return `(pack of ${letter.items?.length}) ${previewOf(first)}`
  if (letter.body.length === 0) return "(empty)"
  if (!isUtf8(letter.body)) return `(${counted(letter.body.length, "byte")}) ${bytesOf(letter).toString("hex", 0, 32)}`
  return bytesOf(letter).toString("utf8", 0, PREVIEW_BYTES).replace(/\s+/g, " ")
}

const readable = (value: unknown): string => {
  if (typeof value === "string") return JSON.stringify(value)
  if (value instanceof Uint8Array) return `0x${Buffer.from(value).toString("hex")}`
  if (value instanceof Date) return String(value.toJSON())
  if (Array.isArray(value)) return `[${value.map(readable).join(", ")}]`
  if (typeof value !== "object" || value === null) return String(value)
  return `{${Object.entries(value)
    .map(([name, item]) => `${name}: ${readable(item)}`)
    .join(", ")}}`
}

const bodyLines = (delivery: Delivery): Array<string> => {
  const body = bodyOf(delivery.body)
  if ("json" in body) return JSON.stringify(body.json, undefined, 2).split("\n")
  if ("text" in body) return body.text.replaceAll("\t", "  ").split(/\r?\n/)
  return [`(${counted(delivery.body.length, "byte")}, in base64)`, ...(body.base64.match(/.{1,76}/g) ?? [])]
}

export const detailsOf = (letter: DeadLetter, now: number): Array<string> => {
  const time = (at: Date | undefined): string | undefined => at && `${at.toISOString()} (${ageOf(at, now)} ago)`
  const fields: Array<readonly [string, string | number | undefined]> = [
    ["Id", idOf(letter)],
    ["Queue", letter.queue],
    ["Reason", letter.reason],
    ["Error", errorOf(letter)],
    ["Attempts", letter.attempts],
    ["Published", time(letter.timestamp)],
    ["First failed", time(letter.firstFailedAt)],
    ["Died", time(letter.deadAt)],
    ["Exchange", letter.exchange],
    ["Routing key", letter.routingKey],
    ["Correlation id", letter.correlationId],
    ["Type", letter.type],
    ["Content type", letter.contentType],
    ["Encoding", letter.contentEncoding],
    ...Object.entries(letter.headers).map(([name, value]) => ["Header", `${name}: ${readable(value)}`] as const)
  ]
  return [
    ...fields.flatMap(([name, value = ""]) => (value === "" ? [] : [`${name.padEnd(16)}${value}`])),
    ...(letter.items?.flatMap((item) => ["", `Item ${idOf(item)}`, ...bodyLines(item)]) ?? ["", ...bodyLines(letter)])
  ]
}
