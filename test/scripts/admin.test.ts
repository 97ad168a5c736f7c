import { describe, expect, it } from "@effect/vitest"
import { Effect, Exit } from "effect"
import { eventually, eventuallyEqual, freshVhost, plainClient } from "../support/index.ts"

describe.concurrent("the test broker", () => {
  it.live.each(["quorum", "classic"])("reports the consumers and the exact counts of a %s queue", (type) =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      yield* vhost.client.declareQueue("jobs", { "x-queue-type": type })
      yield* vhost.client.publishAll("jobs", [1, 2, 3, 4, 5])

      const [queue, consumers, channels, connections] = yield* vhost.client.withChannel(async (channel) => {
        await channel.prefetch(2)
        await new Promise((delivered) => {
          channel.consume("jobs", (message) => message.fields.deliveryTag === 2 && delivered(), { consumerTag: "tag" })
        })
        return Effect.runPromise(Effect.all([vhost.queue("jobs"), vhost.consumers, vhost.channels, vhost.connections]))
      })

      expect(queue).toMatchObject({ type, ready: 3, unacked: 2, arguments: { "x-queue-type": type } })
      expect(consumers).toEqual([{ queue: "jobs", tag: "tag", prefetch: 2, active: true }])
      expect(channels).toMatchObject([{ consumers: 1, unacked: 2, confirm: true }])
      expect(connections).toMatchObject([{ name: "plain client", user: "guest", channels: 1 }])
      yield* eventuallyEqual(vhost.counts("jobs"), { ready: 5, unacked: 0 })
      expect((yield* vhost.client.takeAll("jobs")).map(({ text }) => text).sort()).toEqual(["1", "2", "3", "4", "5"])
    })
  )

  it.live("enforces a user's permissions and a policy", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const user = yield* vhost.addUser({ configure: "^mine" })
      yield* plainClient(user.url).declareQueue("mine")
      expect(String(yield* Effect.exit(plainClient(user.url).declareQueue("theirs")))).toContain("ACCESS_REFUSED")

      yield* vhost.client.publish("mine", "accepted")
      yield* vhost.setPolicy("full", "^mine$", { "max-length": 1, overflow: "reject-publish" })
      const refusal = yield* eventually(Effect.exit(vhost.client.publish("mine", "refused")), Exit.isFailure)
      expect(String(refusal)).toContain("nacked")
    })
  )

  it.live("closes only the connections that are named", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const closed = vhost.client.withChannel(async (channel) => {
        const ended = new Promise((resolve) => channel.once("close", resolve))
        expect(await Effect.runPromise(vhost.closeConnections("another"))).toBe(0)
        await Effect.runPromise(vhost.closeConnections("plain"))
        await ended
      })
      expect(String(yield* Effect.exit(closed))).toContain("Channel closed")
    })
  )
})
