// One line of an export. It keeps every byte of a message, and yet a person can mend it.
import * as Schema from "effect/Schema"
import { isUtf8 } from "node:buffer"
import type { DeadLetter } from "../../DeadLetters.ts"
import type { Source } from "../../internal/deadLetters/letter.ts"
import { MAX_JSON_DEPTH, MAX_NAME_BYTES } from "../../internal/format/limits.ts"
import * as Table from "../../internal/format/table.ts"
import * as Check from "../../internal/options.ts"
import type { Envelope, Properties, TextProperty } from "../../internal/transport/transport.ts"
import { outsideStrings } from "../input.ts"
import { idOf } from "./choice.ts"
import { fromBase64, headersFromJson, headersToJson } from "./typedHeaders.ts"

type Body = { readonly json: unknown } | { readonly text: string } | { readonly base64: string }

const isShallow = (value: unknown, levels: number): boolean =>
  typeof value !== "object" ||
  value === null ||
  (levels > 0 && Object.values(value).every((item) => isShallow(item, levels - 1)))

const NUMBERS = outsideStrings(String.raw`-?\d[\d.eE+-]*`)

/** The first whole number in a JSON text that JavaScript cannot hold. */
const roundedIn = (text: string): string | undefined =>
  /\d{16}/.test(text)
    ? text.match(NUMBERS)?.find((token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)))
    : undefined

/** It is `json` only where writing that again gives the same bytes. */
export const bodyOf = (body: Uint8Array): Body => {
  const bytes = Buffer.from(body.buffer, body.byteOffset, body.length)
  if (!isUtf8(bytes)) return { base64: bytes.toString("base64") }
  const text = bytes.toString()
  try {
    const json: unknown = JSON.parse(text)
    const exact = isShallow(json, MAX_JSON_DEPTH) && JSON.stringify(json) === text && roundedIn(text) === undefined
    return exact ? { json } : { text }
  } catch {
    return { text }
  }
}

const propertiesOf = ({ headers: _, timestamp, undecoded, ...plain }: Properties): object => ({
  ...plain,
  timestamp: typeof timestamp === "bigint" ? String(timestamp) : timestamp,
  ...Object.fromEntries([...(undecoded ?? [])].map(([name, bytes]) => [name, { base64: bytes.toString("base64") }]))
})

export const recordOf = (letter: DeadLetter, { body, properties }: Envelope, deadLetterQueue: string): object => ({
  id: idOf(letter),
  queue: letter.queue,
  reason: letter.reason,
  error: letter.error,
  attempts: letter.attempts,
  deadAt: letter.deadAt,
  ...bodyOf(body),
  deadLetterQueue,
  exchange: letter.exchange,
  routingKey: letter.routingKey,
  properties: propertiesOf(properties),
  headers: headersToJson(properties.headers ?? Table.empty)
})

const textProperties: ReadonlyArray<TextProperty> = [
  "contentType",
  "contentEncoding",
  "correlationId",
  "replyTo",
  "expiration",
  "messageId",
  "type",
  "userId",
  "appId"
]

const { optionalKey } = Schema
const Text = optionalKey(Schema.Union([Schema.String, Schema.Struct({ base64: Schema.String })]))
const ignored = optionalKey(Schema.Unknown)

const Line = Schema.Struct({
  id: ignored,
  reason: ignored,
  error: ignored,
  attempts: ignored,
  deadAt: ignored,
  queue: Schema.String,
  deadLetterQueue: optionalKey(Schema.String),
  exchange: optionalKey(Schema.String),
  routingKey: optionalKey(Schema.String),
  json: optionalKey(Schema.Unknown),
  text: optionalKey(Schema.String),
  base64: optionalKey(Schema.String),
  headers: optionalKey(Schema.Unknown),
  properties: optionalKey(
    Schema.Struct({
      contentType: Text,
      contentEncoding: Text,
      correlationId: Text,
      replyTo: Text,
      expiration: Text,
      messageId: Text,
      type: Text,
      userId: Text,
      appId: Text,
      deliveryMode: optionalKey(Schema.Number),
      priority: optionalKey(Schema.Number),
      timestamp: optionalKey(Schema.Union([Schema.Number, Schema.String]))
    })
  )
})

// A misspelt key must not drop what is under it.
const decodeLine = Schema.decodeUnknownResult(Line, { onExcessProperty: "error" })

const bytesOf = ({ base64, json, text }: typeof Line.Type): Buffer => {
  if ([base64, json, text].filter((form) => form !== undefined).length !== 1) {
    throw new Error('the body must be in one of "json", "text" and "base64"')
  }
  return base64 === undefined ? Buffer.from(text ?? JSON.stringify(json)) : fromBase64(base64)
}

const timestampOf = (value: number | string): bigint => {
  if (/^\d+$/.test(String(value)) && BigInt(value) < 2n ** 64n) return BigInt(value)
  throw Check.invalid("timestamp", "expected whole seconds since 1970")
}

const parseProperties = ({ headers = {}, properties = {} }: typeof Line.Type): Properties => {
  const { priority, timestamp } = properties
  const texts: Partial<Record<TextProperty, string>> = {}
  const undecoded = new Map<TextProperty, Buffer>()
  for (const name of textProperties) {
    const value = properties[name]
    if (value === undefined) continue
    const bytes = typeof value === "string" ? Buffer.from(value) : fromBase64(value.base64)
    if (bytes.length > MAX_NAME_BYTES) throw Check.invalid(name, `it is over ${MAX_NAME_BYTES} bytes`)
    texts[name] = bytes.toString()
    if (typeof value !== "string") undecoded.set(name, bytes)
  }
  return {
    ...texts,
    undecoded,
    headers: headersFromJson(headers),
    priority: priority === undefined ? undefined : Check.integer("priority", priority, 0, 255),
    timestamp: timestamp === undefined ? undefined : timestampOf(timestamp)
  }
}

/** Throws for JSON that is not such a line. */
export const parseRecord = (text: string): { readonly envelope: Envelope; readonly source: Source } => {
  const rounded = roundedIn(text)
  if (rounded !== undefined) throw new Error(`${rounded} would be rounded. Give a body with such a number as "text"`)
  const result = decodeLine(JSON.parse(text))
  if (result._tag === "Failure")
    throw new Error(`not a line of dlq export: ${result.failure.message.replace(/\s+/g, " ")}`)
  const line = result.success
  const { exchange = "", queue, routingKey = queue } = line
  return {
    source: { queue, deadLetterQueue: line.deadLetterQueue ?? `${queue}_dlq` },
    envelope: { exchange, routingKey, properties: parseProperties(line), body: bytesOf(line) }
  }
}
