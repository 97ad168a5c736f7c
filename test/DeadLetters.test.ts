import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Result, Schema, Stream } from "effect"
import {
  Broker,
  Consumer,
  DeadLetters,
  Exchange,
  Permanent,
  Publisher,
  Topology,
  Transient,
  WorkQueue
} from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { TestClock } from "effect/testing"
import { bury, Jobs, numbersIn, upTo, withQueues } from "./support/deadLetters.ts"
import { captureLogs, eventually, eventuallyEqual, proxyTo } from "./support/index.ts"
import { inMemory } from "./support/memory.ts"

const isEven = (letter) => Number(Buffer.from(letter.body)) % 2 === 0

describe.concurrent("DeadLetters", () => {
  it.live("peek says where, when and why each died, whether it was nacked or copied", () => {
    const Noted = WorkQueue.make("noted", { schema: Schema.Number, retry: Jobs.retry, deadLetter: "annotated" })
    return withQueues([Jobs, Noted], function* (vhost) {
      const start = Date.now() - 1000
      for (const queue of [Jobs, Noted]) {
        yield* Publisher.publish(queue, 7, { messageId: "seven", headers: { tenant: "a" } })
        const worker = yield* Consumer.run(queue, () => new Transient({ message: "disk full" })).pipe(
          Effect.provide(captureLogs().layer),
          Effect.forkChild
        )
        yield* eventuallyEqual(DeadLetters.count(queue), 1)
        yield* Fiber.interrupt(worker)
      }
      const [[nacked], [copied]] = [yield* DeadLetters.peek(Jobs), yield* DeadLetters.peek(Noted)]
      const both = { messageId: "seven", attempts: 2, retryCount: 1, decoded: Result.succeed(7) }
      expect(nacked).toMatchObject({ ...both, queue: "jobs", reason: "rejected", error: undefined })
      expect(copied).toMatchObject({ ...both, queue: "noted", reason: "exhausted" })
      expect(copied.error.message).toContain("disk full")
      for (const letter of [nacked, copied]) {
        expect(letter.deadAt.getTime()).toBeGreaterThanOrEqual(start)
        expect(letter.headers.tenant).toBe("a")
      }
      expect(yield* vhost.counts("jobs_dlq")).toEqual({ ready: 1, unacked: 0 })
    })
  })

  it.live("count, peek, stream and purge obey a filter and a limit", () =>
    withQueues([Jobs], function* (vhost) {
      yield* bury(vhost, 150, (index) => ({ "x-dead-at": 1000 - index }))
      const firstEven = yield* DeadLetters.peek(Jobs, { filter: isEven, limit: 3 })
      expect(firstEven.map((letter) => letter.messageId)).toEqual(["id-4", "id-2", "id-0"])
      expect(yield* DeadLetters.peek(Jobs)).toHaveLength(100)
      expect(yield* DeadLetters.count(Jobs)).toBe(150)
      expect(yield* DeadLetters.count(Jobs, { filter: isEven })).toBe(75)
      expect(yield* Stream.runCount(Stream.take(DeadLetters.stream(Jobs), 20))).toBe(20)
      expect(yield* DeadLetters.purge(Jobs, { filter: isEven, dryRun: true })).toBe(75)
      expect(yield* DeadLetters.purge(Jobs, { filter: isEven })).toBe(75)
      expect(yield* DeadLetters.count(Jobs, { filter: isEven })).toBe(0)
      expect(yield* DeadLetters.purge(Jobs, { limit: 5 })).toBe(5)
      expect(yield* DeadLetters.purge(Jobs)).toBe(70)
      expect(yield* vhost.counts("jobs_dlq")).toEqual({ ready: 0, unacked: 0 })
    })
  )

  it.live("replay moves the matches, once each, and leaves the rest", () =>
    withQueues([Jobs], function* (vhost) {
      yield* bury(vhost, 300)
      expect(yield* DeadLetters.replay(Jobs, { dryRun: true })).toBe(300)
      expect(yield* DeadLetters.replay(Jobs, { filter: isEven })).toBe(150)
      expect(yield* numbersIn(vhost, "jobs")).toEqual(upTo(150).map((n) => 2 * n))
      expect(yield* DeadLetters.replay(Jobs, { limit: 20 })).toBe(20)
      yield* eventuallyEqual(vhost.counts("jobs_dlq"), { ready: 130, unacked: 0 })
      expect(yield* vhost.client.depth("jobs")).toBe(20)
    })
  )

  it.live("replay stops at its starting depth while messages die again", () =>
    withQueues([Jobs], function* (vhost) {
      yield* bury(vhost, 60)
      const seen = []
      const handler = (n) => Effect.suspend(() => (seen.push(n), new Permanent()))
      yield* Effect.forkChild(Effect.provide(Consumer.run(Jobs, handler, { concurrency: 8 }), captureLogs().layer))
      expect(yield* DeadLetters.replay(Jobs, { rate: 200 })).toBe(60)
      yield* eventuallyEqual(vhost.counts("jobs_dlq"), { ready: 60, unacked: 0 })
      expect(seen.toSorted((a, b) => a - b)).toEqual(upTo(60))
    })
  )

  it.live.each([
    { kind: "the library's quorum queue", args: { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 } },
    { kind: "a quorum queue that deletes after 20", args: { "x-queue-type": "quorum", "x-delivery-limit": 20 } },
    { kind: "a quorum queue with the broker's default limit", args: { "x-queue-type": "quorum" }, looks: 30 },
    {
      kind: "the library's quorum queue under a policy that deletes after 12",
      args: { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 },
      policy: { "delivery-limit": 12 },
      looks: 30
    },
    { kind: "a classic queue", args: { "x-queue-type": "classic" } }
  ])("a dead letter that is looked at 100 times is still there, in $kind", ({ args, looks = 100, policy }) =>
    withQueues([], function* (vhost) {
      if (policy !== undefined) yield* vhost.setPolicy("limit", ".*", policy)
      yield* vhost.client.declareQueue("jobs_dlq", args)
      const death = { queue: "other", reason: "rejected", count: 1, time: { "!": "timestamp", value: 1_700_000_000 } }
      const headers = { tenant: "a", "x-death": [{ ...death, exchange: "events", "routing-keys": ["created"] }] }
      yield* vhost.client.publish("jobs_dlq", 7, { messageId: "seven", userId: "guest", headers })
      const same = { messageId: "seven", queue: "other", reason: "rejected", userId: "guest", exchange: "events" }
      for (const _ of upTo(looks)) {
        expect(yield* DeadLetters.peek(Jobs)).toMatchObject([
          { ...same, deadAt: new Date(1.7e12), headers: { tenant: "a" }, decoded: Result.succeed(7) }
        ])
      }
      expect(yield* numbersIn(vhost, "jobs_dlq")).toEqual([7])
    })
  )

  it.live("a user allowed only ^jobs loses nothing by looking, under a policy's delivery limit", () =>
    withQueues([], function* (vhost) {
      yield* vhost.setPolicy("limit", ".*", { "delivery-limit": 12 })
      yield* Topology.declare(Jobs)
      yield* bury(vhost, 3)
      const { url } = yield* vhost.addUser({ configure: "^jobs", write: "^jobs", read: "^jobs" })
      yield* Effect.provide(Effect.replicateEffect(DeadLetters.peek(Jobs), 25), Broker.layer({ url }))
      expect(yield* numbersIn(vhost, "jobs_dlq")).toEqual(upTo(3))
    })
  )

  it.live("a reader that may not write is warned before a delivery limit could delete anything", () =>
    withQueues([], function* (vhost) {
      yield* vhost.client.declareQueue("jobs_dlq", { "x-queue-type": "quorum" })
      yield* bury(vhost, 1)
      const { url } = yield* vhost.addUser({ write: "^$" })
      const logs = captureLogs()
      const looks = Effect.replicateEffect(DeadLetters.peek(Jobs), 11)
      expect((yield* Effect.provide(looks, [Broker.layer({ url }), logs.layer])).flat()).toHaveLength(11)
      expect(logs.at("WARN")).toEqual([expect.stringContaining("deletes them after 20")])
    })
  )

  it.live("a missing dead-letter queue or an impossible option is an error, and creates nothing", () =>
    withQueues([], function* (vhost) {
      for (const call of [DeadLetters.count, DeadLetters.peek, DeadLetters.replay, DeadLetters.purge]) {
        expect((yield* Effect.flip(call(Jobs))).message).toContain('There is no queue "jobs_dlq"')
        expect((yield* Effect.flip(call(Jobs, { limit: -1 }))).reason.field).toBe("limit")
      }
      expect((yield* Effect.flip(DeadLetters.replay(Jobs, { rate: 0 }))).reason.field).toBe("rate")
      expect(yield* vhost.queues).toEqual([])
    })
  )

  it.live(
    "a replay reaches its own queue alone, with its identity and a fresh budget, for a user allowed only ^jobs",
    () => {
      const Events = Exchange.make("events", { type: "fanout", schema: Schema.Number })
      const subscriber = (name) =>
        WorkQueue.make(name, { schema: Schema.Number, retry: Jobs.retry, bindings: [{ exchange: Events }] })
      const [Mine, Theirs] = [subscriber("jobs"), subscriber("audit")]
      return withQueues([Mine, Theirs], function* (vhost) {
        const seen = []
        const handler = (_, delivery) => Effect.suspend(() => (seen.push(delivery) < 4 ? new Transient() : Effect.void))
        const identity = { messageId: "seven", correlationId: "c", routingKey: "created", timestamp: new Date(1.7e12) }
        yield* Publisher.publish(Events, 7, { ...identity, headers: { nanos: 2n ** 62n + 1n } })
        yield* Effect.forkChild(Effect.provide(Consumer.run(Mine, handler), captureLogs().layer))
        yield* eventuallyEqual(DeadLetters.count(Mine), 1)
        const { url } = yield* vhost.addUser({ configure: "^jobs", write: "^jobs", read: "^jobs" })
        expect(yield* Effect.provide(DeadLetters.replay(Mine), Broker.layer({ url }))).toBe(1)
        yield* eventuallyEqual(() => seen.map((delivery) => delivery.retryCount), [0, 1, 0, 1])
        expect(seen[2]).toMatchObject({ ...identity, exchange: "events", headers: { nanos: 2n ** 62n + 1n } })
        expect(yield* vhost.client.depth("audit")).toBe(1)
      })
    }
  )

  it.live("out of a shared DLQ each goes to its own queue, and one whose queue is gone stays and is reported", () => {
    const Indexed = WorkQueue.make("go", { schema: Schema.Number, layout: "indexed", exchange: "shop" })
    return withQueues([Jobs, Indexed], function* (vhost) {
      yield* vhost.client.declareQueue("plain")
      const origins = ["gone", "jobs", "go", "plain"]
      yield* bury(vhost, 80, (index) => ({ "x-dead-queue": origins[index % 4], "x-retry-count": 3 }))
      const error = yield* Effect.flip(DeadLetters.replay(Jobs))
      expect(error).toMatchObject({ _tag: "ReplayError", replayed: 60, isRetryable: false })
      expect(error.message).toContain('there is no queue "gone"')
      const indexed = yield* vhost.client.takeAll("go")
      expect(indexed.map(({ properties }) => properties.headers["x-retry-count"])).toEqual(Array(20).fill(undefined))
      for (const [queue, rest] of Object.entries({ jobs_dlq: 0, jobs: 1, plain: 3 })) {
        expect(yield* numbersIn(vhost, queue)).toEqual(upTo(20).map((n) => 4 * n + rest))
      }
      expect(yield* vhost.queue("gone")).toBeNull()
    })
  })

  it.live("what a filter purges between others stays deleted, while someone else consumes the DLQ", () =>
    withQueues([Jobs], function* (vhost) {
      yield* bury(vhost, 1301)
      const holdOne = async (channel) => {
        await channel.prefetch(1)
        await channel.consume("jobs_dlq", () => {})
        await new Promise((resolve) => channel.on("close", resolve))
      }
      yield* Effect.forkChild(vhost.client.withChannel(holdOne))
      yield* eventuallyEqual(vhost.counts("jobs_dlq"), { ready: 1300, unacked: 1 })
      expect(yield* DeadLetters.purge(Jobs, { filter: isEven })).toBe(650)
      yield* eventuallyEqual(vhost.counts("jobs_dlq"), { ready: 650, unacked: 1 })
    })
  )

  it.live("a replay into a queue that fills up stops, and loses nothing", () =>
    withQueues([Jobs], function* (vhost) {
      yield* vhost.client.declareQueue("small", { "x-max-length": 5, "x-overflow": "reject-publish" })
      yield* bury(vhost, 200, () => ({ "x-dead-queue": "small" }))
      expect(yield* Effect.flip(DeadLetters.replay(Jobs))).toMatchObject({ replayed: 5, isRetryable: true })
      expect([...(yield* numbersIn(vhost, "small")), ...(yield* numbersIn(vhost, "jobs_dlq"))]).toEqual(upTo(200))
    })
  )

  it.live("a pack that the broker dead-lettered shows its items, and is replayed whole", () => {
    const Packed = WorkQueue.make("jobs", { schema: Schema.Number, packing: true })
    return withQueues([Packed], function* (vhost) {
      yield* Publisher.publishAll(Packed, [1, 2, 3], (n) => ({ messageId: `id-${n}` }))
      yield* vhost.client.withChannel(async (channel) => channel.nack(await channel.get("jobs"), false, false))
      yield* eventuallyEqual(DeadLetters.count(Packed), 1)
      const [pack] = yield* DeadLetters.peek(Packed)
      expect(pack.items.map((item) => item.messageId)).toEqual(["id-1", "id-2", "id-3"])
      expect(yield* DeadLetters.replay(Packed)).toBe(1)
      const seen = []
      yield* Effect.forkChild(Consumer.run(Packed, (n) => Effect.sync(() => seen.push(n))))
      yield* eventuallyEqual(() => seen, [1, 2, 3])
    })
  })

  it.live("an interrupted replay acks the copies that are confirmed meanwhile, so each message is in one place", () =>
    withQueues([Jobs], function* (vhost) {
      yield* bury(vhost, 500)
      const proxy = yield* proxyTo(vhost.url)
      let publishes = 0
      proxy.intercept(({ method }) => void (method === "basic.publish" && ++publishes === 40 && proxy.stall("broker")))
      yield* Effect.gen(function* () {
        const replaying = yield* Effect.forkChild(DeadLetters.replay(Jobs))
        yield* eventually(() => publishes >= 40)
        const stopping = yield* Effect.forkChild(Fiber.interrupt(replaying), { startImmediately: true })
        proxy.resume()
        yield* Fiber.join(stopping)
      }).pipe(Effect.provide(Broker.layer({ url: proxy.url })))
      const home = yield* numbersIn(vhost, "jobs")
      expect(home.length).toBeLessThan(500)
      expect([...home, ...(yield* numbersIn(vhost, "jobs_dlq"))].toSorted((a, b) => a - b)).toEqual(upTo(500))
    })
  )

  it.live.each(["basic.publish", "basic.deliver"])(
    "a connection lost at a %s fails a replay, and loses nothing",
    (at) =>
      withQueues([Jobs], function* (vhost) {
        yield* bury(vhost, 300)
        const proxy = yield* proxyTo(vhost.url)
        let seen = 0
        void proxy.cutWhen(({ method }) => method === at && ++seen === 50)
        const layers = [Broker.layer({ url: proxy.url, reconnect: false })]
        const error = yield* DeadLetters.replay(Jobs).pipe(
          Effect.provide(layers),
          Effect.provide(captureLogs().layer),
          Effect.flip
        )
        expect(error).toMatchObject({ _tag: "ReplayError", isRetryable: true })
        yield* eventually(vhost.counts("jobs_dlq"), ({ unacked }) => unacked === 0)
        const all = [...(yield* numbersIn(vhost, "jobs")), ...(yield* numbersIn(vhost, "jobs_dlq"))]
        expect(new Set(all)).toEqual(new Set(upTo(300)))
      })
  )

  it.live("a scan ends when someone else has taken the rest", () =>
    withQueues([Jobs], function* (vhost) {
      yield* bury(vhost, 40)
      let taken = 0
      const onProgress = () => Effect.map(vhost.client.takeAll("jobs_dlq"), (all) => void (taken += all.length))
      const purged = yield* DeadLetters.purge(Jobs, { onProgress })
      expect(taken).toBeGreaterThan(0)
      expect(purged + taken).toBe(40)
    })
  )

  it.live("a filter that throws loses nothing", () =>
    withQueues([Jobs], function* (vhost) {
      yield* bury(vhost, 40)
      const exit = yield* Effect.exit(DeadLetters.purge(Jobs, { filter: (letter) => letter.error.tag === "Down" }))
      expect(exit._tag).toBe("Failure")
      expect(yield* numbersIn(vhost, "jobs_dlq")).toEqual(upTo(40))
    })
  )
})

