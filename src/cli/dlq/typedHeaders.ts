// An AMQP field table as JSON that keeps each value's type. Text, booleans, null, 32-bit integers and arrays stand as
// they are. Any other value is an object with one key, its type: {"int64": "1700000000000000000"}.
import * as Predicate from "effect/Predicate"
import * as Result from "effect/Result"
import { isUtf8 } from "node:buffer"
import { isShortString, MAX_HEADER_DEPTH } from "../../internal/format/limits.ts"
import * as Table from "../../internal/format/table.ts"

export const fromBase64 = (text: unknown): Buffer => {
  try {
    // Buffer.from would pass over what it cannot read. This throws, also for what is not a string.
    return Buffer.from(Uint8Array.fromBase64(text as string))
  } catch {
    throw new TypeError("expected base64")
  }
}

/** `read` takes the bytes behind the tag, and `write` gives them. */
interface Type {
  readonly name: string
  readonly tag: string
  readonly read: (bytes: Buffer, depth: number) => unknown
  readonly write: (value: unknown, depth: number) => Buffer
}

const integer = (name: string, tag: string, size: number): Type => {
  const wrap = name.startsWith("u") || name === "timestamp" ? BigInt.asUintN : BigInt.asIntN
  return {
    name,
    tag,
    read: (bytes) => {
      const value = Table.narrow(wrap(size * 8, BigInt(`0x${bytes.toString("hex")}`)))
      return typeof value === "bigint" ? String(value) : value
    },
    write: (value) => {
      const whole = /^-?\d+$/.test(String(value)) ? BigInt(String(value)) : undefined
      if (whole === undefined || wrap(size * 8, whole) !== whole) throw new RangeError(`expected an ${name}`)
      return Buffer.from(
        BigInt.asUintN(size * 8, whole)
          .toString(16)
          .padStart(size * 2, "0"),
        "hex"
      )
    }
  }
}

const float = (name: string, tag: string, kind: "Float" | "Double"): Type => ({
  name,
  tag,
  read: (bytes) => bytes[`read${kind}BE`](),
  write: (value) => {
    if (typeof value !== "number") throw new TypeError(`expected a ${name}`)
    const bytes = Buffer.alloc(kind === "Float" ? 4 : 8)
    bytes[`write${kind}BE`](value)
    return bytes
  }
})

const [uint8, uint32, int32] = [integer("uint8", "B", 1), integer("uint32", "i", 4), integer("int32", "I", 4)]
const double = float("double", "d", "Double")

const sized = (bytes: Buffer): Buffer => Buffer.concat([uint32.write(bytes.length, 0), bytes])

const binary = (name: string, tag: string): Type => ({
  name,
  tag,
  read: (bytes) => bytes.toString("base64", 4),
  write: (value) => sized(fromBase64(value))
})

const types: ReadonlyArray<Type> = [
  integer("int8", "b", 1),
  uint8,
  integer("int16", "s", 2),
  integer("uint16", "u", 2),
  int32,
  uint32,
  integer("int64", "l", 8),
  integer("timestamp", "T", 8),
  float("float", "f", "Float"),
  double,
  binary("bytes", "x"),
  binary("binaryString", "S"),
  {
    name: "decimal",
    tag: "D",
    read: (bytes) => ({ digits: bytes.readUInt32BE(1), places: bytes.readUInt8(0) }),
    write: (value) => {
      if (!Predicate.isObject(value)) throw new TypeError("expected digits and places")
      return Buffer.concat([uint8.write(value["places"], 0), uint32.write(value["digits"], 0)])
    }
  },
  {
    name: "table",
    tag: "F",
    read: (bytes, depth) => readTable(bytes.subarray(4), depth + 1),
    write: (value, depth) => sized(writeTable(value, depth + 1))
  }
]

const checkDepth = (depth: number): void => {
  if (depth > MAX_HEADER_DEPTH) throw new RangeError(`it is nested more than ${MAX_HEADER_DEPTH} levels deep`)
}

