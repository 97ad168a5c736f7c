/** The values that a message header or a queue argument can hold. */

/** An AMQP decimal: `digits` divided by ten to the power of `places`. */
export class Decimal {
  readonly digits: number
  readonly places: number
  constructor(digits: number, places: number) {
    this.digits = digits
    this.places = places
  }
}

/**
 * One header value. A 64-bit integer is read as a `number` where that is exact, and as a `bigint` beyond. A `Date` is
 * an AMQP timestamp, which holds whole seconds.
 */
export type Value =
  | string
  | number
  | bigint
  | boolean
  | null
  | Date
  | Uint8Array
  | Decimal
  | ReadonlyArray<Value>
  | Headers

/** A table of headers. An entry whose value is `undefined` is left out. */
export interface Headers {
  readonly [name: string]: Value | undefined
}
