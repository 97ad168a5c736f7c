// AMQP field tables. amqplib's codec rounds 64-bit integers, forgets integer widths and turns a Date into
// text, so headers travel through the library as bytes and a copy takes them over untouched.
import * as Predicate from "effect/Predicate"
import { Decimal, type Headers, type Value } from "../../Headers.ts"
import { MAX_HEADER_DEPTH, MAX_HEADER_BYTES, MAX_NAME_BYTES } from "./limits.ts"

export const empty: Buffer = Buffer.alloc(0)

const scratch = Buffer.allocUnsafe(MAX_HEADER_BYTES)

export const tooLarge = (): RangeError => new RangeError(`the headers are over the limit of ${MAX_HEADER_BYTES} bytes`)

const reserve = (at: number, size: number): void => {
  if (at + size > scratch.length) throw tooLarge()
}

const tooDeep = (): RangeError => new RangeError(`the headers are nested more than ${MAX_HEADER_DEPTH} levels deep`)

/** Writes a type tag, having made sure that `size` more bytes fit behind it. */
const tag = (type: string, at: number, size: number): number => {
  reserve(at, 1 + size)
  scratch[at] = type.charCodeAt(0)
  return at + 1
}

const writeSized = (type: string, at: number, size: number, write: (start: number) => number): number => {
  const start = tag(type, at, 4 + size) + 4
  const end = write(start)
  scratch.writeUInt32BE(end - start, start - 4)
  return end
}

const isPlain = (value: object): value is Headers => {
  const prototype: unknown = Object.getPrototypeOf(value)
  return prototype === Object.prototype || prototype === null
}

const writeValue = (name: string, value: Value, at: number, depth: number): number => {
  if (typeof value === "string") {
    return writeSized("S", at, Buffer.byteLength(value), (start) => start + scratch.write(value, start))
  }
  if (typeof value === "number" && Number.isFinite(value)) {
    if ((value | 0) === value) return scratch.writeInt32BE(value, tag("I", at, 4))
    if (Number.isSafeInteger(value)) return scratch.writeBigInt64BE(BigInt(value), tag("l", at, 8))
    return scratch.writeDoubleBE(value, tag("d", at, 8))
  }
  if (typeof value === "boolean") return scratch.writeUInt8(Number(value), tag("t", at, 1))
  if (typeof value === "bigint" && BigInt.asIntN(64, value) === value) {
    return scratch.writeBigInt64BE(value, tag("l", at, 8))
  }
  if (value === null) return tag("V", at, 0)
  if (value instanceof Date && value.getTime() >= 0) {
    return scratch.writeBigUInt64BE(BigInt(Math.floor(value.getTime() / 1000)), tag("T", at, 8))
  }
  if (value instanceof Uint8Array) {
    return writeSized("x", at, value.length, (start) => (scratch.set(value, start), start + value.length))
  }
  if (value instanceof Decimal && value.digits >>> 0 === value.digits && (value.places & 255) === value.places) {
    return scratch.writeUInt32BE(value.digits, scratch.writeUInt8(value.places, tag("D", at, 5)))
  }
  if (Array.isArray(value)) {
    if (depth === MAX_HEADER_DEPTH) throw tooDeep()
    return writeSized("A", at, 0, (start) =>
      Array.from<Value>(value).reduce<number>((next, item) => writeValue(name, item, next, depth + 1), start)
    )
  }
  if (Predicate.isObject(value) && isPlain(value)) {
    if (depth === MAX_HEADER_DEPTH) throw tooDeep()
    return writeSized("F", at, 0, (start) => writeTable(value, start, depth + 1))
  }
  throw new TypeError(
    `the header ${JSON.stringify(name)} holds a value that AMQP cannot carry. Use a string, a finite number, a 64-bit ` +
      "bigint, a boolean, null, a Date from 1970 on, a Uint8Array, a Decimal, an array or a plain object"
  )
}

const writeTable = (table: Headers, start: number, depth: number): number => {
  let at = start
  for (const name of Object.keys(table)) {
    const value = table[name]
    if (value === undefined) continue
    const size = Buffer.byteLength(name)
    if (size > MAX_NAME_BYTES) throw new RangeError(`a header name is over the limit of ${MAX_NAME_BYTES} bytes`)
    reserve(at, 1 + size)
    scratch[at] = size
    at = writeValue(name, value, at + 1 + scratch.write(name, at + 1), depth)
  }
  return at
}

