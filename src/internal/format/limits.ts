/** An AMQP short string: the name of a queue, an exchange or a header, a routing key, an id. */
export const MAX_NAME_BYTES: number = 255

/** An application's headers, encoded. It leaves half of a default frame for the library's and the broker's own. */
export const MAX_HEADER_BYTES: number = 64 * 1024

export const MAX_HEADER_DEPTH: number = 32

export const MAX_JSON_DEPTH: number = 256

/** RabbitMQ's own default from 4.0. */
export const DEFAULT_MAX_BODY_BYTES: number = 16 * 1024 * 1024

/** The longest TTL that every supported RabbitMQ takes. */
export const MAX_TTL_MILLIS: number = 2 ** 32 - 1

export const MAX_INT32: number = 2 ** 31 - 1

/** A UTF-16 unit is at most three bytes, so most strings need no counting. */
export const isShortString = (value: unknown): value is string =>
  typeof value === "string" && (value.length * 3 <= MAX_NAME_BYTES || Buffer.byteLength(value) <= MAX_NAME_BYTES)