const readValue = (bytes: Buffer, depth: number): unknown => {
  checkDepth(depth)
  const [tag, rest] = [bytes.toString("latin1", 0, 1), bytes.subarray(1)]
  if (tag === "S" && isUtf8(rest.subarray(4))) return rest.toString("utf8", 4)
  if (tag === "I") return rest.readInt32BE()
  if (tag === "t") return rest[0] !== 0
  if (tag === "V") return null
  if (tag === "A") {
    const items: Array<unknown> = []
    for (let at = 4; at < rest.length; at = Table.endOfValue(rest, at)) {
      items.push(readValue(rest.subarray(at, Table.endOfValue(rest, at)), depth + 1))
    }
    return items
  }
  const type = types.find((each) => each.tag === tag)
  if (type === undefined) throw new TypeError(`the type ${tag} has no name`)
  return { [type.name]: type.read(rest, depth) }
}

const readTable = (bytes: Buffer, depth: number): object => {
  const entries: Array<[string, unknown]> = []
  Table.walk(
    bytes,
    0,
    bytes.length,
    (name, _, at, end) => void entries.push([name, readValue(bytes.subarray(at, end), depth)])
  )
  return Object.fromEntries(entries)
}

const tagged = (tag: string, bytes: Buffer): Buffer => Buffer.concat([Buffer.from(tag), bytes])

const writeValue = (value: unknown, depth: number): Buffer => {
  checkDepth(depth)
  if (typeof value === "string") return tagged("S", sized(Buffer.from(value)))
  if (typeof value === "boolean") return tagged("t", Buffer.of(Number(value)))
  if (value === null) return tagged("V", Table.empty)
  if (Array.isArray(value)) return tagged("A", sized(Buffer.concat(value.map((item) => writeValue(item, depth + 1)))))
  // A number that someone typed takes the type that a publish would give it, behind its empty name.
  if (typeof value === "number") return Table.encode({ "": value }).subarray(1)
  const [entry, ...others] = Object.entries(value ?? {})
  const type = types.find(({ name }) => name === entry?.[0])
  if (type !== undefined && others.length === 0) return tagged(type.tag, type.write(entry?.[1], depth))
  throw new TypeError(`an object needs one key, its type: ${types.map(({ name }) => name).join(", ")}`)
}

const writeTable = (table: unknown, depth: number): Buffer => {
  if (!Predicate.isObject(table)) throw new TypeError("expected an object of headers")
  const entries = Object.entries(table).flatMap(([name, value]) => {
    try {
      if (!isShortString(name)) throw new RangeError("its name is too long")
      return [Buffer.of(Buffer.byteLength(name)), Buffer.from(name), writeValue(value, depth)]
    } catch (error) {
      throw depth === 0 && error instanceof Error ? new Error(`the header "${name}": ${error.message}`) : error
    }
  })
  return Buffer.concat(entries)
}

/** Whether each value has a known type and ends where its table or array does, at any depth. */
const isWellFormed = (table: Buffer): boolean => {
  const parts = [{ bytes: table, named: true }]
  for (const { bytes, named } of parts) {
    for (let at = 0; at < bytes.length;) {
      const start = named ? at + 1 + bytes.readUInt8(at) : at
      const tag = bytes.toString("latin1", start, start + 1)
      at = Table.endOfValue(bytes, start)
      if (at > bytes.length || !("tVAL".includes(tag) || types.some((type) => type.tag === tag))) return false
      if (tag === "A" || tag === "F") parts.push({ bytes: bytes.subarray(start + 5, at), named: tag === "F" })
    }
  }
  return true
}

/** Throws for JSON that stands for no table: the broker would close the connection over it. */
export const headersFromJson = (json: unknown): Buffer => {
  if (typeof json !== "string") return writeTable(json, 0)
  const bytes = fromBase64(json)
  if (Result.getOrUndefined(Result.try(() => isWellFormed(bytes))) === true) return bytes
  throw new TypeError("the headers are not an AMQP table")
}

/** A table that JSON cannot hold, as with one name twice, is one string of base64. */
export const headersToJson = (bytes: Buffer): unknown => {
  try {
    const json: unknown = JSON.parse(JSON.stringify(readTable(bytes, 0)))
    return writeTable(json, 0).equals(bytes) ? json : bytes.toString("base64")
  } catch {
    return bytes.toString("base64")
  }
}