/** The entries of a table, without a length in front. Throws for a value that is impossible or over a limit. */
export const encode = (table: Headers): Buffer => {
  if (!isPlain(table)) throw new TypeError("the headers must be a plain object")
  return Buffer.from(scratch.subarray(0, writeTable(table, 0, 0)))
}

// RabbitMQ's tags, which differ from the AMQP specification's. The others carry their length.
const widths: Readonly<Record<string, number>> = {
  V: 0,
  t: 1,
  b: 1,
  B: 1,
  s: 2,
  u: 2,
  I: 4,
  i: 4,
  f: 4,
  D: 5,
  l: 8,
  L: 8,
  d: 8,
  T: 8
}

const typeAt = (bytes: Buffer, at: number): string => String.fromCharCode(bytes.readUInt8(at))

export const endOfValue = (bytes: Buffer, at: number): number =>
  at + 1 + (widths[typeAt(bytes, at)] ?? 4 + bytes.readUInt32BE(at + 1))

/** A 64-bit integer as a number where that is exact. */
export const narrow = (value: bigint): number | bigint => (Number.isSafeInteger(Number(value)) ? Number(value) : value)

/** An AMQP timestamp. One that is too far off for a Date, as a time in nanoseconds is, has none. */
export const dateOf = (seconds: number | bigint): Date | undefined =>
  seconds <= 8.64e12 ? new Date(Number(seconds) * 1000) : undefined

const readValue = (bytes: Buffer, start: number, end: number, depth: number): Value => {
  const at = start + 1
  const type = typeAt(bytes, start)
  if ((type === "A" || type === "F") && depth === MAX_HEADER_DEPTH) throw tooDeep()
  switch (type) {
    case "S":
      return bytes.toString("utf8", at + 4, end)
    case "b":
    case "s":
    case "I":
      return bytes.readIntBE(at, end - at)
    case "B":
    case "u":
    case "i":
      return bytes.readUIntBE(at, end - at)
    case "l":
    case "L":
      return narrow(bytes.readBigInt64BE(at))
    case "t":
      return bytes[at] !== 0
    case "f":
      return bytes.readFloatBE(at)
    case "d":
      return bytes.readDoubleBE(at)
    case "D":
      return new Decimal(bytes.readUInt32BE(at + 1), bytes.readUInt8(at))
    case "T":
      return dateOf(bytes.readBigUInt64BE(at)) ?? bytes.readBigUInt64BE(at)
    case "V":
      return null
    case "x":
      return Buffer.from(bytes.subarray(at + 4, end))
    case "F":
      return readTable(bytes, at + 4, end, depth + 1)
    case "A": {
      const items: Array<Value> = []
      for (let next = at + 4; next < end; next = endOfValue(bytes, next)) {
        items.push(readValue(bytes, next, endOfValue(bytes, next), depth + 1))
      }
      return items
    }
    default:
      throw new TypeError(`a header has the unknown AMQP type ${JSON.stringify(type)}`)
  }
}

type Visit = (name: string, entry: number, value: number, end: number) => void

export const walk = (bytes: Buffer, start: number, end: number, visit: Visit): void => {
  for (let at = start; at < end;) {
    const value = at + 1 + bytes.readUInt8(at)
    const next = endOfValue(bytes, value)
    visit(bytes.toString("utf8", at + 1, value), at, value, next)
    at = next
  }
}

const readTable = (bytes: Buffer, start: number, end: number, depth: number, hidden?: ReadonlySet<string>): Headers => {
  const table: Record<string, Value> = {}
  walk(bytes, start, end, (name, _, at, next) => {
    const value = readValue(bytes, at, next, depth)
    const enumerable = hidden?.has(name) !== true
    if (enumerable && name !== "__proto__") table[name] = value
    else Object.defineProperty(table, name, { value, enumerable, configurable: true, writable: true })
  })
  return table
}

/** Throws for a table that is nested too deeply. The `hidden` names can be read, but are not enumerable. */
export const decode = (bytes: Buffer, hidden?: ReadonlySet<string>): Headers =>
  readTable(bytes, 0, bytes.length, 0, hidden)

/** The entries whose names pass the test, byte for byte. Two tables are joined by concatenating them. */
export const filter = (bytes: Buffer, keep: (name: string) => boolean): Buffer => {
  const kept: Array<Buffer> = []
  walk(bytes, 0, bytes.length, (name, entry, _, end) => {
    if (keep(name)) kept.push(bytes.subarray(entry, end))
  })
  return kept.length === 0 ? empty : Buffer.concat(kept)
}
