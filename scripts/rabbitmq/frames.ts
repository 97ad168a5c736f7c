export type Side = "client" | "broker"

/** One AMQP 0-9-1 frame on its way through the proxy. */
export interface Frame {
  readonly from: Side
  readonly type: "protocol" | "method" | "header" | "body" | "heartbeat"
  readonly channel: number
  /** For a method frame, its name in the specification, such as `basic.publish` or `queue.declare-ok`. */
  readonly method: string | undefined
  /** The whole frame. A method's arguments start at offset 11. */
  readonly bytes: Buffer
}

const withReplies = (methods: Record<number, string>): Record<number, string> =>
  Object.fromEntries(
    Object.entries(methods).flatMap(([id, name]) => [
      [id, name],
      [Number(id) + 1, `${name}-ok`]
    ])
  )

const classes: Record<number, readonly [string, Record<number, string>]> = {
  10: [
    "connection",
    {
      ...withReplies({ 10: "start", 20: "secure", 30: "tune", 40: "open", 50: "close" }),
      60: "blocked",
      61: "unblocked"
    }
  ],
  20: ["channel", withReplies({ 10: "open", 20: "flow", 40: "close" })],
  40: ["exchange", { ...withReplies({ 10: "declare", 20: "delete", 30: "bind" }), 40: "unbind", 51: "unbind-ok" }],
  50: ["queue", withReplies({ 10: "declare", 20: "bind", 30: "purge", 40: "delete", 50: "unbind" })],
  60: [
    "basic",
    {
      ...withReplies({ 10: "qos", 20: "consume", 30: "cancel", 70: "get", 110: "recover" }),
      40: "publish",
      50: "return",
      60: "deliver",
      72: "get-empty",
      80: "ack",
      90: "reject",
      120: "nack"
    }
  ],
  85: ["confirm", withReplies({ 10: "select" })]
}

const methodName = (classId: number, methodId: number): string => {
  const [className = classId, methods] = classes[classId] ?? []
  return `${className}.${methods?.[methodId] ?? methodId}`
}

const types: Record<number, Frame["type"]> = { 1: "method", 2: "header", 3: "body", 8: "heartbeat" }

// The size of a frame with no payload, and also of the protocol header that a client sends first.
const overhead = 8

/** Makes a function that takes one side's chunks in order, and gives the frames that each chunk completes. */
export const makeFrameReader = (from: Side): ((chunk: Buffer) => Array<Frame>) => {
  let pending: Buffer = Buffer.alloc(0)
  return (chunk) => {
    pending = Buffer.concat([pending, chunk])
    const frames: Array<Frame> = []
    while (pending.length >= overhead) {
      const type = types[pending.readUInt8(0)] ?? "protocol"
      const size = overhead + (type === "protocol" ? 0 : pending.readUInt32BE(3))
      if (pending.length < size) break
      const bytes = pending.subarray(0, size)
      pending = pending.subarray(size)
      const channel = type === "protocol" ? 0 : bytes.readUInt16BE(1)
      const method = type === "method" ? methodName(bytes.readUInt16BE(7), bytes.readUInt16BE(9)) : undefined
      frames.push({ from, type, channel, method, bytes })
    }
    return frames
  }
}