describe("DeadLetters under a TestClock", () => {
  const buried = (count) =>
    Effect.andThen(Topology.declare(Jobs), Publisher.publishAll(Jobs, upTo(count), { to: "deadLetters" }))

  it.effect(
    "a replay keeps to its rate",
    inMemory(function* () {
      yield* buried(10)
      const replaying = yield* Effect.forkChild(DeadLetters.replay(Jobs, { rate: 2 }))
      yield* TestClock.adjust("2200 millis")
      expect(yield* MemoryBroker.messages(Jobs)).toEqual(upTo(5))
      yield* TestClock.adjust("2300 millis")
      expect(yield* Fiber.join(replaying)).toBe(10)
    })
  )

  it.effect(
    "a replay that takes hours puts back what it skipped before the broker's ack timeout, and misses no match",
    inMemory(function* () {
      yield* buried(240)
      const looks = []
      const clock = yield* Effect.clockWith(Effect.succeed)
      const filter = (letter) => {
        if (Buffer.from(letter.body).toString() === "1") looks.push(clock.currentTimeMillisUnsafe() / 60_000)
        return isEven(letter)
      }
      const replaying = yield* Effect.forkChild(DeadLetters.replay(Jobs, { filter, rate: 1 / 60 }))
      yield* TestClock.adjust("2 hours")
      expect(yield* Fiber.join(replaying)).toBe(120)
      expect(yield* MemoryBroker.messages(Jobs)).toEqual(upTo(120).map((n) => 2 * n))
      expect(Math.max(...[...looks, 120].map((at, index) => at - (looks[index - 1] ?? 0)))).toBeLessThan(15)
    })
  )
})
