import { describe, expect, it } from "@effect/vitest"
import { Effect, Exit, Fiber } from "effect"
import { eventuallyEqual, freshVhost, plainClient, proxyTo } from "../support/index.ts"

const setup = Effect.gen(function* () {
  const vhost = yield* freshVhost
  yield* vhost.client.declareQueue("jobs")
  const proxy = yield* proxyTo(vhost.url)
  const client = plainClient(proxy.url)
  const publishAfter = (fault) =>
    client.withChannel((channel) => {
      fault()
      channel.sendToQueue("jobs", Buffer.from("job"))
      return channel.waitForConfirms()
    })
  const fails = (effect) => Effect.map(Effect.exit(effect), Exit.isFailure)
  return { vhost, proxy, client, publishAfter, fails, depth: vhost.client.depth("jobs") }
})

describe.concurrent("the fault proxy", () => {
  it.live("passes a body of many frames unchanged, and names the methods", () =>
    Effect.gen(function* () {
      const { client, proxy } = yield* setup
      const seen = new Set()
      proxy.intercept((frame) => void seen.add(`${frame.from} ${frame.method}`))
      const body = "0123456789".repeat(400_000)
      yield* client.publish("jobs", body)
      expect((yield* client.takeAll("jobs")).map(({ text }) => text === body)).toEqual([true])
      expect([...seen]).toEqual(expect.arrayContaining(["client basic.publish", "broker basic.get-ok"]))
      expect(proxy.dials()).toBe(2)
      yield* eventuallyEqual(proxy.openLinks, 0)
    })
  )

  it.live("cuts a link at a frame, once", () =>
    Effect.gen(function* () {
      const { client, depth, fails, proxy } = yield* setup
      proxy.cutWhen((frame) => frame.method === "basic.publish")
      expect(yield* fails(client.publish("jobs", "lost"))).toBe(true)
      proxy.cutWhen((frame) => frame.method === "basic.ack")
      expect(yield* fails(client.publish("jobs", "unconfirmed"))).toBe(true)
      yield* client.publish("jobs", "confirmed")
      expect(yield* depth).toBe(2)
    })
  )

  it.live("cuts a link after a number of chunks", () =>
    Effect.gen(function* () {
      const { client, fails, proxy } = yield* setup
      const sent = []
      proxy.intercept((frame) => void (frame.from === "client" && sent.push(frame.method ?? frame.type)))
      proxy.cutAfterChunks(2)
      expect(yield* fails(client.depth("jobs"))).toBe(true)
      expect(sent).toEqual(["protocol", "connection.start-ok"])
    })
  )

  it.live("holds back one direction until it is resumed", () =>
    Effect.gen(function* () {
      const { depth, proxy, publishAfter } = yield* setup
      const publishing = yield* Effect.forkChild(publishAfter(() => proxy.stall("broker")))
      yield* eventuallyEqual(depth, 1)
      expect(publishing.pollUnsafe()).toBeUndefined()
      proxy.resume()
      yield* Fiber.join(publishing)
    })
  )

  it.live("hides even the broker's close on a discarded link, until it is reset", () =>
    Effect.gen(function* () {
      const { client, fails, proxy, publishAfter, vhost } = yield* setup
      let discarded = false
      const publishing = yield* Effect.forkChild(publishAfter(() => ((discarded = true), proxy.discard())))
      yield* eventuallyEqual(() => discarded, true)
      yield* vhost.closeConnections()
      expect(yield* client.depth("jobs")).toBe(0)
      yield* eventuallyEqual(proxy.openLinks, 1)
      proxy.reset()
      expect(yield* fails(Fiber.join(publishing))).toBe(true)
    })
  )

  it.live("refuses, ignores or accepts new connections, and counts them all", () =>
    Effect.gen(function* () {
      const { client, fails, proxy, vhost } = yield* setup
      proxy.refuse()
      expect(yield* fails(client.depth("jobs"))).toBe(true)
      proxy.mute()
      const ignored = yield* Effect.forkChild(client.depth("jobs"))
      yield* eventuallyEqual(proxy.dials, 2)
      proxy.accept()
      expect(yield* client.depth("jobs")).toBe(0)
      yield* eventuallyEqual(vhost.connections, [])
      expect(ignored.pollUnsafe()).toBeUndefined()
      expect(proxy.dials()).toBe(3)
    })
  )
})
