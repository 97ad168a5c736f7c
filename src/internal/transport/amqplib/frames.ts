// AMQP's frames: a type, a channel and a size in seven bytes, then the payload and an end byte.
export const METHOD = 1
export const HEADER = 2
export const BODY = 3
export const FRAME_END = 0xce
export const FRAME_OVERHEAD = 8

/** A method's payload starts with its class and its number. A header's starts with the class. */
export const EXCHANGE_DECLARE: number = (40 << 16) | 10
export const QUEUE_DECLARE: number = (50 << 16) | 10
export const QUEUE_BIND: number = (50 << 16) | 20
export const BASIC: number = 60 << 16
export const PUBLISH: number = BASIC | 40
export const RETURN: number = BASIC | 50
export const DELIVER: number = BASIC | 60
export const ACK: number = BASIC | 80
export const NACK: number = BASIC | 120

/** Exact up to 2^53, which no tag or size reaches. */
export const readUInt64 = (bytes: Buffer, at: number): number =>
  bytes.readUInt32BE(at) * 2 ** 32 + bytes.readUInt32BE(at + 4)

/** Gives the end of what it wrote. */
export const writeUInt64 = (target: Buffer, value: number, at: number): number =>
  target.writeUInt32BE(value >>> 0, target.writeUInt32BE(Math.floor(value / 2 ** 32), at))
