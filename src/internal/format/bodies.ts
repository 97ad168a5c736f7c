// What a queue's and an exchange's definition both say about bodies.
import * as Schema from "effect/Schema"
import * as Codec from "../../Codec.ts"
import * as Check from "../options.ts"
import { DEFAULT_MAX_BODY_BYTES } from "./limits.ts"

export interface Bodies<A, RD, RE> {
  readonly codec: Codec.Codec<A, RD, RE>
  readonly maxBodySize: number
}

export const bodiesOf = <A, RD, RE>(
  options: Codec.Source<A, RD, RE> & { readonly maxBodySize?: number | undefined }
): Bodies<A, RD, RE> => {
  if ((options.schema === undefined) === (options.codec === undefined)) {
    throw Check.invalid("schema", "give either a schema or a codec")
  }
  if (options.schema !== undefined && !Schema.isSchema(options.schema)) {
    throw Check.invalid("schema", "expected a Schema of Effect 4. Any other format is a codec: see Codec.make")
  }
  const codec = options.schema === undefined ? options.codec : Codec.json(options.schema)
  if (typeof codec.encode !== "function" || typeof codec.decode !== "function") {
    throw Check.invalid("codec", "expected a Codec, such as Codec.text or one from Codec.make")
  }
  Check.shortString("codec.contentType", codec.contentType)
  return { codec, maxBodySize: Check.integer("maxBodySize", options.maxBodySize ?? DEFAULT_MAX_BODY_BYTES, 1) }
}

export const tooLarge = (size: number, limit: number): RangeError =>
  new RangeError(`the body has ${size} bytes, and maxBodySize is ${limit}`)
