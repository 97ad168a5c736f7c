/** How a value becomes a message body, and back. */
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import type { Delivery } from "./Delivery.ts"
import { MAX_JSON_DEPTH } from "./internal/format/limits.ts"
import { trusted } from "./internal/format/ownership.ts"

/**
 * A body's format. A `decode` that fails or throws sends the message to the dead-letter queue, unless it fails with
 * `Transient`. `RD` and `RE` are the services that decoding and encoding need.
 */
export interface Codec<A, RD = never, RE = never> {
  readonly contentType: string
  /** Other fibers may run before the bytes are copied, so no other call may write to them. See `make`. */
  readonly encode: (value: A) => Effect.Effect<Uint8Array, unknown, RE>
  readonly decode: (body: Uint8Array, delivery: Delivery) => Effect.Effect<A, unknown, RD>
}

/** A definition takes its format as a Schema, which means JSON, or as a Codec. */
export type Source<A, RD = never, RE = never> =
  | { readonly schema: Schema.Codec<A, unknown, RD, RE>; readonly codec?: undefined }
  | { readonly codec: Codec<A, RD, RE>; readonly schema?: undefined }

// Effect.try would be lazy. A result that is already there lets a whole chunk of bodies decode in one loop.
const attempt = <A, B>(convert: (input: A) => B, input: A): Effect.Effect<B, unknown> => {
  try {
    return Effect.succeed(convert(input))
  } catch (error) {
    return Effect.fail(error)
  }
}

/**
 * A codec from two plain functions, which throw for what they cannot convert. `encode` may reuse one buffer.
 *
 * @example `Codec.make({ contentType: "application/x-protobuf", encode: Job.toBinary, decode: Job.fromBinary })`
 */
export const make = <A>(options: {
  readonly contentType: string
  readonly encode: (value: A) => Uint8Array
  readonly decode: (body: Uint8Array) => A
}): Codec<A> => ({
  contentType: options.contentType,
  encode: (value) => attempt(options.encode, value),
  decode: (body) => attempt(options.decode, body)
})

/** The bytes as they are. */
export const bytes: Codec<Uint8Array> = make({
  contentType: "application/octet-stream",
  encode: (body) => body,
  decode: (body) => body
})

const exactText = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true })

const fromText = (value: string): Uint8Array => {
  if (typeof value !== "string") throw new TypeError(`Codec.text takes a string, and got ${typeof value}`)
  return Buffer.from(value)
}

const toText = (body: Uint8Array): string => exactText.decode(body)

/** UTF-8 text. A body that is not UTF-8 does not decode. */
export const text: Codec<string> = {
  contentType: "text/plain",
  encode: trusted((value: string) => attempt(fromText, value)),
  decode: trusted((body: Uint8Array) => attempt(toText, body))
}

const isDeeperThan = (value: unknown, levels: number): boolean => {
  if (typeof value !== "object" || value === null) return false
  if (levels === 0) return true
  if (Array.isArray(value)) return value.some((item) => isDeeperThan(item, levels - 1))
  for (const key in value) if (isDeeperThan((value as Record<string, unknown>)[key], levels - 1)) return true
  return false
}

const checkDepth = (value: unknown): void => {
  if (isDeeperThan(value, MAX_JSON_DEPTH)) {
    throw new RangeError(`the JSON is nested more than ${MAX_JSON_DEPTH} levels deep`)
  }
}

const jsonText = new TextDecoder("utf-8", { fatal: true })

const parse = (body: Uint8Array): unknown => {
  const value: unknown = JSON.parse(jsonText.decode(body))
  // Each level takes two bytes, so a short body needs no look.
  if (body.length > 2 * MAX_JSON_DEPTH) checkDepth(value)
  return value
}

const stringify = (value: unknown): Uint8Array => {
  checkDepth(value)
  return Buffer.from(JSON.stringify(value))
}

/** Plain JSON with no envelope, checked by a Schema in both directions. Dates, bigints and the like take Schema's JSON form. */
export const json = <A, RD = never, RE = never>(schema: Schema.Codec<A, unknown, RD, RE>): Codec<A, RD, RE> => {
  const codec = Schema.toCodecJson(schema)
  const encode = Schema.encodeUnknownEffect(codec)
  const decode = Schema.decodeUnknownEffect(codec)
  return {
    contentType: "application/json",
    encode: trusted((value: A) => Effect.flatMapEager(encode(value), (encoded) => attempt(stringify, encoded))),
    decode: trusted((body: Uint8Array) => Effect.flatMapEager(attempt(parse, body), (value) => decode(value)))
  }
}
