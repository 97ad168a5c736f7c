import { describe, expect, it } from "@effect/vitest"
import { Codec, Permanent, Publisher, Topology, Transient, WorkQueue } from "effect-rabbitmq"
import { eventually } from "./support/index.ts"
import { consume, inService, takeWhen } from "./support/service.ts"

const indexed = (retry) => WorkQueue.make("Q", { codec: Codec.text, layout: "indexed", exchange: "E", retry })

/** What the other service declares, written out with no help from the library. */
const declareAsTheyDo = (vhost, delays) =>
  vhost.client.withChannel(async (channel) => {
    const declare = async (queue, exchange, args) => {
      await channel.assertQueue(queue, { durable: true, arguments: args })
      await channel.bindQueue(queue, exchange, queue)
    }
    await channel.assertExchange("E", "direct", { durable: true })
    await channel.assertExchange("E_dlx", "direct", { durable: true })
    await declare("Q", "E", { "x-dead-letter-exchange": "E_dlx", "x-dead-letter-routing-key": "Q_dlq" })
    for (const [index, delay] of delays.entries()) {
      const args = { "x-message-ttl": delay, "x-dead-letter-exchange": "E", "x-dead-letter-routing-key": "Q" }
      await declare(`Q_retry_${index}`, "E", args)
    }
    await declare("Q_dlq", "E_dlx", {})
  })

const HOUR = 3_600_000

describe.concurrent("the indexed layout", () => {
  it.live(
    "runs on the other service's queues, and changes none of them",
    inService(function* (vhost) {
      const delays = [20, 30]
      yield* declareAsTheyDo(vhost, delays)
      const before = yield* vhost.queues
      const seen = yield* consume(indexed({ delays }), (text) => (text === "bad" ? new Permanent() : new Transient()))
      yield* vhost.client.publishTo("E", "Q", ["bad", "flaky"])
      expect((yield* takeWhen(vhost, "Q_dlq", 2)).map(({ text }) => text)).toEqual(["bad", "flaky"])
      expect(seen.map(({ retryCount }) => retryCount)).toEqual([0, 0, 1, 2])
      const settings = (queues) => queues.map((info) => [info.name, info.arguments])
      expect(settings(yield* vhost.queues)).toEqual(settings(before))
    })
  )

  it.live(
    "declares what the other service declares, so either can start first",
    inService(function* (vhost) {
      const queue = indexed({ delays: [HOUR, 2 * HOUR], jitter: 0.5 })
      expect(Topology.of(queue).exchanges.map(({ name }) => name)).toEqual(["E", "E_dlx"])
      expect(Topology.of(queue).bindings.map((b) => `${b.exchange} ${b.routingKey} ${b.queue}`)).toEqual([
        "E Q Q",
        "E Q_retry_0 Q_retry_0",
        "E Q_retry_1 Q_retry_1",
        "E_dlx Q_dlq Q_dlq"
      ])
      expect(JSON.stringify(Topology.of(queue))).not.toContain("x-queue-type")
      yield* Publisher.publish(queue, "a")
      yield* declareAsTheyDo(vhost, [HOUR, 2 * HOUR])
      expect((yield* vhost.queues).map(({ name }) => name)).toEqual(["Q", "Q_dlq", "Q_retry_0", "Q_retry_1"])
      expect(yield* takeWhen(vhost, "Q", 1)).toMatchObject([{ text: "a", fields: { exchange: "E", routingKey: "Q" } }])
    })
  )

  it.live.each(["int8", "int32", "int64"])(
    "carries on with a message that the other service left half-way up, counted in an %s",
    (width) =>
      inService(function* (vhost) {
        const delays = [20, HOUR, HOUR]
        yield* declareAsTheyDo(vhost, delays)
        const headers = { "x-retry-count": { "!": width, value: 1 } }
        yield* vhost.client.publishTo("E", "Q_retry_0", ["a"], { headers })
        const seen = yield* consume(indexed({ delays }), () => new Transient())
        const [waiting] = yield* takeWhen(vhost, "Q_retry_1", 1)
        expect(seen).toMatchObject([{ retryCount: 1, willRetry: true, exchange: "E", routingKey: "Q" }])
        expect(waiting.properties.headers["x-retry-count"]).toBe(2)
        expect(waiting.properties.expiration).toBeUndefined()
      })()
  )

  it.live(
    "dead-letters a message whose retries the other service has spent",
    inService(function* (vhost) {
      const seen = yield* consume(indexed({ delays: [HOUR, HOUR] }), () => new Transient())
      yield* vhost.client.publishTo("E", "Q", ["a"], { headers: { "x-retry-count": 2 } })
      yield* takeWhen(vhost, "Q_dlq", 1)
      expect(seen).toMatchObject([{ retryCount: 2, willRetry: false }])
    })
  )

  it.live(
    "jitters with a shorter expiration on each message",
    inService(function* (vhost) {
      const queue = indexed({ delays: [HOUR], jitter: 0.25 })
      yield* consume(queue, () => new Transient())
      yield* Publisher.publishAll(queue, Array(30).fill("a"))
      const waits = (yield* takeWhen(vhost, "Q_retry_0", 30)).map(({ properties }) => Number(properties.expiration))
      expect(Math.min(...waits)).toBeGreaterThanOrEqual(0.75 * HOUR)
      expect(Math.max(...waits)).toBeLessThanOrEqual(HOUR)
      expect(new Set(waits).size).toBeGreaterThan(20)
    })
  )

  it.live(
    "brings a jittered retry home, with its count and without its expiration",
    inService(function* (vhost) {
      const queue = indexed({ delays: [40, 40], jitter: 0.5 })
      const seen = yield* consume(queue, () => new Transient())
      yield* Publisher.publish(queue, "a")
      yield* eventually(() => seen.length === 3)
      const [dead] = yield* takeWhen(vhost, "Q_dlq", 1)
      expect(seen.map(({ retryCount }) => retryCount)).toEqual([0, 1, 2])
      expect(dead.properties.expiration).toBeUndefined()
    })
  )
})
