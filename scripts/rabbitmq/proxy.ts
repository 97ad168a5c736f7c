import { once } from "node:events"
import { connect, createServer, type Socket } from "node:net"
import { listen, loopback } from "../system/port.ts"
import { type Frame, makeFrameReader, type Side } from "./frames.ts"

/** `cut` resets the link in place of the frame. `passThenCut` delivers the frame and then closes the link. */
export type Verdict = "pass" | "drop" | "cut" | "passThenCut"

/** A loopback TCP proxy that injects faults. A link is one client connection and its twin to the broker. */
export interface FaultProxy {
  /** The target URL, with the proxy's address. */
  readonly url: string
  readonly port: number
  /** Connections that clients have made, refused ones included. */
  readonly dials: () => number
  /** Client sockets that are still open. While a client is stalled, its close may go unseen. */
  readonly openLinks: () => number
  /** Resets every open link. */
  readonly reset: () => void
  /** Stops reading what one side sends, or both, on open and new links. Nothing is lost. */
  readonly stall: (from?: Side) => void
  readonly resume: (from?: Side) => void
  /** Makes the open links silently dead for good: traffic vanishes and the client sees no close. New links work. */
  readonly discard: () => void
  /** Resets new connections at once. */
  readonly refuse: () => void
  /** Accepts new connections and never speaks. */
  readonly mute: () => void
  /** Forwards new connections again. */
  readonly accept: () => void
  /** Judges every frame until the returned function is called. Links that use TLS show no frames. */
  readonly intercept: (judge: (frame: Frame) => Verdict | void) => () => void
  /** Cuts the link of the first frame that matches, once, and then resolves. */
  readonly cutWhen: (matches: (frame: Frame) => boolean, verdict?: "cut" | "passThenCut") => Promise<Frame>
  /** Delivers this many more chunks from clients, closes the link of the last one, and then resolves. */
  readonly cutAfterChunks: (count: number) => Promise<void>
  readonly close: () => Promise<void>
}

interface Link {
  readonly client: Socket
  readonly broker: Socket | undefined
  dead: boolean
}

const sides = ["client", "broker"] as const

// A socket that has begun to close cannot be reset.
const resetSocket = (socket: Socket | undefined) =>
  socket?.writable && !socket.connecting ? socket.resetAndDestroy() : socket?.destroy()

const resetLink = (link: Link) => sides.forEach((side) => resetSocket(link[side]))

// A reset could overtake the last bytes, so this close is an orderly one.
const endLink = (link: Link) => {
  link.dead = true
  for (const side of sides) link[side]?.destroySoon()
}

/** Starts a proxy in front of the broker at an `amqp://` or `amqps://` URL that names its port. */
export const startProxy = async (targetUrl: string): Promise<FaultProxy> => {
  const target = new URL(targetUrl)
  const links = new Set<Link>()
  const stalled = new Set<Side>()
  const judges = new Set<(frame: Frame) => Verdict | void>()
  let onDial: "accept" | "refuse" | "mute" = "accept"
  let dials = 0
  let countdown: { left: number; readonly done: () => void } | undefined

  const regulate = (link: Link) => {
    for (const from of sides) {
      const peer = link[from === "client" ? "broker" : "client"]
      if (!link.dead && (stalled.has(from) || peer?.writableNeedDrain)) link[from]?.pause()
      else link[from]?.resume()
    }
  }

  const verdictOn = (frame: Frame): Verdict =>
    [...judges].map((judge) => judge(frame)).find((verdict) => verdict && verdict !== "pass") ?? "pass"

  const forwardFrames = (link: Link, frames: ReadonlyArray<Frame>, sink: Socket) => {
    for (const frame of frames) {
      const verdict = verdictOn(frame)
      if (verdict === "pass" || verdict === "passThenCut") sink.write(frame.bytes)
      if (verdict === "passThenCut") return endLink(link)
      if (verdict === "cut") {
        sink.uncork()
        return resetLink(link)
      }
    }
  }

  const relay = (link: Link, from: Side, source: Socket, sink: Socket) => {
    const read = target.protocol === "amqp:" ? makeFrameReader(from) : undefined
    source.on("data", (chunk: Buffer) => {
      if (link.dead) return
      sink.cork()
      if (read) forwardFrames(link, read(chunk), sink)
      else sink.write(chunk)
      sink.uncork()
      if (from === "client" && countdown && --countdown.left <= 0) {
        endLink(link)
        countdown.done()
        countdown = undefined
      }
      regulate(link)
    })
    sink.on("drain", () => regulate(link))
    source.on("close", (failed) => {
      if (link.dead && from === "broker") return
      if (failed) resetSocket(sink)
      else sink.destroySoon()
    })
  }

  const server = createServer({ noDelay: true }, (client) => {
    dials++
    const broker =
      onDial === "accept" ? connect({ host: target.hostname, port: Number(target.port), noDelay: true }) : undefined
    const link: Link = { client, broker, dead: broker === undefined }
    links.add(link)
    client.on("close", () => links.delete(link))
    // An error is always followed by a close, which is passed on.
    for (const side of sides) link[side]?.on("error", () => {})
    if (broker) {
      relay(link, "client", client, broker)
      relay(link, "broker", broker, client)
    }
    if (onDial === "refuse") resetLink(link)
    else regulate(link)
  })
  const port = await listen(server)
  const url = new URL(target)
  url.host = `${loopback}:${port}`

  const setStalled = (change: "add" | "delete") => (from?: Side) => {
    for (const side of from ? [from] : sides) stalled[change](side)
    links.forEach(regulate)
  }

  const intercept: FaultProxy["intercept"] = (judge) => {
    judges.add(judge)
    return () => void judges.delete(judge)
  }

  return {
    url: url.href,
    port,
    dials: () => dials,
    openLinks: () => links.size,
    reset: () => links.forEach(resetLink),
    stall: setStalled("add"),
    resume: setStalled("delete"),
    discard: () => {
      for (const link of links) link.dead = true
      links.forEach(regulate)
    },
    refuse: () => void (onDial = "refuse"),
    mute: () => void (onDial = "mute"),
    accept: () => void (onDial = "accept"),
    intercept,
    cutWhen: (matches, verdict = "cut") =>
      new Promise((resolve) => {
        const stop = intercept((frame) => {
          if (!matches(frame)) return "pass"
          stop()
          resolve(frame)
          return verdict
        })
      }),
    cutAfterChunks: (left) => new Promise((done) => (countdown = { left, done })),
    close: async () => {
      const closed = once(server.close(), "close")
      links.forEach(resetLink)
      await closed
    }
  }
}
